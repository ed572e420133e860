"""What to probe and how, and what the parent and its child say to each other."""

import ast
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.result import Knobs, Measurement, Source, Value, Word

TIMEOUT = 900.0
_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None, "null": None}


class BadProbeError(Exception):
    """The user's mistake. The message is one line that says what to do."""


class Mode(Word):
    AUTO = "auto"
    GPU = "gpu"
    SIMULATED = "simulated"


@dataclass(frozen=True)
class Program:
    """A Python command line, in its parts."""

    arguments: tuple[str, ...]  # SCRIPT ..., -m MODULE ... or -c CODE ...
    flags: tuple[str, ...] = ()  # the interpreter's own
    environment: dict[str, str] = field(default_factory=dict)  # what a launcher would set for the first rank


@dataclass(frozen=True)
class Probe:
    target: str  # FILE.py:FUNCTION, a built-in's name, a snapshot file, or a program's command as text
    mode: Mode = Mode.AUTO
    card: Card | None = None
    model: str | None = None
    folder: str = "."  # where it runs, and what a relative target starts from
    root: str | None = None  # the project's; else the repository that holds `folder`
    python: str = sys.executable
    timeout: float = TIMEOUT  # seconds for one measurement, and again for each sweep
    host_memory: int | None = None  # bytes; else half of what is available
    program: Program | None = None
    steps: int | None = None  # of an optimizer, after which the run is ended
    history: str | None = None  # a file, to which the first measurement writes a memory snapshot

    @property
    def project_root(self) -> Path:
        return Path(self.root).resolve() if self.root else repository_of(Path(self.folder))


@dataclass(frozen=True)
class Call:
    knobs: Knobs


@dataclass(frozen=True)
class Reply:
    """The child replies once when it knows its source, and then to each call."""

    source: Source | None = None
    card: str | None = None
    mistake: str | None = None
    knobs: Knobs = field(default_factory=dict)  # all that the probe has, with its defaults
    measurement: Measurement | None = None


def repository_of(folder: Path) -> Path:
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def parse_value(text: str) -> Value:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    items = list(value) if isinstance(value, tuple | list) else [value]
    if any(isinstance(item, int | float) and not abs(item) < 2**63 for item in items):
        raise BadProbeError(f"{text[:40]} is too large for a knob")
    if not all(isinstance(item, int | float | str | None) for item in items):
        return text
    return items if isinstance(value, tuple | list) else items[0]


def parse_knobs(settings: Iterable[str]) -> Knobs:
    knobs = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not (equals and name.isidentifier()):
            raise BadProbeError(f"--set takes KNOB=VALUE, such as num_tokens=8192, not {setting}")
        knobs[name] = parse_value(text)
    return knobs


def parse_sweeps(sweeps: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Each knob with the values that were named for it, if any."""
    parsed = {}
    for sweep in sweeps:
        name, equals, text = sweep.partition("=")
        values = text.split(",") if equals else []
        if not name.isidentifier() or not all(v.isdecimal() and len(v) < 16 and int(v) for v in values):
            raise BadProbeError(f"--sweep takes KNOB, or KNOB=1,2,4 with positive whole numbers, not {sweep}")
        parsed[name] = tuple(map(int, values))
    return parsed
