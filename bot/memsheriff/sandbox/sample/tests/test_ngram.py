from miniserve.engine import Engine


def speculate(num_spec_tokens):
    engine = Engine(model="sample/chat-8b", num_spec_tokens=num_spec_tokens)
    assert engine.generate("hello") == "HELLO"


def test_ngram_two_tokens():
    speculate(2)


def test_ngram_three_tokens():
    speculate(3)


def test_suffix_decoding():
    speculate(24)
