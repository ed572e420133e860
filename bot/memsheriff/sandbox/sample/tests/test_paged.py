from miniserve.paged import mixed_batch


def test_long_prompts_beside_decodes():
    assert mixed_batch()
