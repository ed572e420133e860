from miniserve.latent import serve_long_prompt


def test_long_context():
    assert serve_long_prompt()
