"""Stores a seeded history without running anything: jobs, and investigations that events have moved on."""

import random
from dataclasses import dataclass, replace
from datetime import timedelta

from memsheriff.edges import clock
from memsheriff.model import lifecycle as life
from memsheriff.model.ci import Build, Job
from memsheriff.model.investigation import Dismissal, Investigation, Triage, TriagedFailure
from memsheriff.model.lifecycle import Resolution, Resolved
from memsheriff.model.proposals import Proposal
from memsheriff.model.reasons import Rule, Why
from memsheriff.store.builds import Builds
from memsheriff.store.investigations import Investigations
from memsheriff.store.overrides import Overrides
from memsheriff_bisect import Decision, Verdict
from memsheriff_probes.facts import Cause

_ERRORS = {
    "kv_cache_short:ValueError": "memory",
    "device_oom:out of memory": "memory",
    "test_failure:TypeError: no such argument": "TypeError",
    "test_failure:TypeError: not callable": "TypeError",
    "test_failure:assert N == N in test_a": "AssertionError",
    "test_failure:timed out": "timed out",
    "test_failure:a & b went wrong": "other",
}
_NAMED = Dismissal(Resolution.FIXED, "someone", 7)
_BLAMED = (life.CulpritFound(),)


def _ends(resolution):
    return (Resolved(resolution=resolution),)


# What befalls an investigation, and the lists in which that puts it for as long as its job fails.
_FATES = {
    "searching": ((), "red open"),
    "out of budget": ((life.SearchGoesOn(Rule.BUDGET(runs=1)),), "red open waiting"),
    "queued": ((life.SearchGoesOn(Rule.RUNS_AT_ONCE(limit=1)),), "red open"),
    "drafted": ((*_BLAMED, life.DraftOpened()), "red closed waiting"),
    "handed over": ((*_BLAMED, life.NoDraft(Rule.DEPENDENTS())), "red closed waiting"),
    "no culprit": (_ends(Resolution.NO_CULPRIT), "red closed waiting"),
    "not searched": (_ends(Resolution.NOT_SEARCHED), "red closed waiting"),
    "expired": (_ends(Resolution.EXPIRED), "red closed waiting"),
    "merged": (_ends(Resolution.MERGED), "red closed"),
    "fixed": (_ends(Resolution.FIXED), "closed"),
    "dismissed": (_ends(Resolution.DISMISSED), "set_aside closed"),
    "flake": (_ends(Resolution.FLAKE), "set_aside closed"),
    "fix named": ((life.FixNamed(_NAMED.reason),), "fixing closed"),
}


@dataclass(frozen=True)
class Expected:
    project: str
    states: set
    cause: str
    is_drafted: bool


def seed(database, projects, size, number):
    """Gives what should be said of each investigation, by its id."""
    chooser, expected = random.Random(number), {}
    for index in range(size):
        project, fate = chooser.choice(projects), chooser.choice(list(_FATES))
        signature, passes_again = chooser.choice(list(_ERRORS)), chooser.random() < 0.25
        failed = _job(database, project, index, 2 * index + 1, "failed")
        if passes_again:
            _job(database, project, index, 2 * index + 2, "passed")
        states = set(_FATES[fate][1].split())
        if passes_again:
            states &= {"open", "closed", *(["waiting"] if fate == "drafted" else [])}
        opened = _investigate(database, project, failed, signature, fate)
        expected[opened] = Expected(project, states, _ERRORS[signature], fate == "drafted")
    return expected


def _job(database, project, step, build, state):
    ended, sha = clock.now() - timedelta(hours=1), f"{build:040x}"
    job = Job(
        f"job-{build}", build, sha, "script", None, f"step-{step}", f"Job {step}", state, finished_at=ended
    )
    stored = Build(build, sha, "main", state, None, ended, ended, jobs=(job,))
    Builds(database, project).save([stored])
    Builds(database, project).save_jobs(stored, None)
    return job


def _investigate(database, project, job, signature, fate):
    store, reason, cause = (
        Investigations(database),
        Why.PASSED_BEFORE(build=0),
        Cause(signature.partition(":")[0]),
    )
    draft = Investigation(
        0, project, Triage.REGRESSION, reason, clock.now(), Decision(Verdict.INCONCLUSIVE, ""), None
    )
    failure = TriagedFailure(job.id, None, cause, signature, Triage.REGRESSION, reason, (job.step,))
    found = replace(draft, id=store.open(draft, failure, life.SearchBegun()))
    if fate == "drafted":
        proposal = Proposal("revert", job.commit, "", "", True, (), (), (), (), pull_request=1000 + found.id)
        found = replace(found, proposal=proposal)
    found = replace(found, dismissal=_NAMED if fate == "fix named" else None)
    Overrides(database, project).save(None, found, _FATES[fate][0], [])
    return found.id
