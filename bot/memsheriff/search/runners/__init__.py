"""The ways to get one more result from CI. A new one is a file here, and a line below."""

from itertools import chain

from memsheriff.investigation import Action
from memsheriff.search.runners.base import JobRunner, Place, Runner
from memsheriff.search.runners.one_step import OneStep
from memsheriff.search.runners.picker import Picker
from memsheriff.search.runners.probe_here import ProbeHere
from memsheriff.search.runners.probe_job import ProbeJob
from memsheriff.search.runners.rerun import Rerun

__all__ = ["BY_ACTION", "BY_NAME", "Place"]

# By their name in the setting `runners`. A pick goes before a retry, since it gives a run in another build.
BY_NAME: dict[str, tuple[JobRunner, ...]] = {"rerun": (Picker(), Rerun()), "build": (OneStep(),)}
_ALL: list[Runner] = [*chain(*BY_NAME.values()), ProbeJob(), ProbeHere()]
BY_ACTION: dict[Action, Runner] = {action: runner for runner in _ALL for action in runner.actions}
