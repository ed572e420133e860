"""Closes this process to others of its user, such as a command that it runs.

Leaving a secret out of a child's environment is not enough: Linux shows ours in /proc/PID/environ.
"""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_DUMPABLE = 4
_ENV_START, _ENV_END = 50, 51  # fields of /proc/PID/stat, as proc(5) numbers them


def close_to_other_processes() -> None:
    """Call it before there are threads. It also turns off core dumps, which would hold the tokens."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))
        with suppress(OSError):  # with no /proc there is nothing to hide
            _blank_first_environment()


def _blank_first_environment() -> None:
    """Root may read it even so. /proc shows the block that we began with, so the variables move out of it."""
    from_the_third = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    start, end = (int(from_the_third[field - 3]) for field in (_ENV_START, _ENV_END))
    for name, value in os.environb.items():
        if name:
            os.putenv(name, value)  # which copies them
    ctypes.memset(start, 0, end - start)
