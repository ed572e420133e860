"""Plants finished builds in the Buildkite stand-in, so that months of history need no job to run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from memsheriff.edges import clock
from memsheriff.sandbox.agent import as_the_agent_logs_it
from memsheriff.sandbox.pipeline import Json, Pipeline
from memsheriff.sandbox.steps import Step

_JOB_TIME = timedelta(minutes=10)


def plant(
    pipeline: Pipeline,
    commit: str,
    steps: Sequence[Step],
    logs: Mapping[str, str],
    *,
    failed: Collection[str] = (),
    age: timedelta = timedelta(0),
    **fields: object,
) -> Json:
    """A build that ended `age` ago. Plant the oldest first.

    The steps whose keys are in `logs` printed that, and passed unless they are in `failed`. The others are
    left out, and really run if they are asked for. `fields` replace the build's own.
    """
    ended = clock.now() - age
    began, finished = (time.isoformat().replace("+00:00", "Z") for time in (ended - _JOB_TIME, ended))
    optional = [replace(step, optional=True) for step in steps]
    with pipeline.lock:
        ran = [step for step in optional if step.key in logs]
        build = pipeline.add_build(commit, optional, ran, is_planted=True, **fields)
        for job in (job for job in build["jobs"] if job["step_key"] in logs):
            state, status = ("failed", 1) if job["step_key"] in failed else ("passed", 0)
            job.update(state=state, exit_status=status, started_at=began, finished_at=finished)
            pipeline.logs[job["id"]] = as_the_agent_logs_it(logs[job["step_key"]].encode(), status)
        is_blocked = any(job["state"] == "blocked" for job in build["jobs"])
        build.update(created_at=began, finished_at=finished, blocked=is_blocked)
        if failed:
            build["state"] = "failed"
    return build


def engine_log(
    test: str,
    model: str,
    card: str,
    available: float,
    *,
    needed: float = 1,
    weights: float = 14,
    graphs: float = 0.5,
    capture: int = 512,
    **asked: object,
) -> str:
    """One passing test that starts one engine, in vLLM's words. Sizes are GiB."""
    longest = 8192
    lines = (
        f"non-default args: { ({'model': model} | asked) }",
        f"Initializing a V1 LLM engine (v0.0.1) with config: model={model!r}, max_seq_len={longest}, "
        f"compilation_config={{'max_cudagraph_capture_size': {capture}}}",
        f"Model loading took {weights:.2f} GiB memory and 2.5 seconds",
        f"Estimated CUDA graph memory: {graphs:.2f} GiB total",
        f"Available KV cache memory: {available:.2f} GiB",
        f"GPU KV cache size: {int(available / needed * longest):,} tokens",
    )
    engine = "".join(f"(EngineCore pid=41) INFO 03-04 05:06:07 [engine.py:1] {line}\n" for line in lines)
    return f"GPU 0: {card} (UUID: simulated)\n===== test session starts =====\n{test} {engine}PASSED\n"
