"""What a maintainer can do, whether by a comment or a button. The caller vouches for who asks.

Each action changes stored facts only, in one transaction with its audit entry, which it returns. The
reconciler does the rest, within the mode. A request whose `key` is on record does nothing again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from memsheriff.context import ProjectContext
from memsheriff.drafts.follow import holding
from memsheriff.edges import clock
from memsheriff.ingest.builds import list_back_to
from memsheriff.model.audit import AuditEntry
from memsheriff.model.commits import History
from memsheriff.model.errors import BadInputError
from memsheriff.model.investigation import Dismissal, Investigation, Triage
from memsheriff.model.lifecycle import Event, FixNamed, Resolution, Resolved, SearchBegun
from memsheriff.model.proposals import ProposalRequest, PullState, Remedy
from memsheriff.model.reasons import Refusal, Why
from memsheriff.text.figures import count
from memsheriff.text.inert import quoted
from memsheriff.triage.ranges import first_control, with_range
from memsheriff_bisect import Decision, Verdict

_SHORTEST_SHA = 7


@dataclass(frozen=True)
class Asker:
    name: str
    via: str  # such as `github` or `dashboard`
    key: str | None = None


class _RefusedError(Exception):
    def __init__(self, rule: str, detail: str) -> None:
        self.refusal = Refusal(rule, detail)


class _Change(NamedTuple):
    investigation: Investigation
    receipt: str
    event: Event | None = None


def retry(context: ProjectContext, asker: Asker, investigation: int) -> AuditEntry:
    """Lets the search go on with a fresh budget, and has the policy look again."""
    return _act(context, asker, "retry", investigation, lambda found: _search_on(context, asker, found))


def bisect(
    context: ProjectContext, asker: Asker, investigation: int, ends: tuple[str, str] | None = None
) -> AuditEntry:
    """`ends` are a good and a bad commit of the watched branch, in full or abbreviated."""

    def change(found: Investigation) -> _Change:
        if not ends:
            return _search_on(context, asker, found)
        _may_rerun(context)
        searching = _search_on(context, asker, _with_range(context, found, *ends))
        return searching._replace(
            receipt=f"The range is now `{ends[0][:10]}..{ends[1][:10]}`. {searching.receipt}"
        )

    return _act(context, asker, "bisect", investigation, change)


def ask_for(
    context: ProjectContext, asker: Asker, investigation: int, remedy: Remedy, commit: str | None = None
) -> AuditEntry:
    """Lifts only the rules of the policy that a person may overrule."""

    def change(found: Investigation) -> _Change:
        _needs_a_failure(found)
        if not context.project.mode.may_propose:
            raise _RefusedError("mode", f"Mode `{context.project.mode}` allows no pull requests.")
        sha = _chosen([culprit.sha for culprit in found.decision.culprits], commit, "blamed")
        requested = replace(found, request=ProposalRequest(remedy, sha, asker.name), dismissal=None)
        return _Change(requested, f"A {remedy} is asked for, for `{sha[:10]}`.", SearchBegun())

    return _act(context, asker, remedy.value, investigation, change)


def wrong(context: ProjectContext, asker: Asker, investigation: int, commit: str | None = None) -> AuditEntry:
    """Clears a commit, which is the blamed one unless another of the range is named."""

    def change(found: Investigation) -> _Change:
        blamed = [culprit.sha for culprit in found.decision.culprits]
        shas = list(dict.fromkeys([*(one.sha for one in found.range), *_followed(context, found)]))
        sha = _chosen(shas, commit, "under suspicion") if commit else _chosen(blamed, None, "blamed")
        found = replace(found, cleared=tuple(dict.fromkeys((*found.cleared, sha))))
        if found.proposal and found.proposal.culprit == sha:
            found = replace(found, proposal=None)
        if found.request and found.request.culprit == sha:
            found = replace(found, request=None)
        receipt = f"`{sha[:10]}` is cleared, and no draft will be opened for it."
        if sha not in blamed:
            return _Change(found, receipt)
        return _Change(_undecided(found, f"`{asker.name}` cleared `{sha[:10]}`."), receipt, SearchBegun())

    entry = _act(context, asker, "wrong", investigation, change)
    # Other jobs can have been traced to the same commit, and their searches have to hear of it too.
    found = context.investigations.get(investigation)
    for sha in found.cleared if found and not entry.rule else ():
        blame = context.blames.get(sha)
        for other in map(context.investigations.get, blame.investigations if blame else ()):
            if other and sha not in other.cleared:
                wrong(context, replace(asker, key=asker.key and f"{asker.key}:{other.id}"), other.id, sha)
    return entry


def dismiss(
    context: ProjectContext,
    asker: Asker,
    investigation: int,
    resolution: Resolution = Resolution.DISMISSED,
    fix: int | None = None,
) -> AuditEntry:
    """Ends the search until someone asks again. `Resolution.FIXED` needs `fix`, a pull request's number."""
    if (resolution is Resolution.FIXED) != (fix is not None):
        raise BadInputError("a pull request's number goes with the ground `fixed`, and with no other")
    dismissal, is_flake = Dismissal(resolution, asker.name, fix), resolution is Resolution.FLAKE

    def change(found: Investigation) -> _Change:
        if is_flake:
            _needs_a_failure(found)
            found = found.as_a_flake(dismissal.reason)
        when = _check_fix(context, found, fix) if fix is not None else ""
        blamed = context.blames.of_investigation(found.id)
        drafts = (
            blame.pull_request
            for blame in blamed
            if blame.pull_state is PullState.OPEN and not blame.has_closed
        )
        closing = "".join(
            f" memsheriff will ask GitHub to close the draft #{draft}{when}." for draft in drafts
        )
        watching = f" If #{fix} is abandoned, or does not cure it, the search goes on." if fix else ""
        return _Change(
            replace(found, dismissal=dismissal, request=None),
            f"The search is stopped.{closing}{watching}",
            FixNamed(dismissal.reason) if fix else Resolved(dismissal.reason, resolution=resolution),
        )

    return _act(
        context, asker, "flake" if is_flake else "fixed-by" if fix else "dismiss", investigation, change
    )


