"""`memsheriff bisect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from memsheriff.cli.common import (
    AsJson,
    KeepEnv,
    Repo,
    Timeout,
    own_patterns,
    print_json,
    say_what_is_withheld,
    show,
    show_progress,
)


def bisect(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="What to run on each commit.")
    ],
    good: Annotated[str, typer.Option(help="A commit on which the command is good.")],
    bad: Annotated[str, typer.Option(help="A later commit on which it is bad.")],
    repo: Repo = Path(),
    metric: Annotated[
        str | None, typer.Option(help="The reading to follow; else one that got worse.")
    ] = None,
    max_runs: Annotated[int, typer.Option(min=2, help="The most runs, both ends included.")] = 150,
    timeout: Timeout = 4 * 3600,
    keep_env: KeepEnv = None,
    as_json: AsJson = False,
) -> None:
    """Find the commit that changed a reading or broke a command.

    COMMAND runs in a scratch checkout. Exit status 0 is a pass and 125 is "cannot test". Any other is a failure, which is bad if it shows the failure that is followed: one that is new at the bad end, about memory if any is. Its output is read as a log.
    """  # noqa: E501
    from memsheriff.edges.git.repository import Repository
    from memsheriff.model.local_runs import LocalRun
    from memsheriff.report.commands import bisect_report
    from memsheriff.runners.local import local_runner
    from memsheriff.search import by_command
    from memsheriff.search.suspects import rank_suspects

    show_progress()
    repository = Repository.open(repo)
    first = repository.resolve(good)
    shas = by_command.commit_range(repository, first, repository.resolve(bad))
    first = by_command.good_end(repository, first, shas)
    say_what_is_withheld(keep_env)

    def rank(green: LocalRun, red: LocalRun) -> dict[str, float]:
        failure = next(iter(red.facts.failures), None)
        found = rank_suspects(repository, shas, failure=failure, job=None, red=red.facts, green=green.facts)
        return {suspect.sha: suspect.weight for suspect in found}

    with local_runner(repository, command, own_patterns(), timeout, keep_env or (), first) as runner:
        bisection = by_command.bisect(runner.run, first, shas, metric, max_runs, rank)
        bisection = by_command.unless_installed(bisection, runner.installed_copies(), shas)
    decision, symptom = bisection.decision, bisection.symptom
    if as_json:
        print_json(
            {
                "verdict": decision.verdict,
                "reason": decision.reason,
                "culprits": [asdict(culprit) for culprit in decision.culprits],
                "range": decision.range,
                "runs": len(bisection.observations),
                "metric": bisection.series.metric if bisection.series else None,
                "failure": symptom and {"test": symptom.test, "text": symptom.text},
                "wrong_end": decision.wrong_end,
            }
        )
    else:
        show(bisect_report(bisection, repository.commits([first, *shas])))
