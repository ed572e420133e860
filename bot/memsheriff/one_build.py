"""Takes one build through the same stages as the service, without its queue."""

import re
import time
from contextlib import closing
from dataclasses import dataclass

from pydantic import ValidationError

from memsheriff.advance import advance
from memsheriff.config import Config, Mode, Project, Settings
from memsheriff.edges.buildkite.payloads import parse_build_address
from memsheriff.errors import BadInputError, RejectedError
from memsheriff.ingest.builds import poll, sync_build, why_not_watched
from memsheriff.investigation import Investigation
from memsheriff.report.case import Case, load_case
from memsheriff.triage.intake import triage_waiting
from memsheriff.watch import Installation, Watch


@dataclass(frozen=True)
class BuildResult:
    build: int
    cases: tuple[Case, ...] = ()
    note: str | None = None  # why there are none


def investigate_build(settings: Settings, config: Config, url: str, *, act: bool) -> BuildResult:
    if not (address := parse_build_address(url)):
        raise BadInputError(
            f"{url} is no build's address, such as https://buildkite.com/vllm/ci/builds/86121"
        )
    pipeline, number = address
    project = config.watching(pipeline)
    if act and not (project and project.mode.may_rerun):
        raise BadInputError(
            f'--act needs mode = "bisect" or "propose" for {pipeline} in {settings.config_file}'
        )
    with closing(Installation(settings, config)) as installation:
        try:
            project = project or _unconfigured(installation, pipeline, number)
            watch = installation.watch(project if act else project.model_copy(update={"mode": Mode.REPORT}))
            build = sync_build(watch, number)
        except RejectedError as error:
            raise BadInputError(f"{url}: {error}") from error
        if reason := why_not_watched(build, project):
            return BuildResult(number, note=reason)
        watch.builds.ask_for_triage(number)
        if _of_build(watch, number):
            poll(watch)  # it may have been fixed since the last look
        _work(watch, number, config.poll_seconds)
        if cases := tuple(load_case(watch.database, found) for found in _of_build(watch, number)):
            return BuildResult(number, cases)
        if any(job.failed_hard for job in build.jobs):
            return BuildResult(number, note=f"the commit of build {number} is not on {project.branch}")
        return BuildResult(number, note=f"no job of build {number} has failed hard")


def _work(watch: Watch, number: int, longest_pause: float) -> None:
    pause = 0.25
    while True:
        triage_waiting(watch, only_build=number)
        waiting = [advance(watch, investigation.id) for investigation in _of_build(watch, number)]
        if any(job.build == number for job in watch.builds.awaiting_triage()):
            continue  # a failure that had joined an investigation has left it again
        if not (any(waiting) and watch.project.mode.may_rerun):
            return
        time.sleep(pause)
        pause = min(1.25 * pause, longest_pause)


def _of_build(watch: Watch, number: int) -> list[Investigation]:
    return watch.investigations.of_build(watch.pipeline, number)


def _unconfigured(installation: Installation, pipeline: str, number: int) -> Project:
    """Only the repository's name is taken from Buildkite. Its host is always our own setting."""
    clone_url, branch = installation.buildkite.source(pipeline, number)
    name = re.search(r"[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", clone_url or "")
    try:
        return Project(pipeline=pipeline, repository=name[1] if name else "", branch=branch or "main")
    except ValidationError as error:
        file = installation.settings.config_file
        raise BadInputError(f"{file}: no [[project]] table names the repository of {pipeline}") from error
