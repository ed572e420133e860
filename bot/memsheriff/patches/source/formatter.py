"""Leaves edited Python as the project's formatter would, if that is ruff or black. ruff does it for both."""

import re
import subprocess
import sys
import tomllib
from collections.abc import Sequence

from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source.edits import Splice, before_on_line, end_of_line, line_at

_HOOK = re.compile(r"\bid: *(?:ruff-format|black)\b")
_OTHER_HOOK = re.compile(r"\bid: *(?:yapf|autopep8)\b")


def formatted(bench: Workbench, path: str, text: str, splices: Sequence[Splice]) -> str:
    """`text` has the splices in it. Only their statements are laid out anew."""
    if not path.endswith(".py") or (options := _options(bench)) is None:
        return text
    ranges, shift = [], 0
    for start, end, new in sorted(splices):
        last = end_of_line(text, start + shift + len(new))
        column = len(before_on_line(text, last)) + 1
        ranges.append(f"--range={line_at(text, start + shift)}-{line_at(text, last)}:{column}")
        shift += len(new) - (end - start)
    for lines in reversed(ranges):
        done = ruff("format", *options, lines, text=text)
        if not done.returncode:
            text = done.stdout.decode()
    return text


def ruff(*arguments: str, text: str) -> subprocess.CompletedProcess[bytes]:
    """Isolated, and with -P: nothing in the current folder is read or run."""
    command = [sys.executable, "-Pm", "ruff", *arguments, "--isolated", "--no-cache", "-"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=False)


def _options(bench: Workbench) -> list[str] | None:
    """None if the project has no such formatter. Only numbers and known words pass from its files to ruff."""
    hooks = bench.read(".pre-commit-config.yaml") or ""
    tools = _table(_toml(bench, "pyproject.toml"), "tool")
    ruff = _toml(bench, ".ruff.toml") or _toml(bench, "ruff.toml") or _table(tools, "ruff")
    black = _table(tools, "black")
    if _OTHER_HOOK.search(hooks) or not (_HOOK.search(hooks) or "format" in ruff or "black" in tools):
        return None
    length = (black or ruff).get("line-length")
    quotes = (
        "preserve" if black.get("skip-string-normalization") else _table(ruff, "format").get("quote-style")
    )
    return [
        *([f"--line-length={length}"] if isinstance(length, int) else []),
        *([f"--config=format.quote-style='{quotes}'"] if quotes in ("single", "preserve") else []),
        *(
            ["--config=format.indent-style='tab'"]
            if _table(ruff, "format").get("indent-style") == "tab"
            else []
        ),
    ]


def _toml(bench: Workbench, path: str) -> dict[str, object]:
    try:
        return tomllib.loads(bench.read(path) or "")
    except tomllib.TOMLDecodeError:
        return {}


def _table(owner: dict[str, object], name: str) -> dict[str, object]:
    return table if isinstance(table := owner.get(name), dict) else {}
