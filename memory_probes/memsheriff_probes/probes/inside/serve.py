"""The child's main loop. Each measurement runs in a fork, so no cache or crash reaches the next."""

import contextlib
import faulthandler
import os
import resource
import signal
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn

from memsheriff_probes.probes import host
from memsheriff_probes.probes.cards import DEFAULT_CARD
from memsheriff_probes.probes.codec import decode, encode
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.request import VLLM_CONFIG, VLLM_ENGINE, BadProbeError, Call, Mode, Probe, Reply
from memsheriff_probes.probes.result import Knobs, Source


def serve(calls: int, replies: int, lifeline: int) -> NoReturn:
    host.volunteer_for_oom_killer()
    faulthandler.enable()  # a crash then prints where it happened
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _end_with_parent(lifeline)
    for descriptor in (calls, replies):
        os.set_inheritable(descriptor, False)
    with os.fdopen(calls, "rb") as reader, os.fdopen(replies, "wb") as writer:

        def send(reply: Reply) -> None:
            writer.write(encode(reply) + b"\n")
            writer.flush()

        probe = decode(Probe, reader.readline())
        try:
            ready = _choose_source(probe)
            send(ready)
            answer = _answerer(probe, ready.source)
            for line in reader:
                send(answer(decode(Call, line).knobs))
        except BadProbeError as error:
            send(Reply(mistake=str(error)))
    os._exit(0)


def _end_with_parent(lifeline: int) -> None:
    """A parent that is killed outright cannot clean up, but its end of the pipe closes."""
    if os.fork() == 0:
        os.read(lifeline, 1)
        for member in set(host.family(os.getsid(0))) - {os.getpid()}:
            with contextlib.suppress(OSError):
                os.kill(member, signal.SIGKILL)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


def _choose_source(probe: Probe) -> Reply:
    if probe.target == VLLM_CONFIG or probe.mode is Mode.SIMULATED:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # what slips past the pretence must not reach a real card
    warnings.filterwarnings("ignore", "Failed to initialize NumPy|Failed to read commit hash")
    try:
        import torch
    except (ImportError, OSError) as error:
        raise BadProbeError(
            f"{sys.executable} cannot import torch ({error}); name the project's interpreter with --python, "
            "or install memsheriff's extra `probes`"
        ) from error
    pretended = (probe.card or DEFAULT_CARD).name
    if probe.target == VLLM_CONFIG:
        return Reply(Source.CONFIG, pretended)

    def real_card() -> Reply:
        return Reply(card=torch.cuda.get_device_name() if torch.cuda.is_available() else None)

    # Even asking starts CUDA, after which a process cannot fork.
    if probe.mode is not Mode.SIMULATED and (real := in_fork(real_card).card):
        return Reply(Source.GPU, f"{real}, capped to {probe.card.name}" if probe.card else real)
    if probe.mode is Mode.GPU or probe.target == VLLM_ENGINE:
        instead = VLLM_CONFIG if probe.target == VLLM_ENGINE else "--mode simulated"
        raise BadProbeError(f"torch {torch.__version__} finds no GPU here; run this on one, or use {instead}")
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    torch.empty(2, 2, device="meta").add(1).softmax(0)  # this loads much of torch, once for all forks
    return Reply(Source.SIMULATED, pretended)


def _answerer(probe: Probe, source: Source | None) -> Callable[[Knobs], Reply]:
    if source is Source.CONFIG:
        from memsheriff_probes.probes.inside.vllm_config import ConfigProbe

        return ConfigProbe(probe).answer
    if source is Source.GPU:
        from memsheriff_probes.probes.inside import gpu

        return lambda knobs: in_fork(partial(gpu.answer, probe, knobs))
    from memsheriff_probes.probes.inside.simulated import SimulatedProbe

    return SimulatedProbe(replace(probe, card=probe.card or DEFAULT_CARD)).answer
