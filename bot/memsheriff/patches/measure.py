"""Measures subsets of the culprit's hunks with a local command, in a scratch checkout."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

from memsheriff.edges.git.repository import Repository
from memsheriff.edges.git.workbench import workbench
from memsheriff.model.errors import BadInputError
from memsheriff.patches.hunks import hunks_of, reversal
from memsheriff.patches.measurements import Measured, Run, measure
from memsheriff.patches.subsets import Subset
from memsheriff.runners.local import LocalRunner
from memsheriff_probes.facts import Failure

log = logging.getLogger(__name__)


def measure_locally(
    repository: Repository,
    commit: str,
    culprit: str,
    failure: Failure | None,
    runner_in: Callable[[Repository], AbstractContextManager[LocalRunner]],
    metric: str | None,
    most: int,
) -> Measured | None:
    with workbench(repository, commit) as bench, runner_in(bench.scratch) as runner:
        hunks = hunks_of(bench, culprit, failure.frames if failure else ())
        if not hunks.reversible:
            return None

        def run(subset: Subset) -> Run:
            log.info("Measuring with %d of %d hunks undone", len(subset), len(hunks.reversible))
            done = runner.run(
                bench.scratch_commit(reversal(bench, hunks, subset), "Measure a partial revert")
            )
            if not subset and Run(done.status, done.facts).cannot_test:
                raise BadInputError(
                    f"cannot test {commit[:10]}: {done.problem or 'the command exited with 125'}"
                )
            return Run(done.status, done.facts)

        return measure(hunks, run, most, metric)
