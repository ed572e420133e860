"""Runs `fix` on a small repository, and applies what it proposes."""

import subprocess
import tempfile
from pathlib import Path
from textwrap import dedent

from logs import RED


def commit(origin, files, subject="Change"):
    for path, content in files.items():
        (origin.worktree / path).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
        (origin.worktree / path).write_bytes(content)
    return origin.commit(subject)


def arguments(origin, red=RED, green=None, culprit=None):
    Path("red.log").write_text(red)
    Path("green.log").write_text(green or "")
    more = [*(["--baseline", "green.log"] if green else []), *(["--culprit", culprit] if culprit else [])]
    return ["--repo", origin.path, "--commit", "main", "--log", "red.log", *more]


def fix(cli, origin, red=RED, green=None, culprit=None, *more):
    result = cli.json("fix", *arguments(origin, red, green, culprit), *more)
    for proposal in result["proposals"]:
        if proposal["patch"]:
            patched(origin, proposal)
    return result


def patched(origin, proposal):
    """A checkout with the patch applied, whose edited Python compiles."""
    folder = Path(tempfile.mkdtemp())
    origin.export("main", folder)
    subprocess.run(["git", "apply"], input=proposal["patch"].encode(), cwd=folder, check=True)
    for path in proposal["files"]:
        if path.endswith(".py") and (folder / path).exists():
            compile((folder / path).read_bytes(), path, "exec")
    return folder


def changed(proposal, sign="+"):
    """The lines that a patch adds, or with "-" removes."""
    assert proposal["patch"], proposal["reason"]
    return [line[1:] for line in proposal["patch"].split("\n") if line[:1] == sign and line[:3] != sign * 3]
