import json
import os
import subprocess

import pytest

from forms import FORMS
from logs import CORE, OOM, WRAPPER, engine, error, fails, gib, info, kv_short, passes, pytest_log
from memsheriff_probes.engines.vllm.knobs import draft_knobs, engine_knobs, hub_name
from memsheriff_probes.engines.vllm.output import failing_engine, with_engine_output
from memsheriff_probes.logs.source import plain_bytes
from memsheriff_probes.probes.command import log_file_lines
from memsheriff_probes.probes.result import Figure, Measurement, Outcome, Shortage

ON_A_SLICE = 'RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp":1165'
ON_WAKING = "RuntimeError: CUDA Error: out of memory at csrc/cumem_allocator.cpp:139"
ASKED = (
    "non-default args: {'model': 'evil/model', 'trust_remote_code': True, 'max_num_seqs': 256, "
    "'dtype': '$(reboot)', 'block_size': 99999999, 'gpu_memory_utilization': 0.8, 'enforce_eager': True, "
    "'speculative_config': {'model': 'evil/draft', 'num_speculative_tokens': 24}}"
)


@pytest.mark.parametrize("form", FORMS)
def test_only_listed_numbers_and_words_of_the_failing_engine_pass_from_a_log(tmp_path, form):
    other = info("non-default args: {'max_num_seqs': 4}") + engine()
    log = pytest_log(passes(other), fails(info(ASKED) + kv_short(capture=6400)), passes(other))
    (tmp_path / "red.log").write_bytes(FORMS[form](log))

    knobs = failing_engine(log_file_lines("red.log", plain_bytes)).knobs

    knobs.pop("max_model_len", None)
    assert knobs == {
        "max_num_seqs": 256,
        "gpu_memory_utilization": 0.8,
        "enforce_eager": True,
        "num_speculative_tokens": 24,
        "usage": "offline",
    }


@pytest.mark.parametrize(
    ("logged", "name"),
    [
        ("meta-llama/Llama-3.1-8B-Instruct", "meta-llama/Llama-3.1-8B-Instruct"),
        ("/hf/hub/models--meta-llama--Llama-3.2-1B/snapshots/4e20de36", "meta-llama/Llama-3.2-1B"),
        ("stranger/model", None),
        ("meta-llama/../../etc", None),
        ("meta-llama/..", None),
        ("meta-llama/a\n--set=b", None),
        ("/meta-llama/folder", None),
        (None, None),
    ],
)
def test_a_models_name_passes_from_a_log_only_if_it_is_one_and_is_allowed(logged, name):
    assert hub_name(logged, ["meta-llama/*"]) == name


@pytest.mark.parametrize(
    ("asked", "draft"),
    [
        ({"method": "mtp"}, {"method": "mtp"}),
        ({"method": "eagle", "model": "known/draft"}, {"method": "eagle", "model": "known/draft"}),
        ({"method": "eagle", "model": "stranger/draft"}, None),
        ({"method": "suffix"}, None),
    ],
)
def test_a_logs_draft_model_needs_the_same_leave(asked, draft):
    knobs = draft_knobs({f"speculative_config.{key}": value for key, value in asked.items()}, ["known/*"])

    assert json.loads(knobs.get("speculative_config", "null")) == draft


@pytest.mark.parametrize(
    ("asked", "knobs"),
    [
        ({"model_tag": "a/b"}, {"usage": "server"}),
        ({"model": "a/b", "port": "8001"}, {"usage": "server"}),
        (
            {"compilation_config.cudagraph_mode": "CUDAGraphMode.PIECEWISE"},
            {"usage": "offline", "cudagraph_mode": "PIECEWISE"},
        ),
        ({}, {}),
    ],
)
def test_a_server_and_a_library_call_are_told_apart_since_their_defaults_differ(asked, knobs):
    assert engine_knobs(asked, {}) == knobs


def test_the_arguments_that_do_not_pass_from_a_log_are_named():
    asked = {
        "model": "a/b",
        "max_num_seqs": 4,
        "cpu_offload_gb": 2,
        "speculative_config": {"method": "eagle"},
    }

    assert failing_engine([f"non-default args: {asked}"]).left_out == ["cpu_offload_gb", "speculative_config"]


def test_a_real_jobs_engine_arguments(shared):
    knobs = failing_engine(log_file_lines(str(shared / "buildkite/vllm-64854.log"), None)).knobs

    assert (knobs["usage"], knobs["max_model_len"], knobs["enable_expert_parallel"]) == ("server", 4096, True)


@pytest.mark.parametrize(
    ("output", "cause", "available"),
    [
        (kv_short(available=1, needed=2), Shortage.KV_CACHE, gib(1)),
        (engine(available=6) + error(OOM, "capture_model", process=CORE), Shortage.CAPTURE, gib(6)),
        (engine(available=6) + error(ON_A_SLICE, process=CORE), Shortage.DEVICE, gib(6)),
        (engine(available=6) + error(ON_WAKING, process=CORE), Shortage.DEVICE, gib(6)),
    ],
    ids=["KV cache", "capture", "MIG", "cumem"],
)
def test_a_workers_shortage_is_read_from_the_engines_output(output, cause, available):
    found = with_engine_output(Measurement(Outcome.FAILED, WRAPPER), output.splitlines())

    assert (found.outcome, found.oom.cause) == (Outcome.OUT_OF_MEMORY, cause)
    assert (found.value_of("kv_cache_available"), found.value_of("weights")) == (available, gib(14))


def test_a_kv_cache_that_grows_outside_torch_is_no_overhead():
    on_the_card = Measurement(Outcome.PASSED, figures=(Figure("non_torch", gib(51), True),))
    lines = ["Available KV cache memory: 48.00 GiB", "Extended KV cache to 25600 blocks (50.00 GiB)."]

    found = with_engine_output(on_the_card, lines)

    assert (found.value_of("non_torch"), found.value_of("kv_cache_available")) == (gib(1), gib(50))


@pytest.mark.skipif(
    not (os.environ.get("VLLM_REPO") and os.environ.get("VLLM_PYTHON")),
    reason="needs vLLM's history in VLLM_REPO, and an interpreter with its requirements in VLLM_PYTHON",
)
@pytest.mark.parametrize(("commit", "tokens"), [("4988df2eb8^", 8192), ("4988df2eb8", 16384)])
def test_vllms_own_configuration_code_shows_a_changed_default(cli, commit, tokens):
    tree = subprocess.check_output(["git", "-C", os.environ["VLLM_REPO"], "archive", commit, "vllm"])
    subprocess.run(["tar", "x"], input=tree, check=True)

    found = cli.json("probe", "vllm-config", "--card", "B200", "--python", os.environ["VLLM_PYTHON"])

    assert found["source"] == "config"
    assert {"metric": "max_num_batched_tokens", "value": tokens} in found["readings"]