def pause(context: ProjectContext, asker: Asker) -> AuditEntry:
    detail = (
        f"Nothing is rerun, pushed, opened or closed for `{context.pipeline}` until `/memsheriff resume`."
    )
    return _switch(context, asker, "pause", detail)


def resume(context: ProjectContext, asker: Asker) -> AuditEntry:
    return _switch(context, asker, "resume", f"Work on `{context.pipeline}` goes on.")


def note(context: ProjectContext, asker: Asker, action: str, refusal: Refusal | None = None) -> AuditEntry:
    """Records a request that changes nothing: a question, or one that was turned away at the door."""
    if known := context.overrides.recorded(asker.key):
        return known
    detail, rule = (refusal.detail, refusal.rule) if refusal else ("", None)
    context.overrides.record(entry := replace(entry_of(context, asker, action, detail), rule=rule))
    return entry


def _switch(context: ProjectContext, asker: Asker, action: str, detail: str) -> AuditEntry:
    with context.exclusive("pause"):
        if known := context.overrides.recorded(asker.key):
            return known
        context.overrides.switch(entry := entry_of(context, asker, action, detail), paused=action == "pause")
        return entry


def _act(
    context: ProjectContext,
    asker: Asker,
    action: str,
    number: int,
    change: Callable[[Investigation], _Change],
) -> AuditEntry:
    with context.exclusive(str(number)):
        if known := context.overrides.recorded(asker.key):
            return known
        found = context.investigations.get(number)
        if not found or found.project != context.pipeline:
            return note(
                context, asker, action, Refusal("no_investigation", f"There is no investigation {number}.")
            )
        entry = replace(entry_of(context, asker, action, ""), investigation=number)
        try:
            changed, receipt, event = change(found)
        except _RefusedError as error:
            context.overrides.record(
                entry := replace(entry, detail=error.refusal.detail, rule=error.refusal.rule)
            )
            return entry
        with holding(context, followed := _followed(context, found)):
            entry = replace(entry, detail=receipt)
            context.overrides.save(entry, replace(changed, error=None), filter(None, [event]), followed)
        return entry


def entry_of(context: ProjectContext, asker: Asker, action: str, detail: str) -> AuditEntry:
    return AuditEntry(context.pipeline, clock.now(), asker.name, asker.via, action, detail, key=asker.key)


