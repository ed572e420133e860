"""Puts an investigation's conclusion on the Buildkite build that failed, where people look first."""

import hashlib
import logging
from dataclasses import replace

from memsheriff.errors import OutsideError
from memsheriff.investigation import Investigation
from memsheriff.report.cases import load_case
from memsheriff.report.compose import annotation
from memsheriff.report.markdown import to_markdown
from memsheriff.watch import Watch
from memsheriff_bisect import Verdict

log = logging.getLogger(__name__)


def annotate(watch: Watch, investigation: Investigation) -> None:
    """Only once there is something to say. It is a courtesy, so a failure to say it stops nothing."""
    is_confirmed = investigation.decision.verdict is Verdict.CONFIRMED
    has_news = is_confirmed or not investigation.is_open or investigation.annotated
    if investigation.triage.is_move:
        return  # its build is green, and nobody looks at it
    if not (has_news and watch.project.mode.may_rerun) or watch.oversight.pause():
        return
    case = load_case(watch.database, replace(investigation, error=None, awaiting=None))
    body = to_markdown(annotation(case))
    if (digest := hashlib.sha256(body.encode()).hexdigest()[:16]) == investigation.annotated:
        return
    build, style = case.members[0][1].build, "error" if is_confirmed else "info"
    try:
        watch.buildkite.annotate(watch.pipeline, build, f"memsheriff-{investigation.id}", style, body)
    except OutsideError as error:
        log.warning("Build %d is not annotated: %s", build, error)
        return
    watch.investigations.mark_annotated(investigation.id, digest)
