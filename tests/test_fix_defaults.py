"""A fix starts from the value that a knob really had, and offers no number where that is not known."""

import pytest

from fixing import commit, fix
from logs import OOM, engine, error, fails, info, pytest_log

SHARE = "gpu_memory_utilization"
NO_CACHE = engine(-0.3) + error("ValueError: No available memory for the cache blocks.")
PLAIN = 'def test_serves():\n    LLM("m")\n'


def field(default):
    return f"class CacheConfig:\n    {SHARE}: float = {default}\n"


def changes(cli, origin, source, output=NO_CACHE, test=PLAIN, knob=SHARE):
    commit(origin, {"tests/test_engine.py": test, "engine/config.py": source})
    proposals = fix(cli, origin, pytest_log(fails(output)))["proposals"]
    return [(k["before"], k["after"]) for p in proposals for k in p["knobs"] if k["name"] == knob]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (field("0.9"), [(0.9, 0.95)]),
        (field("Field(\n        default=0.92, gt=0, le=1\n    )"), [(0.92, 0.98)]),
        ("SHARE = 0.95\n" + field("SHARE"), [(0.95, 0.98)]),
        (field("0.92") + field(f"CacheConfig.{SHARE}"), [(0.92, 0.98)]),
        (f"class LLM:\n    def __init__(self, model, {SHARE}=0.8, seed=0): ...\n", [(0.8, 0.9)]),
        (field("1.0"), []),
        ("DEFAULT_GPU_MEMORY_UTILIZATION = 0.92\n" + field("Field(default=None, gt=0)"), []),
        (field("0.92") + field("0.9"), []),
        (field("share_for(platform)"), []),
        (field("0.9 +"), []),
        ("", []),
    ],
)
def test_an_unset_utilization_is_the_one_in_the_commits_source(cli, origin, source, expected):
    assert changes(cli, origin, source) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(f"'{SHARE}': 0.95", [(0.95, 0.98)]), ("'kv_cache_memory_bytes': 1000", [])],
)
def test_the_log_outranks_the_source(cli, origin, arguments, expected):
    output = info(f"non-default args: {{{arguments}}}", "") + NO_CACHE

    assert changes(cli, origin, field("0.9"), output) == expected


def test_too_few_blocks_never_get_a_smaller_share_because_one_request_would_fit(cli, origin):
    blocks = error("ValueError: max_num_seqs (384) exceeds available Mamba cache blocks (336).")
    output = engine(16.0) + "memsheriff: kv_cache_needed=1 GiB\n" + blocks

    assert changes(cli, origin, field("0.9"), output) == [(0.9, 0.95)]


def test_the_default_is_not_taken_for_a_value_that_the_test_computes(cli, origin):
    test = f'def test_serves():\n    LLM("m", {SHARE}=free_share())\n'

    assert changes(cli, origin, field("0.9"), test=test) == []


def test_fewer_sequences_are_fewer_than_the_default(cli, origin):
    source = "class Scheduler:\n    max_num_seqs: int = 16\n"

    assert changes(cli, origin, source, engine() + error(OOM), knob="max_num_seqs") == [(16, 4)]


def test_a_test_that_computes_every_setting_gets_a_note_and_no_guess(cli, origin):
    test = 'def test_serves():\n    LLM("m", max_num_seqs=seqs(), max_model_len=length())\n'
    commit(origin, {"tests/test_engine.py": test})

    result = fix(cli, origin, pytest_log(fails(error("torch.OutOfMemoryError: CUDA out of memory."))))

    assert result["proposals"] == []
    assert "present value is not known" in " ".join(result["notes"])
