"""What an engine has to say about a probe of its own. `engines` lists them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from memsheriff_probes.probes.request import Probe, Reply
from memsheriff_probes.probes.result import Knobs, Measurement, Source


class Measurer(Protocol):
    """Lives in the child process, and measures one probe again and again."""

    def __init__(self, probe: Probe) -> None: ...

    def answer(self, knobs: Knobs) -> Reply: ...


@dataclass(frozen=True)
class LoggedEngine:
    knobs: Knobs
    left_out: Sequence[str]  # the names of its arguments that do not pass from a log, or only in part


@dataclass(frozen=True)
class Environment:
    """The libraries with which an engine runs without a GPU."""

    requirements: str  # the file of a checkout that lists them
    # Makes one in a folder, for a checkout or else a release, and gives its interpreter.
    set_up: Callable[[Path, Path, str | None], Path]
    # The libraries that an interpreter lacks, given that file's text. Raises BadProbeError if it cannot tell.
    lacking: Callable[[str, str], list[str]]


@dataclass(frozen=True)
class BuiltIn:
    name: str
    # For each source that it has, `module:Measurer`. Only the child imports that, since it needs torch.
    measurers: Mapping[Source, str]
    check_knobs: Callable[[Knobs], None]  # raises BadProbeError
    engine_in_log: Callable[[Iterable[str]], LoggedEngine | None]
    environment: Environment
    # Adds what the engine printed to a measurement on a GPU.
    with_output: Callable[[Measurement, Sequence[str]], Measurement] | None = None
    needs_model: bool = False
