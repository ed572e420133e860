"""vLLM's real engine on a simulated card, and what surrounds it."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from conftest import skip_outside_ci
from memsheriff.report.probes import comparison_blocks
from memsheriff_probes.engines.vllm.knobs import engine_knobs
from memsheriff_probes.engines.vllm.stages import of_pipeline
from memsheriff_probes.probes.cards import CARDS, card_named
from memsheriff_probes.probes.changes import compare_sites
from memsheriff_probes.probes.overhead import linked
from memsheriff_probes.probes.request import Mode, Probe
from memsheriff_probes.probes.result import Figure, Measurement, Outcome, ProbeResult, Shortage, Source
from memsheriff_probes.probes.run import Session
from probing import GIB, MIB

RELEASE = Path(__file__).parents[1] / ".vllm/bin/python"
LAYERS, WIDTH, HIDDEN, VOCABULARY = 4, 4096, 14336, 32000
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 32,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2**20,
    "torch_dtype": "bfloat16",
}
MAMBA = {
    "architectures": ["Mamba2ForCausalLM"],
    "model_type": "mamba2",
    "intermediate_size": 8192,
    "num_hidden_layers": 2,
    "torch_dtype": "bfloat16",
}
LLAVA = {"architectures": ["LlavaForConditionalGeneration"], "model_type": "llava", "text_config": LLAMA}
BYTES_OF_A_TOKEN = LAYERS * 2 * WIDTH * 2  # keys and values
TWO_BY_TWO = {
    "tensor_parallel_size": 2,
    "pipeline_parallel_size": 2,
    "hf_overrides": '{"num_hidden_layers": 3}',
}
SMALL = {"max_model_len": 1024, "max_num_seqs": 8, "max_num_batched_tokens": 1024}


@pytest.fixture
def release(tmp_path, monkeypatch):
    if not RELEASE.exists():
        skip_outside_ci("there is no vLLM; `make vllm` installs a release")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # or an earlier result would be taken
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    Path("config.json").write_text(json.dumps(LLAMA))
    return Probe("vllm-engine", Mode.SIMULATED, CARDS["L4"], str(tmp_path), python=str(RELEASE))


def test_a_release_of_vllm_starts_explains_its_budget_and_runs_out(release):
    """In one test, since the import is most of the cost."""
    with closing(Session(release)) as session:
        fits = session.measure(SMALL)
        wider = session.measure(SMALL | {"max_num_batched_tokens": 4096, "enforce_eager": True})
        too_long = session.measure(SMALL | {"max_model_len": 2**20, "enforce_eager": True})
        too_large = session.measure(SMALL | {"hf_overrides": '{"num_hidden_layers": 80}'})
        refused = session.measure(SMALL | {"tensor_parallel_size": 3})
        misspelt = session.measure({"max_num_seq": 8})
        other_loader = session.measure({"load_format": "bitsandbytes"})
        over_pcie = session.measure(SMALL | TWO_BY_TWO | {"enforce_eager": True})
        in_fp8 = session.measure(SMALL | {"kv_cache_dtype": "fp8", "enforce_eager": True})
        Path("config.json").write_text(json.dumps(MAMBA))
        mamba = session.measure(SMALL | {"enforce_eager": True})
        Path("config.json").write_text(json.dumps(LLAVA))
        with_encoder = session.measure(SMALL)

    assert fits.outcome is Outcome.PASSED, fits.reason
    parameters = LAYERS * (4 * WIDTH + 3 * HIDDEN) * WIDTH + 2 * VOCABULARY * WIDTH
    assert fits.value_of("weights") == pytest.approx(2 * parameters, rel=0.01)
    assert fits.value_of("kv_cache_needed") == 1024 * BYTES_OF_A_TOKEN
    available = fits.value_of("kv_cache_available")
    assert 16 * GIB < available < CARDS["L4"].memory - fits.value_of("weights")
    assert fits.value_of("kv_cache_tokens") * BYTES_OF_A_TOKEN == pytest.approx(available, rel=0.01)
    assert fits.value_of("max_cudagraph_capture_size") == 16
    assert fits.value_of("cudagraph_memory") > MIB
    assert {"non_torch", "cudagraph_memory"} <= set(fits.estimates)
    assert "not on this card (L4)" in fits.notes[0]
    assert {"weights", "peak_activation", "kv_cache", "serving"} <= {site.place.part for site in fits.sites}

    before, after = (ProbeResult("vllm-engine", Source.SIMULATED, "L4", {}, each) for each in (fits, wider))
    grew = compare_sites(before, after)[0]
    assert (grew.place.file.partition("/")[0], "linear" in grew.place.statement) == ("vllm", True)
    assert grew.delta >= (4096 - 1024) * 2 * HIDDEN * 2

    assert (too_long.outcome, too_long.oom.cause) == (Outcome.OUT_OF_MEMORY, Shortage.KV_CACHE)
    assert "To serve at least one request" in too_long.reason
    assert (too_large.outcome, too_large.oom.cause) == (Outcome.OUT_OF_MEMORY, Shortage.DEVICE)
    assert (refused.outcome, "divisible" in refused.reason) == (Outcome.FAILED, True)
    assert (misspelt.outcome, "is it max_num_seqs?" in misspelt.reason) == (Outcome.CANNOT_TEST, True)
    assert (other_loader.outcome, "load_format" in other_loader.reason) == (Outcome.CANNOT_TEST, True)
    assert (with_encoder.outcome, "skip_mm_profiling" in with_encoder.reason) == (Outcome.CANNOT_TEST, True)
    assert over_pcie.value_of("non_torch") == pytest.approx(fits.value_of("non_torch"), rel=0.1)
    two_layers, one_layer = (over_pcie.value_of(f"stage_{n}.kv_cache_available") for n in (0, 1))
    assert two_layers == pytest.approx(2 * one_layer, rel=0.02)  # the stages agree on a number of blocks
    assert ["FlashInfer" in " ".join(each.notes) for each in (fits, in_fp8)] == [False, True]
    assert mamba.outcome is Outcome.PASSED, mamba.reason
    assert mamba.value_of("kv_cache_needed") >= 2 * 128 * 64 * 128 * 2  # each layer's state


@pytest.mark.parametrize(
    ("card", "is_linked"),
    [("H100", True), ("B200", True), ("A100", True), ("H100-PCIe", False), ("L4", False), ("5090", False)],
)
def test_only_linked_cards_pay_for_their_peers(card, is_linked):
    assert linked(card_named(card), 4) == (4 if is_linked else 1)


def test_a_length_may_be_left_to_what_fits():
    assert engine_knobs({"max_model_len": "-1", "max_num_seqs": "-1"}, {}) == {
        "max_model_len": -1,
        "usage": "offline",
    }


def stage(outcome, **gib):
    return Measurement(outcome, figures=tuple(Figure(name, size * GIB, True) for name, size in gib.items()))


def test_a_pipeline_has_its_first_stages_figures_and_the_highest_peak():
    found = of_pipeline([stage(Outcome.PASSED, weights=n, peak_activation=n) for n in (1, 2)])

    readings = [found.value_of(metric) for metric in ("weights", "peak_activation", "stage_1.weights")]
    assert readings == [GIB, 2 * GIB, 2 * GIB]


def test_a_pipeline_fails_with_any_stage():
    assert of_pipeline([stage(Outcome.PASSED), stage(Outcome.OUT_OF_MEMORY)]).outcome is Outcome.OUT_OF_MEMORY


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (("vllm-engine", "--set-up", "new"), "run this in vLLM's checkout, or give --release"),
        (("vllm-engine", "--set-up", "new", "--release", "1 --pre"), "takes a version"),
        (("vllm-engine", "--set-up", "mine", "--release", "0.35.0"), "holds something else"),
        (("vllm-engine", "--release", "0.35.0"), "is for --set-up"),
        (("a.py:b", "--set-up", "new"), "of a built-in probe"),
    ],
)
def test_a_set_up_that_cannot_work_is_refused_before_anything_is_made(cli, arguments, why):
    Path("mine").mkdir()
    Path("mine/notes").touch()

    assert why in cli.refusal("probe", *arguments)
    assert (Path("new").exists(), list(Path("mine").iterdir())) == (False, [Path("mine/notes")])


def test_a_baseline_of_another_card_and_model_is_said_to_differ():
    before, after = (
        ProbeResult("vllm-engine", Source.SIMULATED, card, {}, Measurement(Outcome.PASSED), model=model)
        for card, model in (("L4", "small"), ("H100", "large"))
    )

    assert "card, model" in str(comparison_blocks(before, after))
