"""The largest requests that an engine admits, through its own scheduler."""

import copy
import importlib
from typing import Any

import torch

from memsheriff_probes.engines.vllm.inside import versions
from memsheriff_probes.engines.vllm.inside.shortcuts import Shortcuts
from memsheriff_probes.probes.inside.function import CannotTestError

_NEW_TOKENS = 3  # a prefill, a decode, and one that checks drafts
_LAST_STEPS = 3  # of a long prompt. They have the most context, so they are never skipped
_SPARE_STEPS = 20


def serve(core: Any, shortcuts: Shortcuts, length: int) -> None:
    """One request of that length, and then as many requests at once as fit in a batch."""
    config = core.vllm_config
    batch, requests = config.scheduler_config.max_num_batched_tokens, config.scheduler_config.max_num_seqs
    drafts = config.speculative_config.num_speculative_tokens if config.speculative_config else 0
    longest = max(1, length - _NEW_TOKENS - drafts)

    _add(core, 0, longest)
    with shortcuts.allowed():
        for _ in range(longest // batch - _LAST_STEPS):
            _step(core)
    _finish(core, longest // max(1, batch // 2))

    requests = min(requests, batch)
    for number in range(1, requests + 1):
        _add(core, number, min(longest, batch // requests))
    _finish(core, requests)


def _add(core: Any, number: int, length: int) -> None:
    model = core.vllm_config.model_config
    # Each prompt starts in its own way, so that none is found in the prefix cache.
    tokens = [number % model.get_vocab_size(), *[1] * (length - 1)]
    if model.runner_type == "pooling":
        task = next(iter(core.model_executor.supported_tasks))
        sampling, pooling = None, importlib.import_module("vllm.pooling_params").PoolingParams(task=task)
        versions.call_with(pooling.verify, task=task, model_config=model)
    else:
        parameters = importlib.import_module("vllm.sampling_params").SamplingParams
        sampling, pooling = parameters(max_tokens=_NEW_TOKENS, ignore_eos=True), None
    core.add_request(*core.preprocess_add_request(versions.request(str(number), tokens, sampling, pooling)))


def _step(core: Any) -> None:
    scheduler, executor = core.scheduler, core.model_executor
    step = scheduler.schedule()
    is_unsampled = executor.execute_model(step) is None and hasattr(executor, "sample_tokens")
    if is_unsampled and step.total_num_scheduled_tokens:
        executor.sample_tokens(None)
    scheduler.update_from_output(step, _output(scheduler, step))
    core.post_step(bool(step.total_num_scheduled_tokens))


def _output(scheduler: Any, step: Any) -> Any:
    """It would come from a kernel, perhaps on another card. Each request gets one once its prompt is done."""
    output = copy.copy(importlib.import_module("vllm.v1.outputs").EMPTY_MODEL_RUNNER_OUTPUT)
    output.req_ids = list(step.num_scheduled_tokens)
    versions.index_requests(output)
    requests = [scheduler.requests[name] for name in output.req_ids]
    done = [request.num_computed_tokens >= request.num_tokens for request in requests]
    if any(request.pooling_params for request in requests):
        output.pooler_output = [torch.zeros(1) if is_done else None for is_done in done]
    else:
        output.sampled_token_ids = versions.sampled(output, [[1] if is_done else [] for is_done in done])
    return output


def _finish(core: Any, expected_steps: int) -> None:
    for _ in range(expected_steps * _NEW_TOKENS + _SPARE_STEPS):
        if not core.scheduler.has_unfinished_requests():
            return
        _step(core)
    raise CannotTestError("the simulated requests never finished")
