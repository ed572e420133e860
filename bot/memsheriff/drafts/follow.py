"""Follows one blame to its end: refreshes or closes the draft, and keeps the culprit's comment true."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.drafts.branch import refresh
from memsheriff.drafts.resolution import resolution_of
from memsheriff.edges import clock
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.blame import Blame
from memsheriff.model.commits import History
from memsheriff.model.errors import DeniedError, RejectedError
from memsheriff.model.lifecycle import Resolution, Resolved
from memsheriff.model.proposals import Proposal, PullState, ValidationResult
from memsheriff.model.reasons import Reason, Rule, Why
from memsheriff.notify.comments import Comment
from memsheriff.notify.messages import keep, was_sent
from memsheriff.report.cases import load_case
from memsheriff.report.compose import culprit_comment
from memsheriff.report.notes import closing_note, replaced_note, stale_note
from memsheriff.report.proposal import validation_blocks
from memsheriff.text.document import Document
from memsheriff.text.markdown import to_markdown

log = logging.getLogger(__name__)

_VALIDATED = re.compile(r"^\*\*Validated\*\*[^\r\n]*", re.MULTILINE)
LONGEST_WAIT = timedelta(days=30)  # for a green job, once no draft is open


@contextmanager
def holding(context: ProjectContext, culprits: Iterable[str]) -> Iterator[None]:
    """The locks under which these culprits' blames change. An investigation's own lock comes first."""
    with ExitStack() as stack:
        for sha in sorted(set(culprits)):
            # By repository, since two pipelines that build it share its branches and pull requests.
            stack.enter_context(context.locks.hold(f"{context.project.repository.lower()} culprit {sha}"))
        yield


def follow_blame(context: ProjectContext, history: History, blame: Blame) -> bool:
    """True once there is nothing more to follow."""
    # Its answer was lost, and the investigation may have ended before it could look again.
    if (opening := blame.opening) and (found := context.github.find_pull_request(opening.branch)):
        blame = link_draft(context, opening, found)
    sharing = list(filter(None, map(context.investigations.get, blame.investigations)))
    resolved = resolution_of(context, history, blame.culprit, sharing)
    pull = _look_at_draft(context, blame)
    state = pull.state if pull else blame.pull_state
    is_cleared = resolved and resolved.resolution.clears_the_commit
    if (
        state is PullState.MERGED
        and not is_cleared
        and not any(i.has_outlived(blame.pull_request) for i in sharing)
    ):
        resolved = Resolved(Why.DRAFT_MERGED(pull=blame.pull_request or 0), resolution=Resolution.MERGED)
    blame = context.blames.save(replace(blame, resolved=resolved, pull_state=state))

    # A search that begins again, as at a retry, begins the wait again too.
    is_old = clock.now() - max([blame.blamed_at, *filter(None, (i.begun_at for i in sharing))]) > LONGEST_WAIT
    if context.project.mode.may_propose and not context.overrides.pause():
        close_replaced(context, blame)
        if pull and state is PullState.OPEN and resolved and not blame.has_closed:
            state = _close_for_good(context, blame, pull.number, resolved)
        elif pull and state is PullState.OPEN and not resolved:
            _refresh(context, context.blames.of(blame.culprit), pull, history.shas[-1])
        has_closed = blame.has_closed or (resolved is not None and state is PullState.CLOSED)
        notify_author(context, context.blames.update(blame.culprit, pull_state=state, has_closed=has_closed))
    elif (blame.notifies_author or blame.proposal) and not is_old:
        return False  # what we have written outside is put right once that is allowed again
    # A closed draft's job may yet turn green, or a person may yet say why.
    return (resolved is not None or is_old) and state is not PullState.OPEN


def link_draft(context: ProjectContext, proposal: Proposal, pull: PullRequest) -> Blame:
    """Makes this the culprit's one draft."""
    blame = context.blames.of(proposal.culprit)
    if blame.pull_request != pull.number:
        replaces = blame.pull_request if blame.pull_state is PullState.OPEN else None
        blame = replace(blame, replaces=replaces, has_closed=False, resolved=None)
        blame = replace(blame, stale=None, tried_onto=None, tried_at=None)
    proposal = replace(proposal, pull_request=pull.number, url=pull.url)
    return context.blames.save(replace(blame, opening=None, proposal=proposal, pull_state=pull.state))


