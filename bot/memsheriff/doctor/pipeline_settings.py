"""Holds a Buildkite pipeline's settings against the builds and branches that memsheriff would make."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from pydantic import BaseModel

from memsheriff.config import Project
from memsheriff.doctor.check import Check, Health
from memsheriff.model.proposals import Remedy
from memsheriff.text.inert import branch_of, quoted

NAME = "Pipeline settings"
_OUR_BRANCHES = [branch_of(remedy, "0" * 40) for remedy in Remedy]


class _GitHubSettings(BaseModel):
    trigger_mode: str | None = "code"
    build_branches: bool | None = None
    filter_enabled: bool | None = None
    filter_condition: str | None = None
    publish_commit_status: bool | None = None
    skip_builds_for_existing_commits: bool | None = None
    skip_pull_request_builds_for_existing_commits: bool | None = None


class _Provider(BaseModel):
    settings: _GitHubSettings


class PipelineSettings(BaseModel):
    provider: _Provider
    branch_configuration: str | None = None
    cancel_running_branch_builds: bool | None = None
    cancel_running_branch_builds_filter: str | None = None
    skip_queued_branch_builds: bool | None = None
    skip_queued_branch_builds_filter: str | None = None


def settings_matter(project: Project) -> bool:
    return _creates_builds(project) or _pushes(project)


def check_settings(project: Project, pipeline: PipelineSettings) -> list[Check]:
    clashes = [
        *_commit_status(project, pipeline.provider.settings),
        *_branch_builds(project, pipeline),
        *(_against_validation(pipeline) if _validates(project) else ()),
    ]
    return clashes or [Check(NAME, Health.OK, "None clashes with memsheriff's builds or branches.")]


def _validates(project: Project) -> bool:
    return project.mode.may_propose and bool(project.one_step)


def _creates_builds(project: Project) -> bool:
    return _validates(project) or (project.mode.may_rerun and "build" in project.runners)


def _pushes(project: Project) -> bool:
    """To the pipeline's own repository. Buildkite hears of no push to a fork."""
    return project.mode.may_propose and not project.fork


def _commit_status(project: Project, github: _GitHubSettings) -> Iterator[Check]:
    if _creates_builds(project) and github.publish_commit_status:
        yield _clash(
            "publish_commit_status",
            "A build of ours runs only a few steps, but its result becomes the commit's status on GitHub.",
            "Turn it off, or tell reviewers that a green draft may have run only those steps.",
        )


def _branch_builds(project: Project, pipeline: PipelineSettings) -> Iterator[Check]:
    github = pipeline.provider.settings
    builds_pushes = github.trigger_mode == "code" and github.build_branches
    if not (_pushes(project) and builds_pushes and _admits_ours(pipeline.branch_configuration)):
        return
    detail = "Each push of ours starts a full build, outside memsheriff's budgets"
    if github.filter_enabled and github.filter_condition:
        detail += f", unless {quoted(github.filter_condition)} stops it, which is not checked"
    yield _clash("build_branches", f"{detail}.", "Add `!memsheriff/*` to `branch_configuration`.")


def _against_validation(pipeline: PipelineSettings) -> Iterator[Check]:
    for name in ("skip_builds_for_existing_commits", "skip_pull_request_builds_for_existing_commits"):
        if getattr(pipeline.provider.settings, name):
            detail = "A draft gets no build of its own, because our validation has built its commit."
            yield _clash(name, detail, "Turn it off, or start each draft's build by hand.")
    for name in ("cancel_running_branch_builds", "skip_queued_branch_builds"):
        if getattr(pipeline, name) and _admits_ours(getattr(pipeline, f"{name}_filter")):
            detail = "A draft's own build and our validation can end each other."
            yield _clash(name, detail, f"Add `!memsheriff/*` to `{name}_filter`.")


def _admits_ours(branch_filter: str | None) -> bool:
    """A branch passes if it fits no pattern that starts with `!`, and one of the others if there are any."""
    patterns = (branch_filter or "").split()
    barred = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    return any(_fits(branch, wanted) and not _fits(branch, barred) for branch in _OUR_BRANCHES)


def _fits(branch: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(branch, pattern) for pattern in patterns)


def _clash(setting: str, detail: str, advice: str) -> Check:
    return Check(f"Pipeline setting {setting}", Health.WARNING, f"It is on. {detail}", advice)
