"""The part of `load` that both kinds of subject share: the search's next plan."""

import logging
from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.edges.git.repository import GitError
from memsheriff.ingest.logs import lines_of, log_of
from memsheriff.investigate.subjects import Evidence
from memsheriff.model.commits import History
from memsheriff.model.investigation import Investigation
from memsheriff.model.subject import Subject
from memsheriff.search.plan import Decide, plan_search
from memsheriff.search.suspects import rank_suspects
from memsheriff.triage.track import Tracker
from memsheriff_bisect.suspects.printed import new_phrases

log = logging.getLogger(__name__)


def search(
    context: ProjectContext, history: History, investigation: Investigation, tracker: Tracker, decide: Decide
) -> Evidence:
    """What it has seen is stored at once, since reports and the policy read it from there."""
    plan = plan_search(
        context, history, _with_suspects(context, investigation, tracker.subject), tracker, decide
    )
    culprits = (culprit.sha for culprit in plan.investigation.decision.culprits)
    files = tuple(path for sha in culprits for path in context.mirror.repository.changed_files(sha))
    searched = replace(plan.investigation, culprit_files=files)
    if searched.decision != investigation.decision:
        log.info("Investigation %d: %s", investigation.id, searched.decision.reason)
    context.investigations.save_observations(searched, plan.observations)
    return Evidence(searched, plan)


def _with_suspects(context: ProjectContext, investigation: Investigation, subject: Subject) -> Investigation:
    shas = [commit.sha for commit in investigation.range]
    ranked = {suspect.sha for suspect in investigation.suspects}
    if ranked - {commit.sha for commit in investigation.docs_only} == set(shas):
        return investigation
    baseline = context.investigations.primary(investigation.id).baseline
    passed = context.builds.job(baseline) if baseline else None
    green = log_of(context, passed).facts if passed else None
    new = new_phrases(lines_of(context, subject.job), lines_of(context, passed)) if passed else frozenset()
    red, repository = subject.log.facts, context.mirror.repository
    try:
        suspects = rank_suspects(
            repository,
            shas,
            failure=subject.failure,
            job=subject.job.name,
            red=red,
            green=green,
            new_phrases=new,
        )
    except GitError as error:
        log.warning("Searching without a ranking of suspects: %s", error)
        return investigation
    return replace(investigation, suspects=tuple(suspects))
