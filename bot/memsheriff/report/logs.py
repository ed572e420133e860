"""What `extract` and `compare` show."""

from collections.abc import Iterator
from dataclasses import asdict

from memsheriff.report.root_cause import Column, arithmetic, engine_title, error_blocks, side_of, table
from memsheriff.text.document import (
    Block,
    Code,
    Document,
    Fold,
    Heading,
    Paragraph,
    Strong,
    Table,
    Text,
    joined,
    say,
)
from memsheriff.text.figures import count, figure, metric_name
from memsheriff_probes.comparison import Pair, Side, compare, sides
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.shortfall import lost_budget, more_is_needed, shortfall

_COLUMNS = (Column("Green"), Column("Red"))
_STARTS_UNFOLDED = 12


def extract_report(facts: LogFacts) -> Document:
    card = (" on ", Code(facts.hardware)) if facts.hardware else ""
    found = f"{count(len(facts.failures), 'failure')}, {count(len(facts.readings), 'reading')}"
    blocks: list[Block] = [say("**Cause: {}**. {}{}.", Code(facts.cause), found, card)]
    if facts.truncated:
        blocks.append(say("The log holds more readings or tests than are kept. The later ones are left out."))
    for failure in facts.failures:
        blocks += error_blocks(failure)
        blocks += filter(None, [arithmetic(side_of(facts, failure), None, *_COLUMNS)])
    starts = [
        tuple(_readings(test, side)) for test, own in sides(facts).items() for side in own if side.readings
    ]
    return (*blocks, *_first_few(starts))


def compare_report(green: LogFacts, red: LogFacts, titles: tuple[str, str] = ("Green", "Red")) -> Document:
    columns = tuple(map(Column, titles))
    comparison = compare(green, red)
    failing = {id(pair) for failure in red.failures if (pair := comparison.pair_of(failure))}
    moved = [pair for pair in comparison.pairs if pair.changes or pair.settings or id(pair) in failing]
    moved.sort(key=lambda pair: id(pair) not in failing)
    starts = count(len(comparison.pairs), "engine start")
    summary = f"{starts} compared; {len(moved) or 'none'} moved or failed."
    if comparison.only_after:
        summary += f" The {titles[0].lower()} log lacks {len(comparison.only_after)} more."
    blocks: list[Block] = [Paragraph(Strong(summary))]
    if not any(pair.matched for pair in comparison.pairs):
        blocks.append(say("The logs have no reading in common. Are both of the same job, test and model?"))
    if green.hardware and red.hardware and green.hardware != red.hardware:
        blocks.append(say("The cards differ: {} against {}.", Code(green.hardware), Code(red.hardware)))
    for failure in red.failures[:_STARTS_UNFOLDED]:
        blocks += error_blocks(failure)
        if not comparison.pair_of(failure):
            blocks += filter(None, [arithmetic(side_of(red, failure), None, *columns)])
    return (*blocks, *_first_few([tuple(_pair(pair, *columns)) for pair in moved]))


def compare_json(green: LogFacts, red: LogFacts) -> dict[str, object]:
    comparison = compare(green, red)
    return {
        "cause": red.cause,
        "changes": [
            {"metric": c.metric, "before": c.before.value, "after": c.after.value, "rank": c.after.rank}
            | {"before_line": c.before.line, "after_line": c.after.line, **_place(pair)}
            for pair in comparison.pairs
            for c in pair.changes
        ],
        "settings": [
            asdict(setting) | _place(pair) for pair in comparison.pairs for setting in pair.settings
        ],
        "budgets": [budget | _place(pair) for pair in comparison.pairs if (budget := _budget(pair))],
    }


def _place(pair: Pair) -> dict[str, object]:
    model = pair.after.start.model if pair.after.start else None
    return {"test": pair.test, "model": model, "engine": pair.engine}


def _budget(pair: Pair) -> dict[str, object] | None:
    short, lost = shortfall(pair.after), lost_budget(pair)
    if not (short or lost):
        return None
    return {
        "short_by": short.missing if short else None,
        "more_is_needed": bool(more_is_needed(pair)),
        "less_is_available": bool(lost),
        "lost": -lost.available.delta if lost else None,
        "lost_to": {part.change.metric: part.taken for part in lost.parts} if lost else {},
        "unexplained": lost.unexplained if lost else None,
    }


def _readings(test: str | None, side: Side) -> Iterator[Block]:
    yield Heading(Code(test) if test else "Outside any test")
    by_metric: dict[str, list[Text]] = {}
    for reading in side.readings:
        rank = "" if reading.rank is None else f"rank {reading.rank}: "
        by_metric.setdefault(reading.metric, []).append((rank, figure(reading, None)))
    rows = tuple((metric_name(metric), joined(values, ";  ")) for metric, values in by_metric.items())
    yield Table((engine_title(side), "Readings"), rows)


def _pair(pair: Pair, green: Column, red: Column) -> Iterator[Block]:
    yield Heading(Code(pair.test) if pair.test else "Outside any test")
    yield table(pair, green, red) or Paragraph("No reading or setting that both logs print has moved.")
    yield from filter(None, [arithmetic(pair.after, pair, green, red)])


def _first_few(starts: list[tuple[Block, ...]]) -> Iterator[Block]:
    for blocks in starts[:_STARTS_UNFOLDED]:
        yield from blocks
    if rest := starts[_STARTS_UNFOLDED:]:
        yield Fold(count(len(rest), "more engine start"), tuple(block for blocks in rest for block in blocks))
