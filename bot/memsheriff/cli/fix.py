"""`memsheriff fix`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from memsheriff.cli.common import (
    AsJson,
    Full,
    KeepEnv,
    Repo,
    Timeout,
    own_patterns,
    print_json,
    read_log_file,
    say_what_is_withheld,
    show,
    show_progress,
)
from memsheriff.model.errors import BadInputError
from memsheriff.model.fixes import Fixes
from memsheriff.text.inert import quoted
from memsheriff_probes.facts import Failure, LogFacts

_WORTH_A_BAR = 40  # files


def fix(
    log: Annotated[str, typer.Option(metavar="RED_LOG", help="The failing job's log; - is standard input.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="A probe or test to measure each fix with."),
    ] = None,
    repo: Repo = Path(),
    commit: Annotated[str, typer.Option(metavar="REF", help="The commit to patch.")] = "HEAD",
    baseline: Annotated[
        str | None, typer.Option(metavar="GREEN_LOG", help="A log of the same job, from before.")
    ] = None,
    culprit: Annotated[str | None, typer.Option(metavar="SHA", help="The commit that caused it.")] = None,
    test: Annotated[
        str | None, typer.Option(metavar="ID", help="The failing test, if the log names several or none.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="COMMAND's reading to follow; else the one that moved most.")
    ] = None,
    max_runs: Annotated[int, typer.Option(min=2, help="The most runs of COMMAND.")] = 25,
    neighbours: Annotated[bool, typer.Option(help="Also run a probe's neighbouring configurations.")] = True,
    timeout: Timeout = 4 * 3600,
    keep_env: KeepEnv = None,
    patch: Annotated[bool, typer.Option("--patch", help="Print only the best patch, for git apply.")] = False,
    full: Full = False,
    as_json: AsJson = False,
) -> None:
    """Propose the smallest fixes for a memory failure, best first, as a dry run.

    With a COMMAND that shows the failure, each fix is applied and run, and one that does not cure it is dropped. COMMAND runs in a scratch checkout, as for bisect.
    """  # noqa: E501
    from memsheriff.edges.git.repository import Repository
    from memsheriff.patches.fix import check_culprit, is_about_memory, propose_fixes
    from memsheriff.patches.local_rig import LocalRig, with_failing_settings
    from memsheriff.report.fixes import fixes_report

    if metric and not command:
        raise BadInputError("--metric needs a command that prints it; put one after --")
    if log == baseline == "-":
        raise BadInputError("only one of --log and --baseline can be standard input")
    repository, patterns = Repository.open(repo), own_patterns()
    sha, blamed = repository.resolve(commit), None if culprit is None else repository.resolve(culprit)
    check_culprit(repository, sha, blamed)
    red, green = read_log_file(log, patterns), None if baseline is None else read_log_file(baseline, patterns)
    failures = sorted(
        _failures_of(red, test), key=lambda f: (not f.cause.ran_out_of_memory, not is_about_memory(f))
    )
    failure, rig = next(iter(failures), None), None
    if command:
        show_progress()
        say_what_is_withheld(keep_env)
        command = with_failing_settings(command, red, failure)
        rig = LocalRig(repository, command, patterns, timeout, keep_env or (), max_runs, metric, neighbours)
    logged = failure and failure.test
    named = test if test and not (logged and test in logged) else None  # whichever says more
    fixes = propose_fixes(repository, sha, red, failure, green, blamed, rig, named, progress=_with_a_bar)
    if others := sorted(
        {f.test for f in failures[1:] if f.test and f.test != failures[0].test and f.cause.ran_out_of_memory}
    ):
        note = f"Also out of memory, and chosen with `--test`: {', '.join(map(quoted, others[:10]))}."
        fixes = replace(fixes, notes=(*fixes.notes, note))
    if as_json:
        print_json({"proposals": list(map(asdict, fixes.proposals)), "notes": fixes.notes})
    elif patch:
        typer.echo(_best_patch(fixes).encode(errors="surrogateescape"), nl=False)
    else:
        show(fixes_report(fixes), full=full)


def _with_a_bar(items: Sequence[str], what: str) -> Iterable[str]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if len(items) < _WORTH_A_BAR:
        return items
    if not console.is_terminal:
        typer.echo(f"{what}: {len(items)} files", err=True)
        return items
    return track(items, what, console=console, transient=True)


def _failures_of(red: LogFacts, test: str | None) -> list[Failure]:
    if not test:
        return list(red.failures)
    named = [f for f in red.failures if f.test and (f.test.endswith(test) or test.endswith(f.test))]
    named = named or [f for f in red.failures if f.test and test in f.test]
    unnamed = [f for f in red.failures if not f.test and ".py" in test]
    if red.failures and not (named or unnamed):
        raise BadInputError(
            f"no test like {test} fails in the log; name one that does, or give FILE.py::NAME "
            "if it names none"
        )
    return named + unnamed


def _best_patch(fixes: Fixes) -> str:
    if best := next((proposal.patch for proposal in fixes.proposals if proposal.patch), None):
        return best
    why = fixes.proposals[0].reason if fixes.proposals else " ".join(fixes.notes)
    raise BadInputError(f"there is no patch. {why}")