def _followed(context: ProjectContext, investigation: Investigation) -> list[str]:
    return [blame.culprit for blame in context.blames.of_investigation(investigation.id)]


def _needs_a_failure(found: Investigation) -> None:
    if found.triage.is_shift:
        raise _RefusedError(
            "no_failure", "No job failed: a reading shifted. `/memsheriff accept` makes it the baseline."
        )


def _may_rerun(context: ProjectContext) -> None:
    if not context.project.mode.may_rerun:
        raise _RefusedError("mode", f"Mode `{context.project.mode}` allows no reruns.")


def _search_on(context: ProjectContext, asker: Asker, found: Investigation) -> _Change:
    _may_rerun(context)
    if not found.good:
        raise _RefusedError(
            "no_range", "It has no known good commit. Name both ends with `/memsheriff bisect GOOD..BAD`."
        )
    reason, granted = Why.ASKED_FOR(by=asker.name), context.project.max_runs
    if found.triage is not Triage.REGRESSION and not found.triage.is_shift:
        found = replace(found, triage=Triage.REGRESSION, reason=reason)
    if found.decision.verdict is Verdict.NO_CULPRIT:
        found = _undecided(found, str(reason))
    found = replace(found, extra_runs=found.extra_runs + granted, searches_asked=found.searches_asked + 1)
    return _Change(
        replace(found, dismissal=None),
        f"The search may use up to {count(granted, 'more rerun')}.",
        SearchBegun(),
    )


def _with_range(context: ProjectContext, found: Investigation, good: str, bad: str) -> Investigation:
    history, longest = context.mirror.fetch(), context.project.lookback_commits
    start, end = (_position(context, history, name) for name in (good, bad))
    if start >= end:
        raise _RefusedError("bad_range", "The good commit must be older than the bad one.")
    if end - start > longest:
        raise _RefusedError(
            "bad_range", f"It holds {end - start} commits, and `lookback_commits` is {longest}."
        )
    list_back_to(context, history, first_control(start))
    return _undecided(
        with_range(context, history, replace(found, is_range_given=True), start, end),
        "The search of the new range has not begun.",
    )


def _position(context: ProjectContext, history: History, name: str) -> int:
    """Only the branch's own commits are ever run: git also knows those of pull requests, from anyone."""
    if len(matches := _starting_with(list(history.shas), name)) != 1:
        raise _RefusedError(
            "not_on_branch", f"{quoted(name[:10])} is not one commit of `{context.project.branch}`."
        )
    return history.position[matches[0]]


def _chosen(shas: list[str], name: str | None, role: str) -> str:
    matches = _starting_with(shas, name) if name else shas
    if len(matches) > 1:
        listed = ", ".join(f"`{sha[:10]}`" for sha in matches[:10])
        raise _RefusedError("which_commit", f"Add one of these to the command: {listed}.")
    if not matches:
        raise _RefusedError(
            "not_blamed", f"{quoted(name[:10])} is not {role}." if name else "No commit is blamed."
        )
    return matches[0]


def _starting_with(shas: list[str], name: str) -> list[str]:
    return [sha for sha in shas if len(name) >= _SHORTEST_SHA and sha.startswith(name.lower())]


def _check_fix(context: ProjectContext, found: Investigation, number: int) -> str:
    """Gives the words for when it takes effect."""
    followed = context.blames.of_investigation(found.id)
    if any(number in (blame.pull_request, blame.culprit_pull) for blame in followed):
        raise _RefusedError("not_a_fix", f"#{number} is the blamed change, or our own draft.")
    if found.has_outlived(number):
        raise _RefusedError("not_a_fix", f"The job has failed since #{number} was merged.")
    pull = context.github.pull_request(number)
    if not pull or pull.state is PullState.CLOSED:
        raise _RefusedError("not_a_fix", f"#{number} is neither an open nor a merged pull request.")
    return f" once #{number} is merged" if pull.state is PullState.OPEN else ""


def _undecided(found: Investigation, reason: str) -> Investigation:
    suspects = tuple(commit.sha for commit in found.range if commit.sha not in found.cleared)
    return replace(found, decision=Decision(Verdict.INCONCLUSIVE, reason, suspects), culprit_files=())
