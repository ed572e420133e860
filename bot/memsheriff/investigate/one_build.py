"""Takes one build through the same stages as the service, without its queue."""

import re
from contextlib import closing
from dataclasses import dataclass, replace

from pydantic import ValidationError

from memsheriff.config import Config, Mode, Project, Settings
from memsheriff.context import Installation, ProjectContext
from memsheriff.edges import clock
from memsheriff.edges.buildkite.payloads import parse_build_address
from memsheriff.ingest.builds import poll, sync_build, why_not_watched
from memsheriff.investigate.advance import advance
from memsheriff.investigate.follow import follow_through
from memsheriff.model.errors import BadInputError, DeniedError, OutsideError, RejectedError
from memsheriff.model.investigation import Investigation
from memsheriff.report.case import Case
from memsheriff.report.cases import load_case
from memsheriff.triage.intake import triage_build


@dataclass(frozen=True)
class BuildResult:
    build: int
    cases: tuple[Case, ...] = ()
    note: str | None = None  # why there are none, or not all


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
            context = installation.context(
                project if act else project.model_copy(update={"mode": Mode.REPORT})
            )
            context = replace(context, dry_run=not act)
            build = sync_build(context, number)
        except (RejectedError, DeniedError) as error:
            raise BadInputError(f"{url}: {error}") from error
        if reason := why_not_watched(build, project):
            return BuildResult(number, note=reason)
        if not (
            context.builds.hard_failures(number)
            or any(found.triage.is_shift for found in _of_build(context, number))
        ):
            return BuildResult(number, note=f"no job of build {number} has failed hard")
        poll(context)
        note = _work(context, number, config.poll_seconds)
        if act:
            follow_through(context)
        cases = tuple(load_case(context.database, found) for found in _of_build(context, number))
        return BuildResult(
            number, cases, note if cases else f"the commit of build {number} is not on {project.branch}"
        )


def _work(context: ProjectContext, number: int, longest_pause: float) -> str | None:
    """Returns what kept a job out of triage, if other jobs got through."""
    done: set[int] = set()
    while True:
        note = None
        try:
            triage_build(context, number)
        except OutsideError as error:
            if not _of_build(context, number):
                raise
            note = f"Not every job could be triaged: {error}"
        # A look must not disturb an investigation that the service, or --act, is working on.
        waiting = {
            found.id for found in _of_build(context, number) if found.dry_run or not context.dry_run
        } - done
        if not waiting:
            return note
        done |= waiting
        pause = 0.25
        # Memory failures were triaged first, and so have the lowest numbers.
        while (waiting := {one for one in sorted(waiting) if advance(context, one)}) and not context.dry_run:
            clock.sleep(pause)
            pause = min(1.25 * pause, longest_pause)
        # Round again, since a failure that had joined an investigation may have left it.


def _of_build(context: ProjectContext, number: int) -> list[Investigation]:
    return context.investigations.of_build(context.pipeline, number)


def _unconfigured(installation: Installation, pipeline: str, number: int) -> Project:
    """Only the repository's name is taken from Buildkite. Its host is always our own setting."""
    clone_url, branch = installation.buildkite.source(pipeline, number)
    name = re.search(r"[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", clone_url or "")
    try:
        return Project(pipeline=pipeline, repository=name[1] if name else "", branch=branch or "main")
    except ValidationError as error:
        file = installation.settings.config_file
        raise BadInputError(f"{file}: no [[project]] table names the repository of {pipeline}") from error
