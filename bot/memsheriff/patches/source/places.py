"""The places where an engine's settings are written, in any language, and the choice of one."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from memsheriff.patches.source.edits import Span, Splice, line_at
from memsheriff.patches.source.values import number_in
from memsheriff.text.inert import quoted

LENGTH, SEQUENCES, UTILIZATION = "max_model_len", "max_num_seqs", "gpu_memory_utilization"
ENGINE_KNOBS = (LENGTH, SEQUENCES, UTILIZATION)
ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
# Other engines' names for a knob are followed where a test has them, and never introduced.
_KNOBS = {
    spelling: knob
    for knob, others in {
        LENGTH: ("context_length", "max_seq_len"),
        SEQUENCES: ("max_running_requests", "max_batch_size"),
        UTILIZATION: ("mem_fraction_static", "free_gpu_memory_fraction"),
        ALLOCATOR: ("PYTORCH_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"),
    }.items()
    for spelling in (knob, *others)
}
_ENGINE_WORDS = frozenset(
    {"enforce_eager", "tensor_parallel_size", "data_parallel_size", "load_format", "max_num_batched_tokens"}
)
FLAG = re.compile(r"(?<![\w-])--([A-Za-z][\w-]*)")
_IN_TEXT = re.compile(r"(?<![\w.-])(?:--(?P<flag>[\w-]+)(?:=|\s+)|(?P<key>\w+)=)(?P<value>[\d.][\w.]*)?")


class Reach(IntEnum):
    """How much an edit there changes."""

    CASE = 0
    TEST = 1
    FILE = 2
    OTHER_FILES = 3


@dataclass(frozen=True)
class Slot:
    """A knob that is set."""

    knob: str
    value: float | str | None
    path: str
    start: int
    line: int
    reach: Reach
    write: Callable[[str], list[Splice]] | None  # none if the value is computed
    via: tuple[str, ...] = ()
    is_conditional: bool = False  # its list of flags is one of several that a name can have


@dataclass(frozen=True)
class Holder:
    """A call, list, string or mapping that could take one more knob."""

    path: str
    identity: int
    reach: Reach
    size: int
    add: Callable[[str, str], list[Splice]]
    is_environment: bool = False


@dataclass
class Launch:
    """One place where the test starts an engine, and everything that feeds it settings."""

    slots: list[Slot] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # of all its settings
    strings: set[str] = field(default_factory=set)
    has_unseen: bool = False  # keyword arguments that could not be followed


class AmbiguousError(Exception):
    """Its message says why no one place can be edited."""


def knob_of(name: str) -> str | None:
    return _KNOBS.get(name.lstrip("-").replace("-", "_"))


def is_engine_word(name: str) -> bool:
    return knob_of(name) not in (None, ALLOCATOR) or name.lstrip("-").replace("-", "_") in _ENGINE_WORDS


def flag_for(knob: str, beside: str) -> str:
    """Spelled like the flags in the text beside it."""
    flags = "".join(FLAG.findall(beside))
    return f"--{knob if flags.count('_') > flags.count('-') else knob.replace('_', '-')}"


def replacing(span: Span) -> Callable[[str], list[Splice]]:
    return lambda value: [Splice(*span, value)]


def knobs_in_text(text: str, span: Span) -> Iterator[tuple[str, Span]]:
    """Each `--knob value` or `knob=value`. The span is empty where the value is not written there."""
    for found in _IN_TEXT.finditer(text, *span):
        if (knob := knob_of(found["flag"] or found["key"])) and knob != ALLOCATOR:
            yield knob, found.span("value") if found["value"] else (found.end(), found.end())


def slot_in_text(
    knob: str, path: str, text: str, span: Span, reach: Reach, via: tuple[str, ...] = ()
) -> Slot:
    written = text[span[0] : span[1]]
    value = written if knob == ALLOCATOR else number_in(written)
    write = None if value is None else replacing(span)
    return Slot(knob, value, path, span[0], line_at(text, span[0]), reach, write, via)


def failing(launches: Sequence[Launch], model: str | None, logged: dict[str, float]) -> Sequence[Launch]:
    """Of a test's engines, those that the log's model and settings leave."""
    launches = [launch for launch in launches if model in launch.strings] or launches
    for knob, value in logged.items():
        values = [{slot.value for slot in launch.slots if slot.knob == knob} for launch in launches]
        pairs = list(zip(launches, values, strict=True))
        same = [launch for launch, has in pairs if value in has]
        launches = same or [launch for launch, has in pairs if not has or None in has] or launches
    return launches


def slot_for(launches: Sequence[Launch], knob: str, logged: float | None) -> Slot | None:
    """The one place that sets a knob, or nothing if no place does."""
    slots = {(s.path, s.start): s for launch in launches for s in launch.slots if s.knob == knob}
    found = [slot for slot in slots.values() if slot.value == logged and logged] or list(slots.values())
    if len(found) > 1:
        raise AmbiguousError(
            f"it is set in {len(found)} places that the log does not tell apart: {_at(found)}"
        )
    if found and found[0].is_conditional and found[0].value != logged:
        return None  # such as another platform's, which stays as it is
    if found and not all(any(slot.knob == knob for slot in launch.slots) for launch in launches):
        raise AmbiguousError("the test starts several engines, and the log does not say which one failed")
    return found[0] if found else None


def holder_for(launches: Sequence[Launch], knob: str, requested: Collection[str]) -> Holder:
    """The narrowest place that feeds every engine in question. `requested` is what the log says was set."""
    if not launches:
        raise AmbiguousError("no call, command line or file that starts the engine was found")
    is_environment = knob == ALLOCATOR
    if not is_environment and not requested and any(launch.has_unseen for launch in launches):
        raise AmbiguousError("the engine gets keyword arguments that could not be followed, and may set it")
    if knob in requested:
        raise AmbiguousError("the log shows that it is set, in a place that could not be followed")
    feeds = [
        {h.identity for h in launch.holders if h.is_environment == is_environment} for launch in launches
    ]
    common = [holder for holder in launches[0].holders if all(holder.identity in feed for feed in feeds)]
    if not common and all(feeds):
        raise AmbiguousError(
            f"the test starts {len(launches)} engines, and the log does not say which one failed"
        )
    if not common:
        raise AmbiguousError("no single place was found that could take it")
    return min(common, key=lambda holder: (holder.reach, -holder.size))


def _at(slots: Sequence[Slot]) -> str:
    return ", ".join(quoted(f"{slot.path}:{slot.line}") for slot in slots[:4])
