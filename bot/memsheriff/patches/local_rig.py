"""Runs trials with a command on this machine, each in a scratch checkout."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from memsheriff.edges.git.repository import Repository
from memsheriff.edges.git.workbench import Workbench
from memsheriff.model.errors import BadInputError
from memsheriff.patches.experiment import AS_IT_IS, Trial
from memsheriff.patches.measurements import Run
from memsheriff.runners.local import local_runner
from memsheriff_probes.engines import BUILT_IN
from memsheriff_probes.engines.vllm.knobs import engine_knobs
from memsheriff_probes.facts import Failure, LogFacts
from memsheriff_probes.logs import Message
from memsheriff_probes.probes.cards import card_named

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalRig:
    repository: Repository
    command: Sequence[str]
    patterns: Sequence[Message]
    timeout: float
    keep_env: Sequence[str]
    most_runs: int
    metric: str | None
    tries_neighbours: bool

    def run(self, bench: Workbench, trial: Trial) -> Run:
        log.info("Measuring %s", trial.what)
        # What follows a `--` is the probed program's.
        end = self.command.index("--") if "--" in self.command else len(self.command)
        command = (*self.command[:end], *trial.probe_options, *self.command[end:])
        commit = bench.scratch_commit(trial.changes, "Measure a fix") if trial.changes else bench.commit
        with local_runner(
            self.repository,
            command,
            self.patterns,
            self.timeout,
            self.keep_env,
            oldest=bench.commit,
            commits_in=bench.scratch,
        ) as runner:
            done = runner.run(commit)
        probe = done.results[0] if len(done.results) == 1 else None
        run = Run.of_probe(probe, done.facts) if probe else Run(done.status, done.facts)
        if trial is AS_IT_IS and run.cannot_test:
            why = done.problem or (probe and probe.measurement.reason) or "the command exited with 125"
            raise BadInputError(f"cannot test {commit[:10]}: {why}")
        # A script around a probe may not hand the options on.
        return (
            run
            if not trial.knobs or (run.probe and trial.knobs.items() <= run.probe.knobs.items())
            else Run()
        )


def with_failing_settings(command: Sequence[str], red: LogFacts, failure: Failure | None) -> list[str]:
    """A built-in probe gets the log's card and engine arguments. The command's own come later, and win."""
    after = next((place for place, word in enumerate(command, 1) if word in BUILT_IN), None)
    if after is None:
        return list(command)
    card = card_named(red.hardware or "unnamed", red.card_memory)
    starts = (s for s in red.engines if not failure or (s.test, s.engine) == (failure.test, failure.engine))
    knobs = next((engine_knobs(start.requested, start.settings) for start in starts), {})
    settings = (f"--set={knob}={value}" for knob, value in knobs.items())
    return [*command[:after], *([f"--card={card.name}"] if card else []), *settings, *command[after:]]
