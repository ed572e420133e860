"""Recognises what a job says about itself: its command, its exit status, its own metrics."""

import re

from memsheriff_probes.facts import SIZE_METRICS
from memsheriff_probes.logs.messages import NUMBER, Figure, value_of

_PROGRAMS = ("pytest", "python", "python3", "torchrun", "vllm serve", "mpirun", "bash")
CANCELLED = "Received cancellation signal"
ANCHORS = (
    "Command (",
    *(f"{program} " for program in _PROGRAMS),
    # With their ends, since every frame of a traceback holds a path or a name that begins like these.
    *(f"python3.{minor} " for minor in range(9, 16)),
    *(f".sh{end}" for end in " \n\r\x1b"),
    "Killed",
    CANCELLED,
    "exited with status",
    "Exited with status",
    "memsheriff: ",
)

_COMMAND = re.compile(r"(?:\+\+\+|---|~~~) .{0,40}Command \(\d+/\d+\): (.+)")
# The agent's prompt, or the shell's trace. Its own git and docker commands are of no interest.
_PROMPT = re.compile(r"(?:\$|\++) (?!docker |git |echo |buildkite-agent )(.{1,2400})")
_SEPARATOR = re.compile(r" ?(?:&&|;) ")
_WORK = re.compile(
    r"""(?:(?:\w+=(?:"[^"]*"|'[^']*'|\S*)|env|time|timeout\ \S+|(?:uv|poetry)\ run)\ ){0,20}+"""
    rf"""(?:(?:[\w./-]*/)?(?:{"|".join(_PROGRAMS)}|python3\.\d+|sh) |\.[\w./-]+\.sh\b)"""
)
_EXIT = re.compile(r"(?:(?:^|\bError: )The command exited|^Exited) with status (-?\d{1,4})")
_SOURCE = re.compile(r" source=(gpu|simulated|config)\b")
_METRIC = re.compile(
    rf"memsheriff: ([A-Za-z_][\w.]{{0,79}})=({NUMBER}(?:[eE][+-]?\d\d?)?)"
    r"(?: ?([KMGTk]i?B|bytes|B)\b|(?![\w.,]?\w))"
)


def command(body: str, inside_test: bool) -> str | None:
    if found := _COMMAND.match(body):
        return found[1]
    prompt = None if inside_test else _PROMPT.match(body)
    return prompt[1] if prompt and any(map(_WORK.match, _SEPARATOR.split(prompt[1]))) else None


def exit_status(body: str) -> int | None:
    found = _EXIT.search(body) if "xited with status" in body else None
    return int(found[1]) if found else None


def source(text: str) -> str | None:
    found = _SOURCE.search(text)
    return found[1] if found else None


def metrics(text: str) -> list[Figure]:
    """Any program can report a metric by printing `memsheriff: NAME=VALUE[ UNIT]`."""
    return [
        (name, value_of(number, unit), bool(unit) or name in SIZE_METRICS)
        for name, number, unit in _METRIC.findall(text)
    ]
