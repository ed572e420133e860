"""What happened in an investigation, in order, with every refusal and its rule. No entry ever changes."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel

from memsheriff.model.lifecycle import TimelineEntry
from memsheriff.model.reasons import ReasonCode, Why
from memsheriff.report.notes import phase_name
from memsheriff.store.activity import Recorded
from memsheriff.text.document import Code, Link, Strong, Text, with_code
from memsheriff.web.views.rich import Rich, Tone

_TONES: dict[ReasonCode, Tone] = {
    Why.JOB_FAILED: Tone.BAD,
    Why.RERUN_BAD: Tone.BAD,
    Why.BLAMED: Tone.BAD,
    Why.RERUN_GOOD: Tone.GOOD,
    Why.VALIDATION_RED: Tone.BAD,
    Why.VALIDATION_GREEN: Tone.GOOD,
    Why.DRAFTED: Tone.BUSY,
}


class Moment(BaseModel):
    at: datetime
    text: Rich
    tone: Tone = Tone.PLAIN
    rule: str | None = None  # the one that refused something


def moments_of(entries: Sequence[TimelineEntry], trail: Sequence[Recorded]) -> list[Moment]:
    return sorted([*map(_action, reversed(trail)), *map(_entry, entries)], key=lambda moment: moment.at)


def _entry(entry: TimelineEntry) -> Moment:
    reason, resolution = entry.reason, f": {entry.resolution.replace('_', ' ')}" if entry.resolution else ""
    phase: Text = (Strong(f"{phase_name(entry.phase).capitalize()}{resolution}."), " ") if entry.phase else ""
    if not reason:
        return Moment(at=entry.at, text=phase)
    tone = Tone.WARN if reason.rule and not resolution else _TONES.get(reason.code, Tone.PLAIN)
    return Moment(
        at=entry.at, text=(phase, Link(with_code(str(reason)), entry.url)), tone=tone, rule=reason.rule
    )


def _action(entry: Recorded) -> Moment:
    text = (f"{entry.by} asked for ", Code(entry.action), f" via {entry.via}. ", with_code(entry.detail))
    return Moment(at=entry.at, text=text, tone=Tone.WARN if entry.rule else Tone.PLAIN, rule=entry.rule)
