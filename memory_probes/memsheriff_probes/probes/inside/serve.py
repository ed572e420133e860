"""The child's main loop. Each measurement runs in a fork, so no cache or crash reaches the next."""

import contextlib
import faulthandler
import importlib.machinery
import os
import pkgutil
import resource
import signal
import sys
import warnings
from typing import Any, NoReturn

from memsheriff_probes.probes import host
from memsheriff_probes.probes.built_in import Measurer
from memsheriff_probes.probes.cards import DEFAULT_CARD
from memsheriff_probes.probes.codec import decode, encode
from memsheriff_probes.probes.inside.forks import in_fork
from memsheriff_probes.probes.request import BadProbeError, Call, Probe, Reply
from memsheriff_probes.probes.result import Source
from memsheriff_probes.probes.sources import measurers_of, sources_of


def serve(calls: int, replies: int, lifeline: int) -> NoReturn:
    host.volunteer_for_oom_killer()
    faulthandler.enable()  # a crash then prints where it happened
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _end_with_parent(lifeline)
    _keep_bytecode_of_libraries()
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
            assert ready.source
            measurer: Measurer = pkgutil.resolve_name(measurers_of(probe)[ready.source])(probe)
            for line in reader:
                send(measurer.answer(decode(Call, line).knobs))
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


def _keep_bytecode_of_libraries() -> None:
    """Not of the project, whose checkout changes. uv installs none, and torch takes long to compile."""
    get_code = importlib.machinery.SourceFileLoader.get_code

    def keeping(loader: Any, name: str) -> Any:
        sys.dont_write_bytecode = "-packages/" not in loader.path
        try:
            return get_code(loader, name)
        finally:
            sys.dont_write_bytecode = True

    if not os.environ.get("PYTHONDONTWRITEBYTECODE"):
        importlib.machinery.SourceFileLoader.get_code = keeping  # type: ignore[method-assign, assignment]


def _choose_source(probe: Probe) -> Reply:
    sources = sources_of(probe)
    if Source.GPU not in sources:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # what slips past the pretence must not reach a real card
    warnings.filterwarnings("ignore", "Failed to initialize NumPy|Failed to read commit hash")
    try:
        import torch
    except (ImportError, OSError) as error:
        raise BadProbeError(
            f"{sys.executable} cannot import torch ({error}); name the project's interpreter with --python, "
            "or install memsheriff's extra `probes`"
        ) from error

    def real_card() -> Reply:
        return Reply(card=torch.cuda.get_device_name() if torch.cuda.is_available() else None)

    # Even asking starts CUDA, after which a process cannot fork.
    if Source.GPU in sources and (real := in_fork(real_card).card):
        return Reply(Source.GPU, f"{real}, capped to {probe.card.name}" if probe.card else real)
    if sources == [Source.GPU]:
        raise BadProbeError(
            f"torch {torch.__version__} finds no GPU here; run this on one, or use --mode simulated"
        )
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    torch.empty(2, 2, device="meta").add(1).softmax(0)  # this loads much of torch, once for all forks
    return Reply(sources[-1], (probe.card or DEFAULT_CARD).name)
