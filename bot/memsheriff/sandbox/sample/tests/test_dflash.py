from miniserve.engine import Engine


def test_dflash_short_context():
    engine = Engine(model="sample/chat-60b", max_num_seqs=32, num_spec_tokens=7)
    assert engine.generate("hello") == "HELLO"


def test_dflash_long_context():
    engine = Engine(model="sample/chat-60b", max_model_len=32768, max_num_seqs=128, num_spec_tokens=16)
    assert engine.generate("hello") == "HELLO"
