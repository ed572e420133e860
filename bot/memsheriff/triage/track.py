"""Gathers one failure's record over the branch, reading no more logs than it must."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

from memsheriff.ci import Job
from memsheriff.commits import History
from memsheriff.ingest.builds import TRIGGERED, expand_trigger, list_back_to
from memsheriff.ingest.logs import log_of
from memsheriff.investigation import Log, Sighting
from memsheriff.triage.former import FormerSteps
from memsheriff.triage.judge import ABSENT, OTHER_HARDWARE, Subject, judge
from memsheriff.watch import Watch
from memsheriff_bisect import Outcome

# Each log costs one of Buildkite's 50 requests a minute, so every walk has an end.
_MOST_COMMITS_READ = 60
_MOST_WITHOUT_THE_TEST = 3
_RESULTS_BEFORE_BASELINE = 10
_STRIDE = 10  # commits between checks that the store reaches back far enough


@dataclass(frozen=True)
class Track:
    subject: Subject
    same_commit: tuple[Sighting, ...]
    earlier: tuple[Sighting, ...]  # newest first, down to the baseline's commit
    latest: Sighting | None  # the newest good or bad result on a later commit
    # Shortly before the baseline, newest first: the same failure on one commit between two that passed,
    isolated_failures: tuple[Sighting, ...]
    older_passes: tuple[Job, ...] = ()  # and jobs that passed, whose logs have not been read
    step_existed: bool = False  # an earlier build has the step, though perhaps only blocked

    @property
    def baseline(self) -> Sighting | None:
        return next((s for s in self.earlier if s.outcome is Outcome.GOOD), None)

    @property
    def earlier_reds(self) -> list[Sighting]:
        """Failures since the baseline, oldest first."""
        good = self.baseline.job.commit if self.baseline else None
        return [s for s in reversed(self.earlier) if s.outcome is Outcome.BAD and s.job.commit != good]


class Tracker:
    def __init__(self, watch: Watch, history: History, subject: Subject) -> None:
        self._watch, self._history, self.subject = watch, history, subject
        self._former = FormerSteps(watch, subject)
        self.reload()

    def reload(self) -> None:
        self._builds = self._watch.builds.builds_by_commit()
        self._jobs: dict[str, list[Job]] = defaultdict(list)
        triggers = [step.partition(TRIGGERED)[0] for step in self.subject.steps]
        for job in self._watch.builds.jobs_of_steps({*self.subject.steps, *triggers}):
            self._jobs[job.commit].append(job)

    def log(self, job: Job) -> Log:
        return log_of(self._watch, job)

    def jobs_at(self, commit: str) -> list[Job]:
        jobs = self._jobs[commit]
        for trigger in [job for job in jobs if job.kind == "trigger" and job.finished_at and job.elsewhere]:
            jobs.remove(trigger)
            if not any(job.elsewhere == trigger.elsewhere for job in jobs):
                jobs += expand_trigger(self._watch, trigger)
        return [
            job
            for job in jobs
            if job.step in self.subject.steps and job.kind == "script" and job.setup == self.subject.job.setup
        ]

    def sightings_at(self, commit: str) -> list[Sighting]:
        """Shards that did not hold the test are left out, unless none held it."""
        jobs, found = self.jobs_at(commit), []
        for build in dict.fromkeys(job.build for job in jobs):
            siblings = [job for job in jobs if job.build == build]
            found += self._sightings_in(siblings)
        return found

    def track(self) -> Track:
        position = self._history.position[self.subject.job.commit]
        earlier = tuple(self._walk_back(position))
        existed = any(self._jobs.get(commit) for commit in self._history.shas[:position])
        older = self._older_results(earlier)
        return replace(
            self.glance(),
            earlier=earlier,
            isolated_failures=tuple(self._isolated_failures(older)),
            older_passes=tuple(
                job
                for jobs in older[1:]
                for job in jobs
                if job.passed and job.shard == self.subject.job.shard
            ),
            step_existed=existed,
        )

    def glance(self) -> Track:
        """Only what can change once the baseline is known: retries, and later commits."""
        job = self.subject.job
        later = reversed(self._history.shas[self._history.position[job.commit] + 1 :])
        results = islice(filter(None, map(self.sightings_at, later)), _MOST_WITHOUT_THE_TEST)
        latest = next(
            (s for found in results for s in reversed(found) if s.outcome is not Outcome.CANNOT_TEST), None
        )
        same = tuple(s for s in self.sightings_at(job.commit) if s.job.id != job.id)
        return Track(self.subject, same, (), latest, ())

    def _judge(self, job: Job, siblings: Sequence[Job]) -> Sighting:
        return judge(self.subject, job, self.log(job), siblings)

    def _sightings_in(self, siblings: list[Job]) -> list[Sighting]:
        # A test tends to stay in its shard, and once it is found the other shards need no reading.
        shards = sorted(
            {job.shard or 0 for job in siblings}, key=lambda shard: shard != (self.subject.job.shard or 0)
        )
        undecided: list[Sighting] = []
        for shard in shards:
            ran = [job for job in siblings if job.ran and (job.shard or 0) == shard]
            found = [self._judge(job, siblings) for job in ran]
            if any(sighting.outcome is not Outcome.CANNOT_TEST for sighting in found):
                return [sighting for sighting in found if sighting.note != ABSENT]
            undecided += found
        if any(job.is_under_way for job in siblings):
            return []
        return [s for s in undecided if s.note != ABSENT] or undecided[:1]

    def _walk_back(self, red: int) -> Iterator[Sighting]:
        read = without_the_test = 0
        for position in range(red - 1, max(-1, red - 1 - self._watch.project.lookback_commits), -1):
            commit = self._history.shas[position]
            at_stride = (red - 1 - position) % _STRIDE == 0
            if at_stride and list_back_to(self._watch, self._history, max(0, position - _STRIDE)):
                self.reload()
            found = self.sightings_at(commit)
            is_absent = bool(found) and all(sighting.note == ABSENT for sighting in found)
            if (
                commit in self._builds
                and (is_absent or not self._jobs[commit])
                and self._follow(commit, is_absent)
            ):
                found = self.sightings_at(commit)
            if not found:
                continue
            yield from found
            read += 1
            without_the_test += all(sighting.note in (ABSENT, OTHER_HARDWARE) for sighting in found)
            enough = read == _MOST_COMMITS_READ or without_the_test == _MOST_WITHOUT_THE_TEST
            if enough or any(sighting.outcome is Outcome.GOOD for sighting in found):
                return

    def _older_results(self, earlier: Iterable[Sighting]) -> list[list[Job]]:
        """The jobs that ran, commit by commit, from the baseline's backwards."""
        baseline = next((s for s in earlier if s.outcome is Outcome.GOOD), None)
        if not baseline:
            return []
        commits = reversed(self._history.shas[: self._history.position[baseline.job.commit] + 1])
        results = (jobs for commit in commits if (jobs := [job for job in self.jobs_at(commit) if job.ran]))
        return list(islice(results, _RESULTS_BEFORE_BASELINE))

    def _isolated_failures(self, older: list[list[Job]]) -> Iterator[Sighting]:
        """Failures on successive commits were a regression, and its fix."""
        verdicts: list[Sighting | None] = []  # none for a commit that passed
        for jobs in older:
            found = [judge(self.subject, job, self.log(job), jobs) for job in jobs if not job.passed]
            bad = next((s for s in found if s.outcome is Outcome.BAD), None)
            passed = any(s.outcome is Outcome.GOOD for s in found) or any(
                job.passed and (not bad or job.shard == bad.job.shard) for job in jobs
            )
            if bad and passed:
                yield bad  # on one commit
            elif bad or passed:
                verdicts.append(bad)
        streaks = [list(streak) for _, streak in groupby(verdicts, key=bool)]
        # The oldest streak may reach further back than was looked.
        yield from (streak[0] for streak in streaks[:-1] if streak[0] and len(streak) == 1)

    def _follow(self, commit: str, is_absent: bool) -> bool:
        """Looks for the step that ran the failing test before ours did."""
        position = self._history.position[commit]
        is_new = not is_absent and not any(self._jobs.get(sha) for sha in self._history.shas[:position])
        step = self._former.find(self._builds[commit], self.subject.steps, is_absent=is_absent, is_new=is_new)
        if step:
            self.subject = replace(self.subject, steps=(*self.subject.steps, step))
            self.reload()
        return step is not None
