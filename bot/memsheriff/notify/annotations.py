"""Puts an investigation's conclusion on the Buildkite build that failed, where people look first."""

import hashlib
import logging
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.model.errors import OutsideError
from memsheriff.model.investigation import Investigation
from memsheriff.report.cases import load_case
from memsheriff.report.compose import annotation
from memsheriff.text.markdown import to_markdown
from memsheriff_bisect import Verdict

log = logging.getLogger(__name__)


def annotate(context: ProjectContext, investigation: Investigation) -> None:
    """Only once there is something to say. It is a courtesy, so a failure to say it stops nothing."""
    is_confirmed = investigation.decision.verdict is Verdict.CONFIRMED
    has_news = is_confirmed or not investigation.is_open or investigation.annotated
    if investigation.triage.is_shift:
        return  # its build is green, and nobody looks at it
    if not (has_news and context.project.mode.may_rerun) or context.overrides.pause():
        return
    case = load_case(context.database, replace(investigation, error=None, awaiting=None))
    body = to_markdown(annotation(case))
    if (digest := hashlib.sha256(body.encode()).hexdigest()[:16]) == investigation.annotated:
        return
    build, style = case.triaged_failures[0][1].build, "error" if is_confirmed else "info"
    try:
        context.buildkite.annotate(context.pipeline, build, f"memsheriff-{investigation.id}", style, body)
    except OutsideError as error:
        log.warning("Build %d is not annotated: %s", build, error)
        return
    context.investigations.mark_annotated(investigation.id, digest)
