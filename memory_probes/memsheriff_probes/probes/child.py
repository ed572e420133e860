"""Starts the process that runs a probe, and stops it if it hangs or takes the host's memory."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from memsheriff_probes.probes import host
from memsheriff_probes.probes.bundle import bundle
from memsheriff_probes.probes.codec import decode, encode
from memsheriff_probes.probes.request import BadProbeError, Call, Probe, Reply
from memsheriff_probes.probes.result import Knobs
from memsheriff_probes.probes.wording import size

_TICK = 0.05
_BETWEEN_CHECKS = 0.2  # each reads all of /proc
_SECONDS_TO_START = 300  # loading torch is not the probe's time
_LONGEST_REPLY = 32 << 20
# Our code comes from a bundle, since our own site-packages would shadow the project's.
_START = """\
import os, sys
if sys.version_info < (3, 10):
    os.write(int(sys.argv[3]), b'{"mistake": "probes need Python 3.10 or later; name one with --python"}\\n')
    sys.exit()
sys.path[:] = [sys.argv[1]] + [entry for entry in sys.path if entry]
from memsheriff_probes.probes.inside.serve import serve
serve(*map(int, sys.argv[2:]))
"""

Listener = Callable[[bytes], None]


class StoppedError(Exception):
    """The child is gone. The message says why."""


class EndedError(StoppedError):
    """It ended by itself."""


def ending(status: int) -> str:
    if status >= 0:
        return f"the probe exited with code {status} before it had a result"
    return f"the probe crashed: {signal.strsignal(-status) or 'signal'} ({-status})"


class Child:
    """Answers calls until it is closed or stopped."""

    def __init__(self, probe: Probe, environment: Mapping[str, str]) -> None:
        python = shutil.which(probe.python)
        if python is None:
            raise BadProbeError(f"--python {probe.python} is not a program; name the project's interpreter")
        available = host.available_memory()
        self._limit = probe.host_memory or (available and available // 2)
        self._timeout, self._received = probe.timeout, b""
        self._cleanup = contextlib.ExitStack()
        scratch = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        (scratch / "probes.pyz").write_bytes(bundle())
        (calls, self._calls), (self._replies, replies), (lifeline, held), (self._output, output) = (
            os.pipe() for _ in range(4)
        )
        for ours in (self._calls, self._replies, held, self._output):
            self._cleanup.callback(os.close, ours)
        theirs = (calls, replies, lifeline)
        interpreter = (str(Path(python).absolute()), *(probe.program.flags if probe.program else ()), "-Bu")
        try:
            self._process = subprocess.Popen(
                [*interpreter, "-c", _START, scratch / "probes.pyz", *map(str, theirs)],
                cwd=probe.folder,
                env={
                    **environment,
                    "TMPDIR": str(scratch),
                    **(probe.program.environment if probe.program else {}),
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=theirs,
                start_new_session=True,
            )
        except OSError as error:
            self._cleanup.close()
            raise BadProbeError(f"cannot start {probe.python} in {probe.folder}: {error.strerror}") from error
        finally:
            for descriptor in (*theirs, output):
                os.close(descriptor)
        self._cleanup.callback(self._kill)
        self._send(encode(replace(probe, root=str(probe.project_root))))

    def close(self) -> None:
        self._cleanup.close()

    def ready(self, listener: Listener) -> Reply:
        """`listener` gets what the child prints meanwhile."""
        return self._reply(listener, max(self._timeout, _SECONDS_TO_START))

    def call(self, knobs: Knobs, listener: Listener) -> Reply:
        self._send(encode(Call(knobs)))
        return self._reply(listener, self._timeout)

    def _reply(self, listener: Listener, seconds: float) -> Reply:
        deadline, next_check = time.monotonic() + seconds, 0.0
        pipes = [self._replies, self._output]  # in this order, so that no output is missed before a reply
        while b"\n" not in self._received:
            ready = select.select(pipes, [], [], _TICK)[0]
            for pipe in ready:
                if not (data := os.read(pipe, 1 << 20)):
                    pipes.remove(pipe)
                elif pipe == self._output:
                    listener(data)
                else:
                    self._received += data
            if not ready and (status := self._process.poll()) is not None:
                raise EndedError(ending(status))
            if time.monotonic() > next_check:
                self._enforce_limits(deadline)
                next_check = time.monotonic() + _BETWEEN_CHECKS
        line, _, self._received = self._received.partition(b"\n")
        try:
            return decode(Reply, line)
        except ValueError as error:
            raise StoppedError("the probe's result cannot be read") from error

    def _enforce_limits(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise StoppedError(f"the probe did not end within {self._timeout:g} s; --timeout allows more")
        if self._limit and sum(map(host.memory_of, host.family(self._process.pid))) > self._limit:
            raise StoppedError(
                f"the probe took more than {size(self._limit)} of host memory; --host-memory allows more"
            )
        if len(self._received) > _LONGEST_REPLY:
            raise StoppedError("the probe's result is too large")

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # the missing reply will tell
            os.write(self._calls, message + b"\n")

    def _kill(self) -> None:
        for target in (*host.family(self._process.pid), -self._process.pid):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGKILL)
        self._process.wait()
