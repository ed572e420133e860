"""Builds that memsheriff creates. Each carries a tag, by which it is found again and known as ours."""

import hashlib
import logging
from collections.abc import Mapping
from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.model.ci import TAG, Build
from memsheriff.model.errors import NotFoundError, RejectedError
from memsheriff.model.runs import Run

log = logging.getLogger(__name__)

_CLOCK_ERROR = timedelta(minutes=10)


def tag_of(*parts: object) -> str:
    """The same for the same request, so that two investigations that want one run get one."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def create(
    context: ProjectContext,
    pipeline: str,
    run: Run,
    variables: Mapping[str, str],
    meta_data: Mapping[str, str] | None = None,
) -> Build | None:
    """None if Buildkite refuses it."""
    # A pipeline can cancel a branch's builds when a newer one arrives. No other build has this label.
    branch = run.branch or f"memsheriff/run-{run.target}"
    message = f"memsheriff: {run.step} on {run.commit[:10]}"
    try:
        return context.buildkite.create(
            pipeline, run.commit, branch, message, variables, {**(meta_data or {}), TAG: run.target}
        )
    except RejectedError as error:
        log.warning("%s", error)
        return None


def find(context: ProjectContext, pipeline: str, run: Run) -> Build | None:
    try:
        if run.build:
            return context.buildkite.build(pipeline, run.build)
        return context.buildkite.tagged(pipeline, run.target, run.requested_at - _CLOCK_ERROR)
    except NotFoundError:
        return None


def cancel(context: ProjectContext, pipeline: str, run: Run) -> Build | None:
    """The tag is checked at Buildkite, so that not even a damaged database can cancel another's build."""
    build = find(context, pipeline, run)
    if not build or build.tag != run.target:
        return None
    if build.is_over:
        return build
    log.info("Cancelling our build %d", build.number)
    try:
        return context.buildkite.cancel(pipeline, build.number)
    except RejectedError as error:
        if error.status != 422:  # it has just ended by itself
            raise
        return find(context, pipeline, run)
