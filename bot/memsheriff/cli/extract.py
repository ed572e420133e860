"""`memsheriff extract`."""

import json
import sys
from dataclasses import asdict
from operator import attrgetter
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, Full, own_patterns, read_log_file, show
from memsheriff_probes.facts import LogFacts

_BATCH = 500
_KEYS = ("metric", "value", "line", "test", "model", "rank", "engine")
_values = attrgetter(*_KEYS)


def extract(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A job's log, or - for standard input.")],
    as_json: AsJson = False,
    full: Full = False,
) -> None:
    """Show a log's failures, with their real errors, and each engine's memory readings."""
    facts = read_log_file(log, own_patterns())
    if as_json:
        _print_json(facts)
        return
    from memsheriff.report.logs import extract_report

    show(extract_report(facts), full=full)


def _print_json(facts: LogFacts) -> None:
    """The readings go out in batches, so that a long log's are never all held twice."""
    failures = [asdict(failure) for failure in facts.failures]
    head = {
        "cause": facts.cause,
        "hardware": facts.hardware,
        "card_memory": facts.card_memory,
        "card_count": facts.card_count,
        "truncated": facts.truncated,
        "failures": failures,
    }
    sys.stdout.write(json.dumps(head).removesuffix("}") + ', "readings": [')
    for first in range(0, len(facts.readings), _BATCH):
        readings = facts.readings[first : first + _BATCH]
        batch = [dict(zip(_KEYS, _values(reading), strict=True)) for reading in readings]
        sys.stdout.write((", " if first else "") + json.dumps(batch)[1:-1])
    print("]}")
