"""Runs many small investigations at once through real processes while things break, and audits the result.

The seed fixes the regressions and the sequence of faults. Which request meets which fault depends on timing.
"""

import hashlib
import json
import logging
import os
import random
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from fleet import new_postgresql_database
from memsheriff.model.errors import StoreError
from memsheriff.sandbox.faults import Fault
from memsheriff.sandbox.world import PIPELINE, REPOSITORY, new_world
from memsheriff.store.database import Database
from memsheriff.store.investigations import Investigations
from memsheriff.store.tables import events
from memsheriff.store.task_failures import TaskFailures
from planting import JOB_MINUTES, MAX_RUNS, plant_regressions

LEASE, RUNS_AT_ONCE = 3, 6
BUG = re.compile(r" ERROR .*It will be tried again")
WRITES = {
    "unblock": r"PUT .*/unblock",
    "retry": r"PUT .*/retry",
    "build": r"POST .*/builds$",
    "annotation": r"POST .*/annotations",
    "push": r"POST .*/git-receive-pack",
    "pull request": r"POST .*/pulls$",
    "comment": r"POST .*/comments$",
    "comment's edit": r"PATCH .*/comments/\d+$",
    "closing": r"PATCH .*/pulls/\d+$",
}


@dataclass
class Outcome:
    counts: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    violations: list = field(default_factory=list)


