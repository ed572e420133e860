"""The Buildkite stand-in's agent, which really runs a job on its commit."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from memsheriff.sandbox.origin import Origin

SHELL = "/bin/sh"  # as under the Kubernetes stack and the docker plugin


def execute(
    origin: Origin,
    commit: str,
    arguments: Sequence[str],
    variables: Mapping[str, str],
    meta_data: Mapping[str, str],
    *,
    has_agent: bool = True,
) -> tuple[int, bytes]:
    """`arguments` are for Python, or `SHELL` and its own. The docker plugin leaves the agent outside."""
    with tempfile.TemporaryDirectory(prefix="memsheriff-agent-") as home:
        folder, tools = Path(home, "checkout"), Path(home, "tools")
        folder.mkdir()
        origin.export(commit, folder)
        if has_agent:
            _provide(tools, meta_data)
        done = subprocess.run(
            list(arguments) if arguments[0] == SHELL else [sys.executable, "-SBu", *arguments],
            cwd=folder,
            env={"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "PYTHONUTF8": "1", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
    return done.returncode, done.stdout.replace(f"{folder.resolve()}/".encode(), b"")


def _provide(tools: Path, meta_data: Mapping[str, str]) -> None:
    """`buildkite-agent meta-data get KEY`, which prints the value with no line end."""
    tools.mkdir()
    for key, value in meta_data.items():
        (tools / f"{Path(key).name}.value").write_text(value)
    (tools / "buildkite-agent").write_text('#!/bin/sh\nexec cat "$(dirname "$0")/$3.value"\n')
    (tools / "buildkite-agent").chmod(0o755)


def as_the_agent_logs_it(output: bytes, status: int) -> bytes:
    lines = [b"~~~ Running commands", *output.splitlines()]
    if status:
        lines += [f"\x1b[31m🚨 Error: The command exited with status {status}\x1b[0m".encode(), b"^^^ +++"]
    return b"".join(b"\x1b_bk;t=%d\x07%s\r\r\n" % (time.time() * 1000, line) for line in lines)
