"""The root-cause table and its arithmetic, for one engine start in two logs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from memsheriff.text.document import Block, Code, Excerpt, Fold, Paragraph, Strong, Table, Text, joined
from memsheriff.text.figures import METRICS, amount, figure, setting_value, signed, sourced
from memsheriff_probes.comparison import Change, Pair, Side, sides
from memsheriff_probes.facts import SETTING_METRICS, Failure, LogFacts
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


def metric_name(metric: str) -> Text:
    return Code(metric) if metric in SETTING_METRICS or metric not in METRICS else METRICS[metric]


def side_of(facts: LogFacts, failure: Failure) -> Side:
    own = sides(facts).get(failure.test, [])
    return next((s for s in own if s.start and s.start.engine == failure.engine), Side(None, ()))


def engine_title(side: Side) -> Text:
    start = side.start
    if not start:
        return "Own metrics"
    return (f"Engine start {start.engine}", *((", ", Code(start.model)) if start.model else ()))


def error_blocks(failure: Failure) -> Iterator[Block]:
    yield Excerpt((failure.text,))
    inside: list[Block] = []
    if failure.frames:
        inside.append(Excerpt(failure.frames))
    if failure.reported:
        inside.append(Paragraph(("pytest reported only: ", Code(failure.reported))))
    if failure.command:
        inside.append(Paragraph(("Command: ", Code(failure.command))))
    elif failure.command_preview:
        inside.append(Paragraph(("In the part of the log that is headed ", Code(failure.command_preview))))
    if inside:
        yield Fold("Traceback and command", tuple(inside))


class After(NamedTuple):
    pair: Pair  # the same engine start with the proposal, beside the red one
    column: Column


def table(pair: Pair, green: Column, red: Column, after: After | None = None) -> Table | None:
    """Only what moved. Ranks that moved alike share a row."""
    rows: list[tuple[Text, ...]] = []
    if pair.before.start and pair.after.start:
        lines = (pair.before.start.line, pair.after.start.line)
        for setting in [s for s in pair.settings if s.name not in {c.metric for c in pair.changes}][
            :_MOST_SETTINGS
        ]:
            before = sourced(Code(setting_value(setting.before)), lines[0], green.url)
            rows.append(
                (
                    Code(setting.name),
                    before,
                    sourced(Code(setting_value(setting.after)), lines[1], red.url),
                    "",
                    *([_setting_after(after, setting.name)] if after else []),
                )
            )
    alike: dict[tuple[str, float, float], list[Change]] = {}
    for change in pair.changes:
        alike.setdefault((change.metric, change.before.value, change.after.value), []).append(change)
    order = list(METRICS)
    for changes in sorted(
        alike.values(), key=lambda c: order.index(c[0].metric) if c[0].metric in order else -1
    ):
        first = changes[0]
        name = metric_name(first.metric)
        if len({change.after.rank for change in pair.matched if change.metric == first.metric}) > 1:
            name = (name, f", rank {', '.join(str(change.after.rank or 0) for change in changes)}")
        difference = signed(first.delta, first.after.is_size)
        cells = (name, figure(first.before, green.url), figure(first.after, red.url), difference)
        rows.append((*cells, *([_reading_after(after, first)] if after else [])))
    header = (
        engine_title(pair.after),
        green.title,
        red.title,
        "Change",
        *([after.column.title] if after else []),
    )
    return Table(header, tuple(rows), frozenset(range(1, len(header)))) if rows else None


def _setting_after(after: After, name: str) -> Text:
    found = after.pair.before.setting(name)
    return sourced(Code(setting_value(found[0])), found[1], after.column.url) if found else ""


def _reading_after(after: After, change: Change) -> Text:
    same = (figure(c.before, after.column.url) for c in after.pair.matched if c.after == change.after)
    return next(same, "")


def arithmetic(side: Side, pair: Pair | None, green: Column, red: Column) -> Paragraph | None:
    sentences: list[Text] = []
    if short := shortfall(side):
        wants, has = _SHORTFALLS[short.wanted.metric]
        missing = Strong(f"Short by {amount(short.missing, short.wanted.is_size)}:")
        sentences.append(
            (missing, wants, figure(short.wanted, red.url), has, figure(short.available, red.url), ".")
        )
    if pair and (had := more_is_needed(pair)):
        sentences.append(
            (Strong("More is needed:"), " the baseline started with ", figure(had, green.url), ".")
        )
    if pair and (lost := lost_budget(pair)):
        parts = [f"{amount(part.taken, True)} to {_PART_NAMES[part.change.metric]}" for part in lost.parts]
        if parts and lost.unexplained:
            parts.append(f"{amount(lost.unexplained, True)} that the logs do not account for")
        split = f" ({', '.join(parts)})" if parts else ""
        sentences.append(
            (
                Strong("Less is available:"),
                f" the KV cache lost {amount(-lost.available.delta, True)}{split}.",
            )
        )
    return Paragraph(joined(sentences, " ")) if sentences else None