class Round:
    def __init__(self, launcher, world, seed, count, on_postgresql, kills):
        self._launcher, self._world, self._count = launcher, world, count
        self._rng, self._dice, self._post = (random.Random(f"{seed} {use}") for use in range(3))
        self._url = new_postgresql_database() if on_postgresql else f"sqlite:///{Path.cwd()}/chaos.db"
        self._commands = ["serve", "worker", "worker"] if on_postgresql else ["serve"]
        self._processes, self._ended = {}, []
        self._undelivered, self._acknowledged = [], set()
        self._validates = seed % 4 == 0  # which doubles the cost of each draft
        # In one round of four, the day's minutes are too few for all.
        self._minutes = JOB_MINUTES * count * (1.9 if seed % 4 == 2 else 10)
        self._drafts, self._most_at_once = max(1, count * 3 // 4), 0
        writes = [kind for kind in WRITES if kind != "build" or self._validates]
        self._unpunished, self._is_calm = set(self._rng.sample(writes, kills or len(writes))), False
        self._on_postgresql, self._ends, self._mended = on_postgresql, {}, []
        self.outcome = Outcome()

    def run(self, patience):
        world = self._world
        self._culprits, tips = plant_regressions(world, self._rng, self._count)
        self._steps = {self._culprits[own.key][:12]: own for _, own in tips}
        self._planted = {
            job["id"] for build in world.pipeline.builds for job in build["jobs"] if job.get("started_at")
        }
        self._configure()
        self._revive()
        for process in self._processes.values():
            process.ready()
        world.pipeline.deliver = self._queue_webhook
        world.buildkite.traffic.by_chance = world.github.traffic.by_chance = self._fault_for
        with world.pipeline.lock:
            self._planted |= {
                world.pipeline.add_build(sha, [own], [own])["jobs"][0]["id"] for sha, own in tips
            }
        with closing(Database(self._url)) as database, httpx.Client(trust_env=False, timeout=2) as self._http:
            self._database = database
            has_settled = self._storm(time.monotonic() + patience)
            self._audit(has_settled)
        for process in (*self._processes.values(), *self._ended):
            process.kill()
            self.outcome.counts["CPU seconds"] += process.cpu_seconds
            # While it starts, a missing database makes it exit 2 or 3, and SIGTERM 130.
            if process.status not in (0, 2, 3, 130, -signal.SIGKILL, -signal.SIGTERM) or BUG.search(
                process.log
            ):
                self.outcome.violations.append(f"{process.output.name} met a bug, and ended {process.status}")
        return self.outcome

    def _configure(self):
        for limit in self._world.buildkite.limits.values():
            limit.requests = 100_000
        one_step = "one_step = 'vllm'" if self._validates else ""
        Path("memsheriff.toml").write_text(
            f"poll_seconds = {max(1, self._count / 3)}\nlease_seconds = {LEASE}\n[[project]]\npipeline = '{PIPELINE}'\n"
            f"repository = '{REPOSITORY}'\nmode = 'propose'\n{one_step}\nmax_runs = {MAX_RUNS}\n"
            f"runs_at_once = {RUNS_AT_ONCE}\nmax_drafts_per_day = {self._drafts}\n"
            f"gpu_minutes_per_day = {self._minutes}\n"
        )

    def _revive(self):
        """As a supervisor would. Half of the new processes are on a new host, with no mirror."""
        for place, command in enumerate(self._commands):
            if (old := self._processes.get(place)) and old.status is None:
                continue
            self._ended += [old] if old else []
            folder = f"host-{place}-{len(self._ended) // 2}"
            settings = self._world.settings | {"database_url": self._url, "data_dir": folder}
            self._processes[place] = self._launcher.start(command, **settings)

    def _storm(self, deadline):
        """Faults last until all has ended. After them, all must be tidy too."""
        lost = [self._kill, self._pause, self._fill_disk, self._terminate]
        lost += [self._restart_postgresql] if self._on_postgresql else []
        self._rng.shuffle(lost)
        due, turn = time.monotonic() + 1, 0
        while time.monotonic() < deadline:
            self._revive()
            self._deliver()
            self._mend_some()
            if time.monotonic() > due and not self._is_calm:
                mishap = lost[turn % len(lost)]
                self.outcome.faults[mishap.__name__[1:].replace("_", " ")] += 1
                mishap(self._processes[self._rng.randrange(len(self._commands))])
                due, turn = (
                    time.monotonic() + self._rng.uniform(1, 2) * (1 if turn < len(lost) - 1 else 12),
                    turn + 1,
                )
            with suppress(StoreError):
                self._is_calm = self._is_calm or (self._have_all_ended() and turn >= len(lost))
                if self._is_calm and self._have_all_ended() and not self._untidy():
                    return True
            time.sleep(0.5)
        return False

    def _mend_some(self):
        """Every fifth draft is overtaken by a person's fix, and must be closed. The others get refreshed."""
        world = self._world
        for draft in world.github.opened[::5]:
            sha = draft.head.rpartition("-")[2]
            is_told = any(f"<!-- memsheriff:{sha}" in comment.body for comment in list(world.github.comments))
            if draft in self._mended or not is_told:
                continue
            own = self._steps[sha]
            fix = world.github.merge(f"Mend {own.key}", {f"sizes/{own.key}": "512\n"})
            with world.pipeline.lock:
                self._planted.add(world.pipeline.add_build(fix, [own], [own])["jobs"][0]["id"])
            self._mended.append(draft)

    def _kill(self, process):
        process.kill()

    def _terminate(self, process):
        process.signal(signal.SIGTERM)

    def _pause(self, process):
        process.signal(signal.SIGSTOP)
        threading.Timer(2 * LEASE, process.signal, [signal.SIGCONT]).start()

    def _fill_disk(self, process):
        process.set_disk_full(True)
        threading.Timer(2, process.set_disk_full, [False]).start()

    def _restart_postgresql(self, _process):
        subprocess.run([os.environ["TEST_POSTGRES_RESTART"]], check=True)

    def _fault_for(self, line):
        with self._world.pipeline.lock:
            jobs = [job for build in self._world.pipeline.builds for job in build["jobs"]]
            ours = sum(j["state"] in ("scheduled", "running") and j["id"] not in self._planted for j in jobs)
        kind = next((name for name, pattern in WRITES.items() if re.match(pattern, line)), None)
        self._most_at_once = max(self._most_at_once, ours)
        roll = self._dice.random()
        if self._is_calm:
            return None
        if kind in self._unpunished:
            self._unpunished.remove(kind)
            self.outcome.faults[f"kill after {kind}"] += 1
            return Fault(line, after_acting=True, then=self._kill_everyone)
        if roll > (0.15 if kind else 0.01):
            return None
        name, fault = self._dice.choice(
            [
                ("5xx", Fault(line, self._dice.choice((500, 502, 503)))),
                ("429", Fault(line, 429)),
                ("late", Fault(line, None, seconds_late=self._dice.uniform(0.5, LEASE + 1))),
                ("cut off", Fault(line, None, is_cut_off=True)),
                ("answer lost", Fault(line, after_acting=True)),
            ]
        )
        self.outcome.faults[name] += 1
        return fault

    def _kill_everyone(self):
        """The stand-in cannot tell who wrote."""
        for process in list(self._processes.values()):
            process.signal(signal.SIGKILL)

    def _queue_webhook(self, event, build, job=None):
        payload = {"event": event, "build": {**build, "jobs": None}, "job": job}
        body = json.dumps(payload | {"pipeline": self._world.pipeline.describe()}).encode()
        copies = self._post.choice((0, 1, 1, 1, 2))
        self.outcome.faults[("webhook dropped", "webhook reordered", "webhook repeated")[copies]] += 1
        self._undelivered += [(time.monotonic() + self._post.uniform(0, 2), body) for _ in range(copies)]

    def _deliver(self):
        """Once each, as Buildkite does, whether or not anyone listens."""
        headers, address = {"X-Buildkite-Token": self._world.webhook_secret}, self._processes[0].address
        for entry in sorted(entry for entry in list(self._undelivered) if entry[0] < time.monotonic()):
            self._undelivered.remove(entry)
            try:
                answer = self._http.post(f"{address}/webhooks/buildkite", content=entry[1], headers=headers)
            except httpx.HTTPError:
                return
            if answer.status_code == 202 and answer.json()["status"] != "ignored":
                self._acknowledged.add(hashlib.sha256(entry[1]).hexdigest())

    def _investigations(self):
        return Investigations(self._database).newest(10 * self._count)

    def _have_all_ended(self):
        """One that a budget or cap holds back stays open."""
        self._ends = {
            one.id: one.refusal.rule if one.refusal else "draft" if one.proposal else one.decision.verdict
            for one in self._investigations()
            if not one.is_open or (one.refusal and one.refusal.rule in ("budget", "gpu_minutes", "daily_cap"))
        }
        is_closed = all(pull.state == "closed" for pull in self._world.github.opened[::5])
        return len(self._ends) >= self._count and is_closed

    def _untidy(self):
        """What a sweep may still put right."""
        handled = {row["digest"] for row in self._database.read(events.select()) if row["handled_at"]}
        problems = [f"the acknowledged event {digest} is lost" for digest in self._acknowledged - handled]
        comments = Counter((c.issue, c.body.rpartition("<!--")[2]) for c in list(self._world.github.comments))
        problems += [f"{n} comments {key}" for key, n in comments.items() if n > 1]
        blamed = [one for one in self._investigations() if one.decision.verdict == "confirmed"]
        # A sweep between a person's fix and its green build says that the draft no longer applies.
        optional = {(draft.number, " memsheriff:stale -->") for draft in self._mended}
        if len(due := comments.keys() - optional) != len(blamed) + len(self._mended):
            problems.append(f"comments {sorted(due)} for {len(blamed)} culprits, {len(self._mended)} mended")
        if len(self._world.github.opened) != min(self._drafts, len(blamed)):
            problems.append(
                f"{len(self._world.github.opened)} drafts for {len(blamed)}, capped at {self._drafts}"
            )
        return problems

    def _audit(self, has_settled):
        world, store, found = self._world, Investigations(self._database), self._investigations()
        problems, counts = self._untidy(), self.outcome.counts
        if not has_settled:
            stuck = [(one.id, one.state, one.error) for one in found if one.is_open]
            problems.append(f"it did not settle: {stuck} {TaskFailures(self._database).failing()}")
        keys = [store.primary(one.id).steps[0] for one in found]
        if sorted(keys) != sorted(self._culprits):
            problems.append(f"not one investigation for each regression: {sorted(keys)}")
        for one, key in zip(found, keys, strict=True):
            blamed, is_confirmed = [c.sha for c in one.decision.culprits], one.decision.verdict == "confirmed"
            counts.update({"confirmed": is_confirmed, f"ended by {self._ends.get(one.id)}": 1})
            if (
                blamed != [self._culprits[key]]
                if is_confirmed
                else self._culprits[key] not in one.decision.range
            ):
                problems.append(f"investigation {one.id} is wrong: {one.decision}")
        drafts = Counter(pull.head for pull in world.github.opened)
        problems += [f"{n} pull requests from {head}" for head, n in drafts.items() if n > 1]
        guilty = {sha[:7] for sha in self._culprits.values()}
        problems += [
            f"{head} is no culprit's" for head in drafts if head.rpartition("-")[2][:7] not in guilty
        ]
        reruns = Counter(
            job["step_key"]
            for build in world.pipeline.builds
            for job in build["jobs"]
            if job.get("started_at") and job["id"] not in self._planted and build["branch"] == "main"
        )
        problems += [f"{n} reruns of {key}" for key, n in reruns.items() if n > MAX_RUNS]
        ends = {key: self._ends.get(one.id) for one, key in zip(found, keys, strict=True)}
        problems += [
            f"{key} ended by {end}, after {reruns[key]} reruns"
            for key, end in ends.items()
            if not (
                end in ("draft", "recovered", "daily_cap", "gpu_minutes")
                or (end == "budget" and reruns[key] == MAX_RUNS)
            )
        ]
        problems += [f"nobody was killed after a {kind}" for kind in self._unpunished]
        own = Counter(b["meta_data"]["memsheriff"] for b in world.pipeline.builds if "meta_data" in b)
        problems += [f"{n} builds with the tag {tag}" for tag, n in own.items() if n > 1]
        if (spent := JOB_MINUTES * (reruns.total() + own.total())) > self._minutes:
            problems.append(f"{spent} GPU minutes of {self._minutes}")
        if self._most_at_once > RUNS_AT_ONCE:
            problems.append(f"{self._most_at_once} runs at once")
        counts.update(
            {
                "investigations": len(found),
                "drafts": len(drafts),
                "closed drafts": len(self._mended),
                "comments": len(world.github.comments),
                "reruns": reruns.total(),
                "validation builds": len(own),
                "acknowledged events": len(self._acknowledged),
            }
        )
        self.outcome.violations += problems


def run_round(launcher, seed, count, *, on_postgresql, patience, kills=None):
    """In the current folder, which keeps the processes' logs. `kills` is how many kinds of write get one."""
    logging.getLogger("uvicorn.error").disabled = True  # it would report each answer that is cut off
    try:
        with new_world(Path("world").absolute()) as world:
            return Round(launcher, world, seed, count, on_postgresql, kills).run(patience)
    finally:
        launcher.kill_all()
        logging.getLogger("uvicorn.error").disabled = False
