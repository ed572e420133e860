"""Recognises the command that a job is about to run.

vLLM's pipeline announces each command with a header, `Command (2/3): ...`. That is only a preview: it is
cut at 80 characters and has lost its quotes and dollar signs. The real command is in the job's script,
which the agent prints first, or in the shell's trace.
"""

import re
from collections.abc import Iterator

from memsheriff_probes.logs.errors import LONGEST_RAW_TEXT, Command, excerpt

_PROGRAMS = ("pytest", "python", "python3", "torchrun", "vllm serve", "mpirun", "bash")
ANCHORS = (
    "Command (",
    *(f"{program} " for program in _PROGRAMS),
    # With their ends, since every frame of a traceback holds a path or a name that begins like these.
    *(f"python3.{minor} " for minor in range(9, 16)),
    *(f".sh{end}" for end in " \n\r\x1b"),
)

_HEADER = re.compile(r"(?:\+\+\+|---|~~~) .{0,40}Command (\(\d+/\d+\)): (.+)")
_ECHO = re.compile(r"""echo ["'][^"']{0,44}Command (\(\d+/\d+\)): ([^"']{1,400})["']""")
# A script on one line: quoted by the docker plugin, with `\n` between its commands, or joined for AMD's.
_IN_ONE_LINE = re.compile(
    r"""\\n(?P<quoted>(?:[^'\\]|\\[^n])+)| && (?P<joined>.+?)(?= && echo ["']\+\+\+|$)"""
)
_CARRIES_ON = re.compile(r"\((.*)\) \|\| CI_OVERALL_STATUS=1|\{ (.*)")
_LOST_IN_A_PREVIEW = str.maketrans("", "", "'\"$")
_MOST_IN_A_SCRIPT = 1000
# The agent's prompt, or the shell's trace. Its own git and docker commands are of no interest.
_PROMPT = re.compile(r"(?:\$|\++) (?!docker |git |echo |buildkite-agent )(.{1,2400})")
_SEPARATOR = re.compile(r" ?(?:&&|;) ")
_WORK = re.compile(
    r"""(?:(?:\w+=(?:"[^"]*"|'[^']*'|\S*)|env|time|timeout\ \S+|(?:uv|poetry)\ run)\ ){0,20}+"""
    rf"""(?:(?:[\w./-]*/)?(?:{"|".join(_PROGRAMS)}|python3\.\d+|sh) |\.[\w./-]+\.sh\b)"""
)


def may_be_in(raw: bytearray) -> bool:
    """Most lines that name a program are not a prompt, a trace or a header."""
    return b"$" in raw or b"+" in raw or b"Command (" in raw


class Commands:
    def __init__(self) -> None:
        self._script: dict[tuple[str, str], str] = {}  # by a header's number and preview

    def begun_by(self, body: str, below: Iterator[str], inside_test: bool) -> Command | None:
        """The command that begins with this line, if one does."""
        if header := _HEADER.match(body):
            number, preview = header[1], header[2].rstrip()
            # A sharded run of pytest prints this header of its own above its report.
            if preview == "results":
                return None
            return Command(self._script.get((number, preview)), excerpt(preview))
        if "Command (" in body:
            self._learn_script(body, below)
        prompt = None if inside_test else _PROMPT.match(body)
        is_work = prompt and any(map(_WORK.match, _SEPARATOR.split(prompt[1])))
        return Command(excerpt(prompt[1])) if prompt and is_work else None

    def _learn_script(self, body: str, below: Iterator[str]) -> None:
        for echo in _ECHO.finditer(body):
            if inline := _IN_ONE_LINE.match(body, echo.end(), echo.end() + LONGEST_RAW_TEXT):
                command = inline["joined"] or re.sub(r"\\([\\'])", r"\1", inline["quoted"])
            else:
                command = next(below, "")
            if wrapped := _CARRIES_ON.fullmatch(command):
                command = wrapped[1] or wrapped[2] or ""
            preview = echo[2].rstrip()
            is_it = command.translate(_LOST_IN_A_PREVIEW).startswith(preview) and not command.endswith("\\")
            if is_it and len(self._script) < _MOST_IN_A_SCRIPT:
                self._script[echo[1], preview] = excerpt(command)
