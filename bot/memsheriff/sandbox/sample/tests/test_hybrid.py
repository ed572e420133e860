from miniserve.engine import Engine


def test_hybrid_model():
    engine = Engine(model="sample/hybrid-8b", max_model_len=16384)
    assert engine.generate("hello") == "HELLO"
