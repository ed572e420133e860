import json
import subprocess
from contextlib import closing

import pytest

from memsheriff_probes.logs import read_log
from memsheriff_probes.probes.cards import CARDS
from memsheriff_probes.probes.overhead import OVERHEAD
from memsheriff_probes.probes.request import Mode, Probe
from memsheriff_probes.probes.result import Outcome, ProbeResult, Source
from memsheriff_probes.probes.run import Session
from memsheriff_probes.probes.transcript import log_lines
from memsheriff_probes.probes.wording import summary
from probing import GIB, MIB, PROBES

CONTEXT = OVERHEAD.at_start(1)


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
        ("replaces_data", 1),
        ("captures_a_graph", 3),
        ("calls_absent_kernels", 1 + 2 + 1 + 1),
        ("custom_operation_with_a_workspace", 1 + 3 + 1),
        ("builds_on_the_host", 1024),
        ("drops_out", 4 + 4 + 1),
        ("uses_tensor_types", 1 + 2),
        ("builds_an_extension", 1),
        ("offloads", 16),
        ("falls_back_in_every_step", 2),
    ],
)
def test_the_peak_is_what_a_card_would_be_asked_for(simulate, habit, peak):
    found = simulate(habit)

    assert (found.outcome, found.reason, found.peak_bytes) == (Outcome.PASSED, None, peak * MIB)
    assert sum(site.bytes for site in found.sites) == found.peak_bytes


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        ("custom_kernel", "habits::kernel has no fake kernel"),
        ("swallows_a_gap", "cuda:1; the code caught that error"),
        ("swallows_a_missing_class", "torch.cuda.MemPool is not simulated; the code caught"),
        ("swallows_a_missing_function", "torch.cuda.memory_snapshot is not simulated; the code caught"),
        ("exports_to_another_library", "DLPack is not simulated; the code caught"),
        ("counts_classes", "one_hot needs `num_classes`"),
        ("repeats_by_unknown_counts", "repeat_interleave.Tensor needs the values"),
        ("starts_a_program", "starts another Python process"),
        ("mixes_devices", "tensors of both the card and the CPU"),
        ("stays_on_the_host", "nothing was allocated on the card"),
        ("uses_the_card_in_a_fork", "a forked process used the card"),
        ("trusts_a_made_up_value", "a value that was made up at tests/probes/habits.py"),
        ("uses_an_absent_kernels_result", "fast_ops_cuda.scale has no stand-in"),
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


@pytest.mark.parametrize(
    "habit",
    [
        "swallows_a_refusal",
        "is_refused_in_a_thread",
        "is_refused_in_a_pool",
        "is_refused_under_pytest",
        "skips_every_batch",
    ],
)
def test_a_refusal_that_the_code_only_hides_is_no_pass(simulate, habit):
    found = simulate(habit)

    assert (found.outcome, found.oom.requested >= 10 * GIB) == (Outcome.OUT_OF_MEMORY, True)
    assert found.frames[-1].file.startswith("tests/probes/")


def test_a_refusal_from_which_the_code_recovers_is_mentioned(simulate):
    assert simulate("backs_off").notes[0].startswith("The card refused 64.00 GiB at `tests/probes/habits.py:")


@pytest.mark.parametrize(
    ("gib", "outcome", "words"),
    [
        (22.03, Outcome.OUT_OF_MEMORY, "MiB too little. That is marginal"),
        (21.4, Outcome.PASSED, "MiB. That is marginal"),
        (20, Outcome.PASSED, "leaves a headroom of 1.53 GiB."),
    ],
)
def test_the_context_counts_and_a_close_case_is_marginal(simulate, gib, outcome, words):
    found = simulate("fills", size=round(gib * 1024))

    assert (found.outcome, found.peak_bytes, found.fit.is_marginal) == (
        outcome,
        round(gib * 1024) * MIB,
        gib > 21,
    )
    assert words in summary(ProbeResult("", Source.SIMULATED, "L4", {}, found))


def test_a_gap_in_a_segment_counts_unless_segments_are_expandable(simulate):
    plain, expandable = (simulate("pins_a_segment", settings=s) for s in ("", "expandable_segments:True"))

    assert (plain.outcome, expandable.outcome) == (Outcome.OUT_OF_MEMORY, Outcome.PASSED)
    assert plain.peak_bytes == expandable.peak_bytes == 13 * GIB + 2 * MIB


