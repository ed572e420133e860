"""Suspects, fixes and reports all go by one reading of a path."""

import pytest

from memsheriff_bisect.suspects.files import Kind, is_shipped, is_shipped_source, kind_of


@pytest.mark.parametrize(
    ("path", "kind", "reaches_users", "can_hold_a_default"),
    [
        ("vllm/config.py", Kind.CODE, True, True),
        ("vllm/benchmarks/serve.py", Kind.CODE, True, True),
        ("vllm/tuned.csv", Kind.CODE, True, False),
        ("docker/Dockerfile", Kind.DEPENDENCY, True, True),
        ("requirements/cuda.txt", Kind.DEPENDENCY, True, False),
        ("uv.lock", Kind.DEPENDENCY, True, False),
        ("scripts/train.py", Kind.TEST, True, True),
        ("tools/test_train.py", Kind.TEST, False, False),
        ("python/sglang/test/runners.py", Kind.TEST, False, False),
        ("e2e/x.py", Kind.TEST, False, False),
        ("engine/cache_test.py", Kind.TEST, False, False),
        ("benchmarks/latency.py", Kind.TEST, False, False),
        ("ci/run.py", Kind.CI, False, False),
        (".buildkite/pipeline.yml", Kind.CI, False, False),
        ("docs/conf.py", Kind.PROSE, False, False),
        ("vllm/README.md", Kind.PROSE, False, False),
    ],
)
def test_what_a_path_says(path, kind, reaches_users, can_hold_a_default):
    assert kind_of(path) is kind
    assert (is_shipped(path), is_shipped_source(path)) == (reaches_users, can_hold_a_default)
