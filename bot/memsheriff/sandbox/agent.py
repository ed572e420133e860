"""The Buildkite stand-in's agent, which really runs a job on its commit."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from memsheriff.sandbox.origin import Origin


def execute(
    origin: Origin, commit: str, arguments: Sequence[str], variables: Mapping[str, str]
) -> tuple[int, bytes]:
    with tempfile.TemporaryDirectory(prefix="memsheriff-agent-") as folder:
        origin.export(commit, Path(folder))
        done = subprocess.run(
            [sys.executable, "-SBu", *arguments],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "PYTHONUTF8": "1", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
    return done.returncode, done.stdout.replace(f"{Path(folder).resolve()}/".encode(), b"")


def as_the_agent_logs_it(output: bytes, status: int) -> bytes:
    lines = [b"~~~ Running commands", *output.splitlines()]
    if status:
        lines += [f"\x1b[31m🚨 Error: The command exited with status {status}\x1b[0m".encode(), b"^^^ +++"]
    return b"".join(b"\x1b_bk;t=%d\x07%s\r\r\n" % (time.time() * 1000, line) for line in lines)
