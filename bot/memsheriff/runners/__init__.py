"""The ways to get one more result from CI. A new one is a file here, and a line in a list below."""

from memsheriff.runners.base import JobRunner, Runner
from memsheriff.runners.one_step import OneStep
from memsheriff.runners.picker import Picker
from memsheriff.runners.probe_here import ProbeHere
from memsheriff.runners.probe_job import ProbeJob
from memsheriff.runners.rerun import Rerun

# Cheapest first. A pick goes before a retry, since it gives a run in another build.
JOB_RUNNERS: list[JobRunner] = [
    Picker(),
    Rerun(),
    OneStep(),
]
PROBE_RUNNERS: list[Runner] = [
    ProbeJob(),
    ProbeHere(),
]
BY_ACTION = {action: runner for runner in (*JOB_RUNNERS, *PROBE_RUNNERS) for action in runner.actions}
