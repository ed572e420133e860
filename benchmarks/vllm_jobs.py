"""What each job of the replayed vLLM builds prints. No GPU runs: the text follows from the commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memsheriff.sandbox.steps import Step

MODEL = "nvidia/Qwen3.5-397B-A17B-NVFP4"
_WRAPPER = "RuntimeError: Server exited unexpectedly."
_FRAMES = (
    ("v1/engine/core.py", "_initialize_kv_caches"),
    ("v1/worker/gpu_worker.py", "initialize_from_config"),
    ("config/compilation.py", "resolve_cudagraph_mode_and_sizes"),
)


@dataclass(frozen=True)
class Incident:
    job: str  # its label
    test: str
    error: str
    culprit: str


@dataclass(frozen=True)
class Script:
    commits: Sequence[str]  # oldest first
    incident: Incident
    others: Mapping[str, str]  # for each step with an ordinary regression, the commit that breaks it

    def output(self, commit: str, step: Step) -> tuple[int, str]:
        """The exit status and the log."""
        if step.label == self.incident.job:
            return _memory_job(self.incident, self._contains(commit, self.incident.culprit))
        name = str(step.key).replace("-", "_")
        is_broken = step.key in self.others and self._contains(commit, self.others[step.key])
        error = f"AttributeError: '{name.title().replace('_', '')}' object has no attribute '{name}'"
        return _pytest(f"{name}/test_{name}.py::test_{name}", "", error if is_broken else None)

    def _contains(self, commit: str, change: str) -> bool:
        return self.commits.index(commit) >= self.commits.index(change)


def _memory_job(incident: Incident, is_broken: bool) -> tuple[int, str]:
    """The batch sizes are vLLM's, before and after. The sizes in GiB are made up."""
    batch, available = (16384, 23.1) if is_broken else (8192, 27.9)
    asked = {"model_tag": MODEL, "model": MODEL, "max_model_len": 16384, "max_num_seqs": 384}
    said = (
        f"non-default args: {asked}",
        f"Chunked prefill is enabled with max_num_batched_tokens={batch}.",
        f"Initializing a V1 LLM engine (v0.27.0) with config: model='{MODEL}', max_seq_len=16384",
        "Model loading took 121.40 GiB memory and 95.2 seconds",
        f"Available KV cache memory: {available:.2f} GiB",
    )
    lines = [f"INFO 08-11 21:30:00 [core.py:1] {line}" for line in said]
    if is_broken:
        frames = (f'  File "/opt/site-packages/vllm/{path}", line 1, in {name}' for path, name in _FRAMES)
        raised = ("Traceback (most recent call last):", *frames, *incident.error.splitlines())
        lines += [f"ERROR 08-11 21:30:00 [core.py:1] {line}" for line in raised]
    engine = "".join(f"(EngineCore_DP0 pid=41) {line}\n" for line in lines)
    status, log = _pytest(incident.test, engine, _WRAPPER if is_broken else None)
    return status, "".join(f"GPU {index}: NVIDIA B200 (UUID: GPU-{index})\n" for index in range(2)) + log


def _pytest(test: str, output: str, error: str | None) -> tuple[int, str]:
    log = f"===== test session starts =====\n{test} {output}"
    if error:
        return 1, f"{log}FAILED\n===== short test summary info =====\nFAILED {test} - {error}\n"
    return 0, f"{log}PASSED\n===== 1 passed in 60.00s =====\n"
