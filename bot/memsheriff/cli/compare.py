"""`memsheriff compare`."""

from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, Full, own_patterns, print_json, read_log_file
from memsheriff.errors import BadInputError


def compare(
    green_log: Annotated[str, typer.Argument(metavar="GREEN_LOG", help="The baseline's log.")],
    red_log: Annotated[str, typer.Argument(metavar="RED_LOG", help="The failing job's log.")],
    as_json: AsJson = False,
    full: Full = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, to paste into GitHub.")
    ] = False,
) -> None:
    """Show what moved between two logs, engine start by engine start."""
    from memsheriff.report.logs import compare_json, compare_report
    from memsheriff.report.markdown import to_markdown
    from memsheriff.report.terminal import print_document

    if green_log == red_log == "-":
        raise BadInputError("only one of the two logs can be standard input")
    patterns = own_patterns()
    green, red = (read_log_file(name, patterns) for name in (green_log, red_log))
    if as_json:
        print_json(compare_json(green, red))
    elif markdown:
        print(to_markdown(compare_report(green, red)))
    else:
        print_document(compare_report(green, red), unfold=full)
