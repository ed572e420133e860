"""`memsheriff demo`, the only command that may import the sandbox."""

import sys
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, Full, print_json, show, show_progress
from memsheriff.cli.serve import wait_until_stopped


def demo(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 8000, or any free port.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Exit when the pull request is open.")] = False,
    scenario: Annotated[
        str, typer.Option(metavar="NUMBER", help="54352, 37584, or with torch 25290, 14467 or 17438.")
    ] = "54352",
    seed: Annotated[int | None, typer.Option(help="Plant the culprit at a random position.")] = None,
    as_json: AsJson = False,
    full: Full = False,
) -> None:
    """Run the whole loop on a sandbox, then keep serving its pages. It needs no token and no GPU."""
    from memsheriff.edges.http_server import listen
    from memsheriff.model.errors import BadInputError
    from memsheriff.report.compose import report
    from memsheriff.sandbox.demo import run_demo

    show_progress()
    try:
        listener = listen("127.0.0.1", (0 if once else 8000) if port is None else port)
    except BadInputError:
        if port is not None:
            raise
        listener = listen("127.0.0.1", 0)
    with listener, run_demo(listener, scenario, seed, with_past=not once) as result:
        if as_json:
            pulls = [{"title": p.title, "body": p.body, "draft": p.draft} for p in result.pull_requests]
            print_json({"pull_requests": pulls, "planted": result.planted})
        else:
            if result.digest:
                print("\nThe nightly's digest, which would go to chat or mail:")
                show(result.digest)
            for pull in result.pull_requests:
                print(f"\nDraft pull request #{pull.number}: {pull.title}\n")
            show(report(result.case, as_pull_request=bool(result.pull_requests)), full=full)
        sys.stdout.flush()
        if not as_json:
            print("\nIt counts 0 GPU minutes, since a simulated job ends in a moment.", file=sys.stderr)
        if not once:
            print(f"\nThe report is at {result.url} until you press Ctrl-C.", file=sys.stderr)
            print(f"To try its buttons, sign in with the token {result.token}", file=sys.stderr)
            wait_until_stopped()
