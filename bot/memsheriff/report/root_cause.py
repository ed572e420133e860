"""The root-cause table and its arithmetic, for one engine start in two logs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from memsheriff.text.document import Block, Code, Excerpt, Fold, Paragraph, Table, Text, joined, phrase, say
from memsheriff.text.figures import (
    CAUSES,
    METRICS,
    amount,
    before_and_after,
    figure,
    metric_name,
    setting,
    signed,
    sourced,
)
from memsheriff_probes.comparison import Change, Pair, Side, sides
from memsheriff_probes.facts import Failure, LogFacts
from memsheriff_probes.shortfall import lost_budget, more_is_needed, shortfall

_MOST_SETTINGS = 12
_SHORTFALLS = {
    "kv_cache_needed": (" one request needs ", " of KV cache, and has "),
    "oom_requested": (" it asked for ", ", and the card's free memory was "),
    "max_num_seqs": (" each of ", " sequences needs a Mamba block, and there are "),
}
_PART_NAMES = {
    "weights": "weights",
    "non_torch": "memory outside torch",
    "peak_activation": "activations",
    "cudagraph_memory_estimate": "CUDA graphs",
}


@dataclass(frozen=True)
class Column:
    title: Text
    url: str | None = None


def side_of(facts: LogFacts, failure: Failure) -> Side:
    own = sides(facts).get(failure.test, [])
    return next((s for s in own if s.start and s.start.engine == failure.engine), Side(None, ()))


def engine_title(side: Side) -> Text:
    start = side.start
    if not start:
        return "Own metrics"
    return (f"Engine start {start.engine}", *((", ", Code(start.model)) if start.model else ()))


def error_blocks(failure: Failure, url: str | None = None) -> Iterator[Block]:
    victim: Text = Code(failure.test) if failure.test else "The job"
    yield say("{} {}:", victim, sourced(CAUSES[failure.cause], failure.line, url))
    yield Excerpt((failure.text,))
    inside: list[Block] = []
    if failure.frames:
        inside.append(Excerpt(failure.frames))
    if failure.reported:
        inside.append(say("pytest reported only: {}", Code(failure.reported)))
    if failure.command:
        inside.append(say("Command: {}", Code(failure.command)))
    elif failure.command_preview:
        inside.append(say("In the part of the log that is headed {}", Code(failure.command_preview)))
    if inside:
        yield Fold("Traceback and command", tuple(inside))


class After(NamedTuple):
    pair: Pair  # the same engine start with the proposal, beside the red one
    column: Column


def table(pair: Pair, green: Column, red: Column, after: After | None = None) -> Table | None:
    """Only what moved. A proposal's run, if there is one, gets a last column."""
    fixed = [after] if after else []
    rows = [*_setting_rows(pair, green, red, fixed), *_reading_rows(pair, green, red, fixed)]
    titles = (one.column.title for one in fixed)
    return (
        before_and_after([engine_title(pair.after)], green.title, red.title, rows, *titles) if rows else None
    )


def _setting_rows(pair: Pair, green: Column, red: Column, fixed: list[After]) -> Iterator[list[Text]]:
    if not (pair.before.start and pair.after.start):
        return
    readings = {change.metric for change in pair.changes}
    for one in [one for one in pair.settings if one.name not in readings][:_MOST_SETTINGS]:
        before = setting(one.before, pair.before.start.line, green.url)
        row = [Code(one.name), before, setting(one.after, pair.after.start.line, red.url), ""]
        for own, column in fixed:
            row.append(setting(*found, column.url) if (found := own.before.setting(one.name)) else "")
        yield row


def _reading_rows(pair: Pair, green: Column, red: Column, fixed: list[After]) -> Iterator[list[Text]]:
    """Ranks that moved alike share a row."""
    alike: dict[tuple[str, float, float], list[Change]] = {}
    for change in pair.changes:
        alike.setdefault((change.metric, change.before.value, change.after.value), []).append(change)
    order = {metric: place for place, metric in enumerate(METRICS)}
    for changes in sorted(alike.values(), key=lambda changes: order.get(changes[0].metric, -1)):
        first, name = changes[0], metric_name(changes[0].metric)
        if len({change.after.rank for change in pair.matched if change.metric == first.metric}) > 1:
            name = (name, f", rank {', '.join(str(change.after.rank or 0) for change in changes)}")
        row = [name, *change_cells(first, green.url, red.url)]
        for own, column in fixed:
            row.append(
                next((figure(c.before, column.url) for c in own.matched if c.after == first.after), "")
            )
        yield row


def change_cells(change: Change, green: str | None = None, red: str | None = None) -> tuple[Text, ...]:
    return figure(change.before, green), figure(change.after, red), signed(change.delta, change.after.is_size)


def arithmetic(side: Side, pair: Pair | None, green: Column, red: Column) -> Paragraph | None:
    found: list[Text] = []
    if short := shortfall(side):
        wants, has = _SHORTFALLS[short.wanted.metric]
        missing = phrase("**Short by {}:**", amount(short.missing, short.wanted.is_size))
        found.append(
            (missing, wants, figure(short.wanted, red.url), has, figure(short.available, red.url), ".")
        )
    if pair and (had := more_is_needed(pair)):
        found.append(phrase("**More is needed:** the baseline started with {}.", figure(had, green.url)))
    if pair and (lost := lost_budget(pair)):
        parts = [f"{amount(part.taken, True)} to {_PART_NAMES[part.change.metric]}" for part in lost.parts]
        if parts and lost.unexplained:
            parts.append(f"{amount(lost.unexplained, True)} that the logs do not account for")
        loss = amount(-lost.available.delta, True) + (f" ({', '.join(parts)})" if parts else "")
        found.append(phrase("**Less is available:** the KV cache lost {}.", loss))
    return Paragraph(joined(found, " ")) if found else None
