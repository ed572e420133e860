"""The list of red builds, and one build's digest."""

from pydantic import BaseModel

from memsheriff.model.ci import Job
from memsheriff.report.digest import Cluster, Digest, Novelty
from memsheriff.store.red_builds import RedBuild
from memsheriff.web.views.rich import Rich
from memsheriff.web.views.rows import Badge, row_of


class BuildListing(BaseModel):
    builds: list[RedBuild]


class FailedJob(BaseModel):
    name: str
    url: str | None


class Entry(BaseModel):
    investigation: int
    section: str
    novelty: Novelty
    is_memory: bool
    jobs: list[FailedJob]
    what: Rich
    progress: Rich
    next_step: Rich | None  # what a person should do
    status: Badge


class BuildDigest(BaseModel):
    project: str
    number: int
    name: str
    commit: str
    commit_url: str | None
    url: str | None
    state: str
    is_over: bool
    headline: str
    tally: dict[Novelty, int]  # of jobs
    entries: list[Entry]  # memory first
    unsorted: list[FailedJob]


def build_digest(digest: Digest, web_url: str | None) -> BuildDigest:
    build = digest.build
    return BuildDigest(
        **vars(build),
        project=digest.project,
        name=digest.name,
        commit_url=web_url and f"{web_url}/commit/{build.commit}",
        is_over=build.is_over,
        headline=digest.headline,
        tally=digest.tally,
        entries=list(map(_entry, digest.clusters)),
        unsorted=list(map(_job, digest.unsorted)),
    )


def _entry(cluster: Cluster) -> Entry:
    return Entry(
        **vars(cluster) | {"jobs": list(map(_job, cluster.jobs))},
        investigation=cluster.case.investigation.id,
        section=cluster.section,
        status=row_of(cluster.case).status,
    )


def _job(job: Job) -> FailedJob:
    return FailedJob(name=job.name, url=job.url)