def close_replaced(context: ProjectContext, blame: Blame) -> None:
    if blame.replaces and blame.proposal:
        if (pull := context.github.pull_request(blame.replaces)) and pull.state is PullState.OPEN:
            _close(context, pull.number, replaced_note(blame.proposal))
        context.blames.update(blame.culprit, replaces=None)


def notify_author(context: ProjectContext, blame: Blame) -> Reason | None:
    """Keeps the one comment on the culprit's pull request."""
    investigation = context.investigations.get(blame.investigations[0])
    if not (blame.notifies_author and blame.culprit_pull and investigation):
        return None
    is_elsewhere = investigation.is_range_given and blame.culprit not in investigation.confirmed
    if is_elsewhere and not blame.resolved and was_sent(context, Comment(blame.culprit_pull), blame.culprit):
        return None  # its proof stands while other ends are searched
    document = culprit_comment(load_case(context.database, replace(investigation, error=None)), blame)
    return keep(context, Comment(blame.culprit_pull), blame.culprit, document)


def _look_at_draft(context: ProjectContext, blame: Blame) -> PullRequest | None:
    """Also a closed one, since a person can open it again."""
    number = blame.pull_request
    if number and context.github.has_credentials and blame.pull_state is not PullState.MERGED:
        return context.github.pull_request(number)
    return None


def _close_for_good(context: ProjectContext, blame: Blame, number: int, resolved: Resolved) -> PullState:
    """A refusal is stored, so that no page or comment calls the draft closed. The next pass asks again."""
    try:
        _close(context, number, closing_note(resolved, blame.close_refusal))
    except (DeniedError, RejectedError) as error:
        refusal = Rule.CLOSE_REFUSED(error=str(error))
        context.blames.update(blame.culprit, stale=refusal)
        with suppress(DeniedError, RejectedError):
            keep(context, Comment(number), "closed", closing_note(resolved, refusal))
        return PullState.OPEN
    if blame.close_refusal:
        keep(context, Comment(number), "closed", closing_note(resolved))
        context.blames.update(blame.culprit, stale=None)
    return PullState.CLOSED


def _refresh(context: ProjectContext, before: Blame, pull: PullRequest, onto: str) -> None:
    after = refresh(context, before, pull, onto)
    stale = after.stale
    # One who has taken the draft over needs no note of that, and none of its end.
    news = stale or before.stale
    if stale != before.stale and news and news.rule != Rule.TAKEN_OVER.public_name:
        keep(context, Comment(pull.number), "stale", stale_note(stale), insist=stale is not None)
    _withdraw_validation(context, context.blames.save(after), pull)


def _withdraw_validation(context: ProjectContext, blame: Blame, pull: PullRequest) -> None:
    """A run speaks only for the commit that it ran on. The rest of the text may be a maintainer's by now."""
    proposal = blame.proposal
    if not (proposal and proposal.validation and proposal.is_validated and proposal.head):
        return
    if proposal.head == context.mirror.remote_branch(proposal.branch):
        return
    why = Why.MOVED_SINCE(commit=proposal.head[:10], build=proposal.validation.build or 0)
    moved = replace(
        proposal.validation, result=ValidationResult.NOT_RUN, reasons=(why,), build=None, sweep=None
    )
    proposal = replace(proposal, validation=moved)
    said = to_markdown(tuple(validation_blocks(proposal, is_offered=True))).strip()
    if (body := _VALIDATED.sub(lambda _: said, pull.body, count=1)) != pull.body:
        context.github.describe(pull.number, body)
    context.blames.update(blame.culprit, proposal=proposal)


def _close(context: ProjectContext, number: int, note: Document) -> None:
    """The note goes first, so that a draft is never closed without one."""
    keep(context, Comment(number), "closed", note, insist=True)
    context.github.close(number)
    log.info("Closed the draft #%d", number)
