"""Runs the watched project's code on this machine: without our secrets, and leaving no process behind."""

import contextlib
import os
import signal
import subprocess
import uuid
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import IO

from memsheriff_probes.redact import is_secret_name, redact

# They would point the command's git at the user's own checkout.
_GIT_PLACES = frozenset({"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"})
_MARK = "BISECT_RUN_ID"


def withheld(keep: Collection[str] = ()) -> list[str]:
    """The variables of ours that look like secrets."""
    return sorted(name for name, value in os.environ.items() if name not in keep and _is_secret(name, value))


def _is_secret(name: str, value: str) -> bool:
    """By the rules that mask a log. A folder's name may look like a token, and is none."""
    holds_one = not value.startswith("/") and redact(value) != value
    return name.startswith("MEMSHERIFF_") or is_secret_name(name) or holds_one


def scrubbed_environment(keep: Collection[str] = ()) -> dict[str, str]:
    hidden = {*_GIT_PLACES, *withheld(keep)}
    if any(name.startswith("GIT_CONFIG_") for name in hidden):
        hidden.add("GIT_CONFIG_COUNT")  # git refuses to start if an entry that it counts is missing
    return {name: value for name, value in os.environ.items() if name not in hidden}


def run_to_end(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], output: IO[bytes], timeout: float
) -> int | None:
    """The exit status, or none after the timeout. Raises OSError if the command cannot start."""
    mark = uuid.uuid4().hex
    process = subprocess.Popen(
        command,
        cwd=folder,
        env={**environment, "PWD": str(folder), _MARK: mark},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        # A server left running would hold the card.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        _end_marked(f"{_MARK}={mark}".encode())


def _end_marked(mark: bytes) -> None:
    """A daemon leaves its process group, but keeps its environment, which Linux shows."""
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark in file.read_bytes().split(b"\0"):
                os.kill(int(file.parent.name), signal.SIGKILL)