@pytest.mark.parametrize(
    ("knobs", "is_fused"),
    [
        ({}, True),
        ({"groups": 4}, True),
        ({"masked": True}, True),
        ({"dtype": "float32"}, True),
        ({"dtype": "float32", "groups": 4}, False),
        ({"dtype": "float32", "groups": 4, "autocast": True}, True),
        ({"masked": True, "groups": 4}, False),
        ({"masked": True, "width": 12}, False),
        ({"dtype": "float64"}, False),
        ({"only": "MATH"}, False),
    ],
)
def test_attention_builds_its_scores_where_the_card_would(simulate, knobs, is_fused):
    assert (simulate("attends", **knobs).peak_bytes < 8 * 4096 * 4096 * 4) == is_fused


@pytest.mark.parametrize(
    ("habit", "guesses"),
    [
        ("keeps_small_values", False),
        ("keeps_small_values_in_inference", False),
        ("casts_as_on_a_card", False),
        ("multiplies_by_groups", False),
        ("shares_layers_with_peers", False),
        ("selects_by_a_mask", True),
        ("compares_with_a_reference", True),
        ("checks_its_numbers", True),
        ("routes_to_experts", True),
        ("generates", True),
    ],
)
def test_code_that_reads_values_runs_and_what_is_made_up_is_named(simulate, habit, guesses):
    found = simulate(habit)

    assert (found.outcome, found.reason) == (Outcome.PASSED, None)
    assert any(note.startswith("Values were made up at `tests/probes/") for note in found.notes) == guesses


@pytest.mark.parametrize(
    ("how", "share"),
    [
        ("plain", 1),
        ("scaled", 1),
        ("checkpointed", 1),
        ("reentrant", 1),
        ("ddp", 1),
        ("fsdp", 4),
        ("fsdp1", 4),
    ],
)
def test_a_training_steps_peak_is_split_by_use(simulate, how, share):
    found = simulate("trains", how=how)

    weights = 16 * 4 * MIB // share
    assert (found.outcome, found.reason, sum(found.split.values())) == (
        Outcome.PASSED,
        None,
        found.peak_bytes,
    )
    assert found.split["optimizer_state"] == 2 * weights
    assert found.split["activations"] < 9 * MIB, "DDP's buckets are gradients"
    assert weights <= found.split["weights"] < weights + 9 * MIB
    assert found.peak_bytes == pytest.approx((6 if how == "ddp" else 5) * weights, abs=10 * MIB)


def test_a_tests_own_memory_budget_is_not_excused_by_a_made_up_value(simulate):
    assert simulate("exceeds_its_budget").outcome is Outcome.FAILED


@pytest.mark.parametrize("how", ["open", "remove", "rmtree"])
def test_a_run_ends_before_it_harms_a_real_checkpoint(simulate, tmp_path, how):
    (tmp_path / "best.pt").write_text("real weights")

    found = simulate("harms_a_checkpoint", file=str(tmp_path / "best.pt"), how=how)

    assert (found.outcome, (tmp_path / "best.pt").read_text()) == (Outcome.CANNOT_TEST, "real weights")


def test_a_real_checkpoint_is_not_overwritten_and_no_false_one_is_left(simulate, tmp_path):
    (tmp_path / "best.pt").write_text("real weights")

    outcomes = {simulate("saves", file=str(tmp_path / name)).outcome for name in ("best.pt", "new.pt")}

    assert outcomes == {Outcome.PASSED}
    assert {file.name: file.read_text() for file in tmp_path.glob("*.pt*")} == {"best.pt": "real weights"}


@pytest.mark.parametrize("habit", ["attention_inside_torch", "attends_flexibly"])
def test_torchs_own_attention_layers_build_no_score_matrix(simulate, habit):
    assert simulate(habit).peak_bytes < 100 * MIB


def test_training_holds_the_three_activations_of_a_convolution_block(simulate):
    assert 3 * MIB < simulate("trains_a_convolution").peak_bytes < 5 * MIB


def test_a_mistake_that_a_card_would_raise_too_is_the_codes_failure(simulate):
    found = simulate("mismatches")

    assert (found.outcome, found.frames[-1].function) == (Outcome.FAILED, "mismatches")


def test_running_out_tells_the_refused_allocation_and_the_whole_need(simulate):
    found = simulate("too_much")

    assert (found.oom.requested, found.oom.free) == (10 * GIB, CARDS["L4"].memory - 20 * GIB - CONTEXT)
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
