from miniserve.engine import Engine


def test_generates():
    assert Engine(model="sample/tiny-1b").generate("hello") == "HELLO"
