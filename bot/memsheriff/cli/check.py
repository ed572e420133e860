"""`memsheriff check`."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memsheriff.cli.common import (
    AsJson,
    AsMarkdown,
    Full,
    KeepEnv,
    Repo,
    Timeout,
    own_patterns,
    print_json,
    say_what_is_withheld,
    show,
    show_progress,
)
from memsheriff.cli.gate_options import FailOver, Removed, Renamed, WorseWhen, gate_rules
from memsheriff.model.errors import BadInputError

if TYPE_CHECKING:
    from memsheriff.model.local_runs import LocalRun

log = logging.getLogger(__name__)


def check(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What to run on both.")],
    base: Annotated[str, typer.Option(help="The commit to compare with, such as main.")],
    head: Annotated[str, typer.Option(help="The commit to judge.")] = "HEAD",
    repo: Repo = Path(),
    card: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Run COMMAND under `memsheriff probe` on this simulated card."),
    ] = None,
    fail_over: FailOver = None,
    worse: WorseWhen = None,
    renamed: Renamed = None,
    removed: Removed = None,
    cache: Annotated[bool, typer.Option(help="Use the base's result from an earlier check.")] = True,
    timeout: Timeout = 4 * 3600,
    keep_env: KeepEnv = None,
    as_json: AsJson = False,
    markdown: AsMarkdown = False,
    full: Full = False,
) -> None:
    """Run a command on two commits, and show the memory and the lines that grew.

    COMMAND runs in a scratch checkout, and its output is read as a log.
    """
    from memsheriff.edges.git.repository import Repository
    from memsheriff.model.check import judged, shows_a_gain
    from memsheriff.report.check import check_json, check_report
    from memsheriff.runners.kept_runs import kept_run, run_and_keep
    from memsheriff.runners.local import local_runner

    show_progress()
    rules = gate_rules(fail_over, worse, renamed, removed)
    repository = Repository.open(repo)
    commits = [repository.commits([repository.resolve(name)])[0] for name in (base, head)]
    base_sha, head_sha = (commit.sha for commit in commits)
    if base_sha == head_sha:
        raise BadInputError(f"{base} and {head} are the same commit; only what is committed is checked")
    say_what_is_withheld(keep_env)
    program = _under_the_probe(command, card) if card else command
    with local_runner(repository, program, own_patterns(), timeout, keep_env or (), base_sha) as runner:
        kept = kept_run(runner, base_sha) if cache else None
        before = kept or _announced("base", partial(run_and_keep, runner), base_sha)
        after = _announced("head", runner.run, head_sha)
        if kept and shows_a_gain(kept, after):
            kept, before = None, _announced("base", partial(run_and_keep, runner), base_sha)
        result = judged(before, after, rules, runner.installed_copies())
    if as_json:
        print_json(check_json(result, base_is_cached=bool(kept)))
    else:
        is_behind = not repository.is_ancestor(base_sha, head_sha)
        show(
            check_report(result, *commits, is_behind=is_behind, base_is_cached=bool(kept)),
            full=full,
            markdown=markdown,
        )
    if not result.passed:
        raise typer.Exit(1)


def _announced(side: str, run: Callable[[str], "LocalRun"], commit: str) -> "LocalRun":
    log.info("Running the %s, %.10s", side, commit)
    return run(commit)


def _under_the_probe(command: list[str], card: str) -> list[str]:
    # -P, since a folder of the checkout could otherwise stand in for a module that we import.
    probe = [sys.executable, "-P", "-m", "memsheriff", "probe", "--mode", "simulated", "--card", card]
    return [*probe, "--", *command]
