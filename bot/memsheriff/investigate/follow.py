"""Once a culprit is in people's hands, its blame is followed, and its investigations follow that."""

from dataclasses import replace

from memsheriff.context import ProjectContext
from memsheriff.drafts.follow import LONGEST_WAIT, follow_blame, holding
from memsheriff.investigate.advance import advance
from memsheriff.model.blame import Blame
from memsheriff.model.errors import Problems
from memsheriff.model.investigation import Dismissal, Investigation
from memsheriff.model.lifecycle import DraftOpened, Event, FixNamed, NoDraft, Phase, Resolution, Resolved
from memsheriff.model.proposals import PullState
from memsheriff.model.reasons import Rule, Why


def follow_through(context: ProjectContext) -> None:
    """Safe to repeat, and to kill anywhere. One blame that fails does not hold up the others."""
    if not (unfinished := context.blames.unfinished()):
        return
    history = context.mirror.fetch()
    with Problems() as problems:
        for sha in (blame.culprit for blame in unfinished):
            with problems.put_off():
                with holding(context, [sha]):
                    is_done = follow_blame(context, history, context.blames.of(sha))
                    blame = context.blames.of(sha)
                    changed = [
                        n for n in blame.investigations if _pass_on(context, n, blame, is_done=is_done)
                    ]
                    context.blames.update(sha, is_done=is_done)
                for number in changed:
                    advance(context, number)  # which notifies, and looks at a merged fix


def _pass_on(context: ProjectContext, number: int, blame: Blame, *, is_done: bool) -> bool:
    """An open investigation sees for itself. One that is not can be opened only under the blame's lock."""
    investigation = context.investigations.get(number)
    if not investigation or investigation.is_open:
        return False
    if named := _fix_named_for(context, investigation, blame):
        context.overrides.save(None, replace(investigation, dismissal=named), [FixNamed(named.reason)], [])
        return True
    event = news_for(investigation, blame, is_done=is_done)
    if isinstance(event, Resolved) and event.resolution is Resolution.FLAKE and event.reason:
        context.investigations.save(investigation.as_a_flake(event.reason), event)
    elif event:
        context.investigations.apply(number, event)
    return True


def _fix_named_for(context: ProjectContext, investigation: Investigation, blame: Blame) -> Dismissal | None:
    """What is named as the fix of a commit is that of every job that is traced to it, now or later."""
    if investigation.state.phase not in (Phase.IN_REVIEW, Phase.HANDED_OVER):
        return None
    for other in filter(None, map(context.investigations.get, blame.investigations)):
        stands = other.state.phase is Phase.AWAITING_FIX or other.state.resolution is Resolution.FIXED
        if stands and other.named_fix and not investigation.has_outlived(other.named_fix):
            return other.dismissal
    return None


def news_for(investigation: Investigation, blame: Blame, *, is_done: bool) -> Event | None:
    culprit = investigation.proposal.culprit if investigation.proposal else investigation.culprit
    if culprit != blame.culprit:
        return None
    if investigation.state.phase is Phase.CLOSED:
        # It has its end, which only a merge or a withdrawn blame can put right.
        end = blame.resolved.resolution if blame.resolved else None
        is_weightier = end and (end is Resolution.MERGED or end.clears_the_commit)
        return blame.resolved if is_weightier and end is not investigation.state.resolution else None
    if blame.resolved or investigation.state.phase is Phase.AWAITING_FIX:
        return blame.resolved
    if is_done:
        return Resolved(Rule.EXPIRED(days=LONGEST_WAIT.days), resolution=Resolution.EXPIRED)
    blocker = investigation.state.blocker
    is_reopened = blocker == Rule.CLOSED_BEFORE(pull=blame.pull_request or 0)
    if blame.pull_state is PullState.OPEN and blame.proposal and (is_reopened or not blocker):
        return DraftOpened(
            Why.DRAFTED(remedy=blame.proposal.remedy, pull=blame.pull_request or 0), blame.proposal.url
        )
    return NoDraft(Why.DRAFT_CLOSED()) if blame.pull_state is PullState.CLOSED else None
