"""`memsheriff extract`."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, Full, own_patterns, read_log_file
from memsheriff_probes.facts import LogFacts

_BATCH = 500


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
    from memsheriff.text.terminal import print_document

    print_document(extract_report(facts), unfold=full)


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
        batch = [
            {
                "metric": metric,
                "value": value,
                "line": line,
                "test": test,
                "model": model,
                "rank": rank,
                "engine": engine,
            }
            for metric, value, line, test, model, rank, engine, _, _ in facts.readings[first : first + _BATCH]
        ]
        sys.stdout.write((", " if first else "") + json.dumps(batch)[1:-1])
    print("]}")
