"""`memsheriff extract`."""

from dataclasses import asdict
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, Full, own_patterns, print_json, read_log_file


def extract(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A job's log, or - for standard input.")],
    as_json: AsJson = False,
    full: Full = False,
) -> None:
    """Show a log's failures, with their real errors, and each engine's memory readings."""
    facts = read_log_file(log, own_patterns())
    if as_json:
        keys = ("metric", "value", "line", "test", "model", "rank", "engine")
        print_json(
            {
                "cause": facts.cause,
                "hardware": facts.hardware,
                "truncated": facts.truncated,
                "failures": [asdict(failure) for failure in facts.failures],
                "readings": [dict(zip(keys, reading, strict=False)) for reading in facts.readings],
            }
        )
        return
    from memsheriff.report.logs import extract_report
    from memsheriff.report.terminal import print_document

    print_document(extract_report(facts), unfold=full)
