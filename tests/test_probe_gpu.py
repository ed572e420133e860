"""These need a card, CUDA or ROCm. They have never run."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from memsheriff_probes.probes.cards import card_named
from memsheriff_probes.probes.request import Mode, Probe
from memsheriff_probes.probes.result import Outcome, Shortage, Source
from memsheriff_probes.probes.run import run_probe
from probing import GIB, MIB, PROBES

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def card():
    has_driver = any(
        map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))
    )  # quicker to ask than torch
    asks_torch = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    if not has_driver or subprocess.call(asks_torch):
        pytest.skip("there is no GPU")


def on_a_card(function, card=None, sweeps=None, **knobs):
    probe = Probe(f"on_a_card.py:{function}", Mode.GPU, card and card_named(card), folder=str(PROBES))
    return run_probe(probe, knobs, sweeps)


def test_the_allocators_peak_and_its_lines():
    result = on_a_card("allocates", sweeps={"size": (128,)})

    found = result.measurement
    assert (result.source, found.peak_bytes) == (Source.GPU, 2 * (64 * MIB + 1))
    assert found.peak_bytes < found.value_of("peak_allocated") <= found.value_of("peak_reserved")
    assert {site.place.name: site.scales_with["size"] for site in found.sites} == {"kept": 1, "scratch": 1}
    assert found.value_of("non_torch") > 0


def test_a_captured_graphs_pool():
    found = on_a_card("captures").measurement

    assert found.outcome is Outcome.PASSED
    assert 64 * MIB <= found.value_of("cudagraph_memory") < 128 * MIB


@pytest.mark.parametrize(
    ("function", "cause"), [("allocates", Shortage.DEVICE), ("captures", Shortage.CAPTURE)]
)
def test_a_cap_imitates_a_smaller_card(function, cause):
    found = on_a_card(function, "L4:1GiB", size=2048).measurement

    assert (found.outcome, found.oom.cause) == (Outcome.OUT_OF_MEMORY, cause)
    assert found.oom.requested == pytest.approx(2 * GIB, rel=0.01)


@pytest.mark.skipif(not os.environ.get("VLLM_MODEL"), reason="needs a small model's name in VLLM_MODEL")
def test_an_engine_starts_and_ends_after_capture():
    assert find_spec("vllm"), "VLLM_MODEL is set, but vLLM is not installed"
    knobs = {"max_model_len": 512, "max_num_seqs": 8}

    found = run_probe(Probe("vllm-engine", model=os.environ["VLLM_MODEL"]), knobs).measurement

    assert found.value_of("kv_cache_available") > found.value_of("kv_cache_needed") > 0
    assert found.value_of("max_cudagraph_capture_size") >= 8
