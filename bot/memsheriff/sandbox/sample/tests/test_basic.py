from miniserve.engine import Engine


def test_generates():
    assert Engine(model="sample/tiny-1b", max_num_seqs=512).generate("hello") == "HELLO"
