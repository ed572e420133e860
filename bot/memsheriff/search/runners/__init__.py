"""The ways to get one more result from CI. A new one is a file here, and a line below."""

from memsheriff.investigation import Action
from memsheriff.search.runners.base import JobRunner, Place, Runner
from memsheriff.search.runners.one_step import OneStep
from memsheriff.search.runners.rerun import Rerun

__all__ = ["BY_ACTION", "BY_NAME", "Place"]

BY_NAME: dict[str, JobRunner] = {"rerun": Rerun(), "build": OneStep()}
BY_ACTION: dict[Action, Runner] = {action: runner for runner in BY_NAME.values() for action in runner.actions}
