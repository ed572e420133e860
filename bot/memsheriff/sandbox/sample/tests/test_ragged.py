from miniserve.ragged import start


def test_starts_on_tpu():
    assert start() > 0
