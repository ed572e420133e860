import json
import subprocess
from contextlib import closing

import pytest

from memsheriff_probes.logs import read_log
from memsheriff_probes.probes.cards import CARDS
from memsheriff_probes.probes.request import Mode, Probe
from memsheriff_probes.probes.result import Outcome, ProbeResult, Source
from memsheriff_probes.probes.run import Session
from memsheriff_probes.probes.transcript import log_lines
from probing import GIB, MIB, PROBES


@pytest.fixture(scope="module")
def simulate(warm_python):
    probe = Probe("habits.py:run", Mode.SIMULATED, CARDS["L4"], folder=str(PROBES), python=warm_python)
    with closing(Session(probe)) as session:
        yield lambda habit, **knobs: session.measure({"habit": habit, **knobs})


@pytest.mark.parametrize(
    ("habit", "peak"),
    [
        ("views_and_in_place", 4),
        ("frees", 4),
        ("minds_its_streams", 4),
        ("resizes", 4),
        ("every_way_to_the_card", 8),
        ("default_device", 4),
        ("built_on_meta", 2),
        ("tied_weights", 1),
        ("attention", 64 + 64 + 1),  # and not the 16 GiB of scores
        ("in_a_thread", 2),
        ("cached", 2),
        ("cached", 2),  # again, since no run may find another's cache
        ("asks_the_card", 3),
        ("backs_off", 16 * 1024),
    ],
)
def test_the_peak_is_what_a_card_would_be_asked_for(simulate, habit, peak):
    found = simulate(habit)

    assert (found.outcome, found.reason, found.peak_bytes) == (Outcome.PASSED, None, peak * MIB)
    assert sum(site.bytes for site in found.sites) == found.peak_bytes


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        ("reads_a_value", ".item()"),
        ("masks", "needs a tensor's values"),
        ("copies_back", "a copy to the CPU"),
        ("custom_kernel", "habits::kernel has no fake kernel"),
        ("captures_a_graph", "run this probe on a GPU"),
        ("autocasts", "autocast"),
        ("replaces_data", "set_data"),
        ("asks_too_much", "pci_bus_id"),
        ("second_card", "cuda:1"),
        ("lacks_a_library", "a_kernel_library"),
        ("segfaults", "crashed: Segmentation fault"),
        ("exits", "exited with code 3"),
    ],
)
def test_what_cannot_be_simulated_is_not_tested_and_gives_no_reading(simulate, habit, reason):
    found = simulate(habit)

    assert (found.outcome, found.peak_bytes, found.figures) == (Outcome.CANNOT_TEST, None, ())
    assert reason in found.reason


def test_torchs_own_attention_layer_builds_no_score_matrix(simulate):
    assert simulate("attention_inside_torch").peak_bytes < 100 * MIB


def test_training_holds_the_three_activations_of_a_convolution_block(simulate):
    assert 3 * MIB < simulate("trains_a_convolution").peak_bytes < 5 * MIB


def test_a_mistake_that_a_card_would_raise_too_is_the_codes_failure(simulate):
    found = simulate("mismatches")

    assert (found.outcome, found.frames[-1].function) == (Outcome.FAILED, "mismatches")


def test_running_out_tells_the_refused_allocation_and_the_whole_need(simulate):
    found = simulate("too_much")

    assert (found.oom.requested, found.oom.free) == (10 * GIB, CARDS["L4"].memory - 20 * GIB)
    assert (found.outcome, found.peak_bytes) == (Outcome.OUT_OF_MEMORY, 31 * GIB)
    assert found.sites[0].place.file.endswith("probes/habits.py")


@pytest.mark.parametrize(
    ("habit", "cause", "metric", "value"),
    [
        ("too_much", "device_oom", "oom_requested", 10 * GIB),
        ("capture_model", "capture_oom", "oom_requested", 10 * GIB),
        ("short_of_kv_cache", "kv_cache_short", "kv_cache_needed", 5 * GIB),
    ],
)
def test_the_log_reader_classes_a_probes_shortage(simulate, habit, cause, metric, value):
    lines = log_lines(ProbeResult("probe", Source.SIMULATED, "L4", {}, simulate(habit)))

    facts = read_log(["\n".join([*lines, ""]).encode()])

    assert facts.cause == cause
    assert (metric, value) in {(reading.metric, reading.value) for reading in facts.readings}


@pytest.mark.parametrize(
    "words",
    ["NVML_SUCCESS == r INTERNAL ASSERT FAILED", "CUDA Error: out of memory at cumem_allocator.cpp:139"],
)
def test_a_shortage_in_other_words_is_no_reason_to_skip_a_commit(simulate, words):
    assert simulate("says", words=words).outcome is Outcome.OUT_OF_MEMORY


def test_a_transformers_peak_is_that_of_real_tensors(simulate, warm_python):
    knobs = {"tokens": 256, "layers": 2, "width": 128, "heads": 4, "vocabulary": 2000, "dtype": "float32"}
    workloads = [knobs | {"task": "infer", "fused": False}, knobs | {"task": "checkpoint"}]

    script = (PROBES / "transformer.py").read_text()
    real = subprocess.check_output([warm_python, "-Bu", "-c", script, *map(json.dumps, workloads)])

    simulated = [simulate("llama", **workload).peak_bytes for workload in workloads]
    assert simulated == pytest.approx(list(map(int, real.split())), rel=0.01)
