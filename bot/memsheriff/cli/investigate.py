"""`memsheriff investigate`."""

from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, AsMarkdown, Full, configuration, print_json, show, show_progress


def investigate(
    build_url: Annotated[
        str, typer.Argument(metavar="BUILD_URL", help="https://buildkite.com/ORG/SLUG/builds/N")
    ],
    act: Annotated[
        bool,
        typer.Option(
            "--act", help="Make the reruns and pull requests that the project's mode allows, and wait."
        ),
    ] = False,
    as_json: AsJson = False,
    full: Full = False,
    markdown: AsMarkdown = False,
) -> None:
    """Investigate one build without a webhook. It writes nothing outside unless you pass --act."""
    from memsheriff.investigate.one_build import investigate_build
    from memsheriff.report.compose import report
    from memsheriff.report.summary import summarise

    show_progress()
    result = investigate_build(*configuration(required=False), build_url, act=act)
    if as_json:
        summaries = [summarise(case, result.build).model_dump(mode="json") for case in result.cases]
        print_json({"investigations": summaries, "note": result.note})
        return
    if result.note:
        print(result.note if result.cases else f"Nothing to investigate: {result.note}.")
    for index, case in enumerate(result.cases):
        if index:
            print(f"\n{'-' * 80}\n")
        show(report(case), full=full, markdown=markdown)
