"""`memsheriff compare`."""

from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, AsMarkdown, Full, own_patterns, print_json, read_log_file, show
from memsheriff.model.errors import BadInputError


def compare(
    green_log: Annotated[str, typer.Argument(metavar="GREEN_LOG", help="The baseline's log.")],
    red_log: Annotated[str, typer.Argument(metavar="RED_LOG", help="The failing job's log.")],
    as_json: AsJson = False,
    full: Full = False,
    markdown: AsMarkdown = False,
    fail_over: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE|PERCENT",
            help="Exit 1 if memory got worse by more than this, such as 512MiB or 5%.",
        ),
    ] = None,
) -> None:
    """Show what moved between two logs, engine start by engine start."""
    from memsheriff.report.gate import gate_json, gate_report
    from memsheriff.report.logs import compare_json, compare_report
    from memsheriff_probes import comparison
    from memsheriff_probes.gate import GateError, gate, parse_limit

    if green_log == red_log == "-":
        raise BadInputError("only one of the two logs can be standard input")
    try:
        limit = None if fail_over is None else parse_limit(fail_over)
        patterns = own_patterns()
        green, red = (read_log_file(name, patterns) for name in (green_log, red_log))
        judged = gate(comparison.compare(green, red), limit) if limit else None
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
    if judged and judged.exceeded:
        raise typer.Exit(1)
