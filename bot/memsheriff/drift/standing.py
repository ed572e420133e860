"""What a step's newest runs say about series to which they gave no point.

A test that runs out of memory early prints no reading, and nor does one that was removed. Either way its
last headroom is no longer true.
"""

from collections.abc import Collection
from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.model.commits import History
from memsheriff.store.series_standing import SeriesStanding

_UNSEEN = timedelta(days=14)  # a weekly step may miss one turn


def update_standing(context: ProjectContext, history: History, steps: Collection[tuple[str, str]]) -> None:
    """`steps` are pairs of a step and a setup, whose jobs have just been read."""
    store = SeriesStanding(context.database, context.pipeline)
    if not (newest := store.newest_build_time()):
        return
    since = newest - _UNSEEN
    for step, setup in steps:
        passes = [history.position.get(commit, -1) for commit in store.whole_passes(step, setup, since)]
        store.drop_out_before(step, setup, max(passes, default=-1))
        for test, commits in store.shortages(step, setup, since).items():
            store.ran_out_at(step, setup, test, max(history.position.get(sha, -1) for sha in commits))
    store.drop_out_unseen(since)
