"""`memsheriff compare`."""

from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, AsMarkdown, Full, own_patterns, print_json, read_log_file, show
from memsheriff.cli.gate_options import FailOver, Removed, Renamed, WorseWhen, gate_rules
from memsheriff.model.errors import BadInputError


def compare(
    green_log: Annotated[str, typer.Argument(metavar="GREEN_LOG", help="The baseline's log.")],
    red_log: Annotated[str, typer.Argument(metavar="RED_LOG", help="The failing job's log.")],
    as_json: AsJson = False,
    full: Full = False,
    markdown: AsMarkdown = False,
    fail_over: FailOver = None,
    worse: WorseWhen = None,
    renamed: Renamed = None,
    removed: Removed = None,
) -> None:
    """Show what moved between two logs, engine start by engine start."""
    from memsheriff.report.gate import gate_json, gate_report
    from memsheriff.report.logs import compare_json, compare_report
    from memsheriff_probes.gate import gate
    from memsheriff_probes.limit import GateError

    if green_log == red_log == "-":
        raise BadInputError("only one of the two logs can be standard input")
    rules, patterns = gate_rules(fail_over, worse, renamed, removed), own_patterns()
    green, red = (read_log_file(name, patterns) for name in (green_log, red_log))
    try:
        judged = gate(green, red, rules) if rules else None
    except GateError as error:
        raise BadInputError(f"--fail-over: {error}") from error
    if as_json:
        print_json(compare_json(green, red) | ({"gate": gate_json(judged)} if judged else {}))
    else:
        show(
            (*compare_report(green, red), *(gate_report(judged) if judged else ())),
            full=full,
            markdown=markdown,
        )
    if judged and not judged.passed:
        raise typer.Exit(1)
