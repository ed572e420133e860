"""Gathers one failure's record over the branch, reading no more logs than it must."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby, islice

from memsheriff.context import ProjectContext
from memsheriff.edges.git.pipeline_files import declared_steps
from memsheriff.ingest.builds import TRIGGERED, expand_trigger, list_back_to, need_jobs
from memsheriff.ingest.logs import log_of
from memsheriff.model.ci import Build, DeclaredStep, Job
from memsheriff.model.commits import History
from memsheriff.model.observations import JobObservation, Log, Note
from memsheriff.model.subject import Subject, judge
from memsheriff.triage.former import FormerSteps
from memsheriff_bisect import Outcome

# Each log costs one of Buildkite's 50 requests a minute, so every walk has an end.
_MOST_COMMITS_READ = 60
_MOST_WITHOUT_THE_TEST = 3
_MOST_WITHOUT_THE_STEP = 100  # commits in a row: two of vLLM's nightlies, in which it may have another name
_RESULTS_BEFORE_BASELINE = 10
_NEAR = 20  # commits before the baseline whose jobs are worth a request each. Beyond, only nightlies' are
_FEW_FAILURES = 3
_STRIDE = 10  # commits between checks that the store reaches back far enough


@dataclass(frozen=True)
class Track:
    subject: Subject
    same_commit: tuple[JobObservation, ...]
    earlier: tuple[JobObservation, ...]  # newest first, down to the baseline's commit
    latest: JobObservation | None  # the newest good or bad result on a later commit
    # Shortly before the baseline, newest first: the same failure on one commit between two that passed,
    isolated_failures: tuple[JobObservation, ...]
    older_passes: tuple[Job, ...] = ()  # and jobs that passed, whose logs have not been read
    step_existed: bool = False  # an earlier build has the step, though perhaps only blocked
    looked_back: int | None = None  # commits, if that limit is why the walk back ended

    @property
    def baseline(self) -> JobObservation | None:
        return next((s for s in self.earlier if s.outcome is Outcome.GOOD), None)

    @property
    def earlier_reds(self) -> list[JobObservation]:
        """Failures since the baseline, oldest first."""
        good = self.baseline.job.commit if self.baseline else None
        return [s for s in reversed(self.earlier) if s.outcome is Outcome.BAD and s.job.commit != good]


class Tracker:
    def __init__(self, context: ProjectContext, history: History, subject: Subject) -> None:
        self._context, self._history, self.subject = context, history, subject
        self._former = FormerSteps(context, subject)
        # The failures that wait behind this one will want the same builds.
        is_one_of_many = len(context.builds.awaiting_triage()) > _FEW_FAILURES
        self._needs_all_jobs = is_one_of_many and not subject.failure.cause.ran_out_of_memory
        self.reload()

    def reload(self) -> None:
        self._builds = self._context.builds.builds_by_commit()
        self._whole = self._context.builds.with_all_jobs()
        self._current: set[str] = set()  # commits whose jobs have been brought up to date
        self._jobs: dict[str, list[Job]] = defaultdict(list)
        for job in self._context.builds.jobs_of_steps(self._steps):
            self._jobs[job.commit].append(job)

    def log(self, job: Job) -> Log:
        return log_of(self._context, job)

    def builds_at(self, commit: str) -> list[Build]:
        return self._builds.get(commit, [])

    def has_all_jobs(self, build: Build) -> bool:
        return build.number in self._whole

    def fetch_all_jobs(self, commit: str) -> None:
        for build in self.builds_at(commit):
            if not self.has_all_jobs(build):
                need_jobs(self._context, build)
                self._whole.add(build.number)
        self._jobs[commit] = self._context.builds.jobs_of_steps(self._steps, commit)

    def declared_at(self, commit: str) -> Mapping[str, DeclaredStep] | None:
        """None if the repository's files do not define the failing step, and so say nothing of it."""
        job, repository = self.subject.job, self._context.mirror.repository
        is_defined_there = job.key in declared_steps(repository, job.commit)
        return declared_steps(repository, commit) if is_defined_there else None

    def known_at(self, commit: str) -> list[Job]:
        """A job of each of the failure's steps that this commit's pipeline has, if only left out."""
        declared, place = self.declared_at(commit), self._history.position[commit]
        return [
            job
            for job, first, last in self._lifetimes
            if (first <= place <= last if declared is None else job.key in declared)
        ]

    def history_before(self, commit: str) -> Iterator[str]:
        """Earlier commits, newest first, without those whose jobs are not worth fetching."""
        end = self._history.position[commit]
        earlier = self._history.shas[max(0, end - self._context.project.lookback_commits) : end]
        for distance, sha in enumerate(reversed(earlier)):
            is_worth_it = any(b.is_scheduled or self.has_all_jobs(b) for b in self.builds_at(sha))
            if distance < _NEAR or is_worth_it:
                yield sha

    def jobs_at(self, commit: str) -> list[Job]:
        self._bring_up_to_date(commit)
        jobs = self._jobs[commit]
        for trigger in [job for job in jobs if job.kind == "trigger" and job.finished_at and job.elsewhere]:
            jobs.remove(trigger)
            if not any(job.elsewhere == trigger.elsewhere for job in jobs):
                jobs += expand_trigger(self._context, trigger)
        return [
            job
            for job in jobs
            if job.step in self.subject.steps and job.kind == "script" and job.setup == self.subject.job.setup
        ]

    def observations_at(self, commit: str) -> list[JobObservation]:
        """Shards that did not hold the test are left out, unless none held it."""
        jobs, found = self.jobs_at(commit), []
        for build in dict.fromkeys(job.build for job in jobs):
            siblings = [job for job in jobs if job.build == build]
            found += self._observations_in(siblings)
        return found

    def track(self) -> Track:
        position = self._history.position[self.subject.job.commit]
        earlier, is_cut_short = self._walk_back(position)
        existed = any(self._jobs.get(commit) for commit in self._history.shas[:position])
        existed |= position > 0 and self._is_left_out(self._history.shas[position - 1])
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
            looked_back=self._context.project.lookback_commits if is_cut_short else None,
        )

    def glance(self) -> Track:
        """Only what can change once the baseline is known: retries, and later commits."""
        job = self.subject.job
        later = reversed(self._history.shas[self._history.position[job.commit] + 1 :])
        results = islice(filter(None, map(self.observations_at, later)), _MOST_WITHOUT_THE_TEST)
        latest = next(
            (s for found in results for s in reversed(found) if s.outcome is not Outcome.CANNOT_TEST), None
        )
        same = tuple(s for s in self.observations_at(job.commit) if s.job.id != job.id)
        return Track(self.subject, same, (), latest, ())

    @property
    def _steps(self) -> set[str]:
        return {*self.subject.steps, *(step.partition(TRIGGERED)[0] for step in self.subject.steps)}

    @cached_property
    def _lifetimes(self) -> list[tuple[Job, int, int]]:
        """A job of each step, with the positions of the first and the last commit whose build has it."""
        position, found = self._history.position, []
        for step in self.subject.steps:
            jobs = [j for own in self._jobs.values() for j in own if j.step == step and j.commit in position]
            if places := [position[job.commit] for job in jobs]:
                found.append((jobs[-1], min(places), max(places)))
        return found

    def _bring_up_to_date(self, commit: str) -> None:
        if commit in self._current:
            return
        job, is_stale = self.subject.job, False
        key = None if self._needs_all_jobs or len(self._steps) > 1 else job.key
        for build in self.builds_at(commit):
            if self._is_changing(build):
                is_stale |= need_jobs(self._context, build, key, afresh=True)
            elif not self.has_all_jobs(build):
                need_jobs(self._context, build, key)
                is_stale = True  # also if another task has just fetched them
        if is_stale:
            self._jobs[commit] = self._context.builds.jobs_of_steps(self._steps, commit)
        self._current.add(commit)

    def _is_changing(self, build: Build) -> bool:
        """Jobs end and are retried while their build's state stays. Our own runs are followed anyway."""
        jobs = [job for job in self._jobs[build.commit] if job.build == build.number]
        attempts = {(job.step, job.shard) for job in jobs}
        settled = {(j.step, j.shard) for j in jobs if not j.retried and (j.is_over or j.state == "blocked")}
        if build.is_over or attempts == settled:
            return False
        runs = self._context.runs.in_build(build.number)
        return not any(run.is_open and run.owns(job) for run in runs for job in jobs)

    def _is_left_out(self, commit: str) -> bool:
        return self.subject.job.key in (self.declared_at(commit) or ())

    def _judge(self, job: Job, siblings: Sequence[Job]) -> JobObservation:
        return judge(self.subject, job, self.log(job), siblings)

    def _observations_in(self, siblings: list[Job]) -> list[JobObservation]:
        # A test tends to stay in its shard, and once it is found the other shards need no reading.
        shards = sorted(
            {job.shard or 0 for job in siblings}, key=lambda shard: shard != (self.subject.job.shard or 0)
        )
        undecided: list[JobObservation] = []
        for shard in shards:
            ran = [job for job in siblings if job.ran and (job.shard or 0) == shard]
            found = [self._judge(job, siblings) for job in ran]
            if any(observation.outcome is not Outcome.CANNOT_TEST for observation in found):
                return [observation for observation in found if observation.note is not Note.ABSENT]
            undecided += found
        if any(job.is_under_way for job in siblings):
            return []
        return [s for s in undecided if s.note is not Note.ABSENT] or undecided[:1]

    def _walk_back(self, red: int) -> tuple[tuple[JobObservation, ...], bool]:
        """And whether it was `lookback_commits` that ended the walk."""
        seen: list[JobObservation] = []
        read = without_the_test = without_the_step = 0
        oldest = max(0, red - self._context.project.lookback_commits)
        for position in range(red - 1, oldest - 1, -1):
            commit = self._history.shas[position]
            at_stride = (red - 1 - position) % _STRIDE == 0
            if at_stride and list_back_to(self._context, self._history, max(0, position - _STRIDE)):
                self.reload()
            found = self._observations_under_any_name(commit)
            seen += found
            read += bool(found)
            without_the_test += bool(found) and all(
                s.note in (Note.ABSENT, Note.OTHER_HARDWARE) for s in found
            )
            without_the_step = 0 if self._may_have_the_step(commit) else without_the_step + 1
            if (
                read == _MOST_COMMITS_READ
                or without_the_test == _MOST_WITHOUT_THE_TEST
                or without_the_step == _MOST_WITHOUT_THE_STEP
                or any(observation.outcome is Outcome.GOOD for observation in found)
            ):
                return tuple(seen), False
        return tuple(seen), oldest > 0

    def _observations_under_any_name(self, commit: str) -> list[JobObservation]:
        found = self.observations_at(commit)
        is_absent = bool(found) and all(observation.note is Note.ABSENT for observation in found)
        is_missing = not self._jobs[commit] and not self._is_left_out(commit)
        if commit in self._builds and (is_absent or is_missing) and self._follow(commit, is_absent):
            return self.observations_at(commit)
        return found

    def _may_have_the_step(self, commit: str) -> bool:
        if self._jobs[commit] or commit not in self._builds:
            return True
        if (declared := self.declared_at(commit)) is not None:
            return any(step.partition(" ")[0] in declared for step in self.subject.steps)
        numbers = [build.number for build in self._builds[commit]]
        return any(job.picker_round for job in self._context.builds.jobs_with_keys(numbers, ()))

    def _older_results(self, earlier: Iterable[JobObservation]) -> list[list[Job]]:
        """The jobs that ran, commit by commit, from the baseline's backwards."""
        baseline = next((s for s in earlier if s.outcome is Outcome.GOOD), None)
        if not baseline:
            return []
        commits = chain([baseline.job.commit], self.history_before(baseline.job.commit))
        results = (jobs for commit in commits if (jobs := [job for job in self.jobs_at(commit) if job.ran]))
        return list(islice(results, _RESULTS_BEFORE_BASELINE))

    def _isolated_failures(self, older: list[list[Job]]) -> Iterator[JobObservation]:
        """Failures on successive commits were a regression, and its fix."""
        verdicts: list[JobObservation | None] = []  # none for a commit that passed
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
        self._needs_all_jobs |= not is_absent  # the next commit most likely lacks it too
        self.fetch_all_jobs(commit)
        is_new = not is_absent and not any(self._jobs.get(sha) for sha in self._history.shas[:position])
        step = self._former.find(
            commit, self._builds[commit], self.subject.steps, is_absent=is_absent, is_new=is_new
        )
        if step:
            self.subject = replace(self.subject, steps=(*self.subject.steps, step))
            self.reload()
        return step is not None
