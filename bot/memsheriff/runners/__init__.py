"""The ways to get one more result from CI. A new one is a file here, and a line below."""

from itertools import chain

from memsheriff.model.runs import Action
from memsheriff.runners.base import JobRunner, Place, Runner
from memsheriff.runners.one_step import OneStep
from memsheriff.runners.picker import Picker
from memsheriff.runners.probe_here import ProbeHere
from memsheriff.runners.probe_job import ProbeJob
from memsheriff.runners.rerun import Rerun

__all__ = ["BY_ACTION", "BY_NAME", "Place"]

# By their name in the setting `runners`. A pick goes before a retry, since it gives a run in another build.
BY_NAME: dict[str, tuple[JobRunner, ...]] = {"rerun": (Picker(), Rerun()), "build": (OneStep(),)}
_ALL: list[Runner] = [*chain(*BY_NAME.values()), ProbeJob(), ProbeHere()]
BY_ACTION: dict[Action, Runner] = {action: runner for runner in _ALL for action in runner.actions}
