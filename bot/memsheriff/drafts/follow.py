"""Follows each blame to its end: refreshes or closes the draft, and keeps the culprit's comment true."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta

from memsheriff.context import ProjectContext
from memsheriff.drafts.branch import TAKEN_OVER, refresh
from memsheriff.drafts.resolution import ending_of
from memsheriff.edges import clock
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.blame import Blame, Ending, Fate
from memsheriff.model.commits import History
from memsheriff.model.errors import Problems, RejectedError
from memsheriff.model.proposals import Proposal, PullState
from memsheriff.model.reasons import Refusal
from memsheriff.notify.annotations import annotate
from memsheriff.report.cases import load_case
from memsheriff.report.compose import culprit_comment
from memsheriff.report.notes import SIGNATURE, closing_note, replaced_note, stale_note
from memsheriff.report.proposal import validation_blocks
from memsheriff.text.document import Document
from memsheriff.text.markdown import to_markdown

log = logging.getLogger(__name__)

_LONGEST_WATCH = timedelta(days=30)  # for a green job, once no draft is open
_CLOSED = Ending(Fate.CLOSED, "The draft was closed.")


@contextmanager
def holding(context: ProjectContext, culprits: Iterable[str]) -> Iterator[None]:
    """The locks under which these culprits' follow-ups change. An investigation's own lock comes first."""
    with ExitStack() as stack:
        for sha in sorted(set(culprits)):
            # By repository, since two pipelines that build it share its branches and pull requests.
            stack.enter_context(context.locks.hold(f"{context.project.repository.lower()} culprit {sha}"))
        yield


def follow_through(context: ProjectContext) -> None:
    """Safe to repeat, and to kill anywhere. One that fails does not hold up the others."""
    if not (unfinished := context.blames.unfinished()):
        return
    history = context.mirror.fetch()
    with Problems() as problems:
        for blame in unfinished:
            with problems.put_off():
                with holding(context, [blame.culprit]):
                    _follow(context, history, context.blames.of(blame.culprit))
                for investigation in filter(None, map(context.investigations.get, blame.investigations)):
                    annotate(context, investigation)


def _follow(context: ProjectContext, history: History, blame: Blame) -> None:
    # Its answer was lost, and the investigation may have ended before it could look again.
    if (opening := blame.opening) and (found := context.github.find_pull_request(opening.branch)):
        blame = link_draft(context, opening, found)
    ending = ending_of(context, history, blame)
    pull = _look_at_draft(context, blame, ending)
    state = pull.state if pull else blame.pull_state
    if state is PullState.MERGED and not (ending and ending.fate.clears_the_commit):
        ending = Ending(Fate.MERGED, f"The draft #{blame.pull_request} was merged.")
    # A closed draft's job may yet turn green, or a person may yet say why.
    shown = ending or (_CLOSED if state is PullState.CLOSED else None)
    blame = context.blames.save(replace(blame, ending=shown, pull_state=state))

    is_old = clock.now() - blame.blamed_at > _LONGEST_WATCH
    if context.project.mode.may_propose and not context.overrides.pause():
        close_replaced(context, blame)
        if pull and state is PullState.OPEN and ending and not blame.has_closed:
            _close(context, pull.number, closing_note(ending))
            state = PullState.CLOSED
        elif pull and state is PullState.OPEN and not ending:
            _refresh(context, context.blames.of(blame.culprit), pull, history.shas[-1])
        has_closed = blame.has_closed or (ending is not None and state is PullState.CLOSED)
        tell_the_author(
            context, context.blames.update(blame.culprit, pull_state=state, has_closed=has_closed)
        )
    elif (blame.comment is not None or blame.proposal) and not is_old:
        return  # what we have written outside is put right once that is allowed again
    if ending or (is_old and state is not PullState.OPEN):
        context.blames.update(blame.culprit, is_done=True)


def link_draft(context: ProjectContext, proposal: Proposal, pull: PullRequest) -> Blame:
    """Makes this the culprit's one draft."""
    blame = context.blames.of(proposal.culprit)
    if blame.pull_request != pull.number:
        replaces = blame.pull_request if blame.pull_state is PullState.OPEN else None
        blame = replace(blame, replaces=replaces, has_closed=False, ending=None)
        blame = replace(blame, stale=None, tried_onto=None, tried_at=None)
    proposal = replace(proposal, pull_request=pull.number, url=pull.url)
    return context.blames.save(replace(blame, opening=None, proposal=proposal, pull_state=pull.state))


def _look_at_draft(context: ProjectContext, blame: Blame, ending: Ending | None) -> PullRequest | None:
    """A closed one is read again only at the end, in case a person has reopened and merged it."""
    number = blame.pull_request
    if number and context.github.has_credentials and (ending or blame.pull_state is PullState.OPEN):
        return context.github.pull_request(number)
    return None


def _refresh(context: ProjectContext, before: Blame, pull: PullRequest, onto: str) -> None:
    after = refresh(context, before, pull, onto)
    stale = after.stale
    if stale != before.stale and not (stale and stale.rule == TAKEN_OVER):
        _comment(context, pull.number, "stale", stale_note(stale), create=stale is not None)
    context.blames.save(after)


def close_replaced(context: ProjectContext, blame: Blame) -> None:
    if blame.replaces and blame.proposal:
        if (pull := context.github.pull_request(blame.replaces)) and pull.state is PullState.OPEN:
            _close(context, pull.number, replaced_note(blame.proposal))
        context.blames.update(blame.culprit, replaces=None)


def _close(context: ProjectContext, number: int, note: Document) -> None:
    """The note goes first, so that a draft is never closed without one."""
    _comment(context, number, "closed", note)
    context.github.close(number)
    log.info("Closed the draft #%d", number)


def tell_the_author(context: ProjectContext, blame: Blame) -> Refusal | None:
    """Keeps the one comment on the culprit's pull request. If a person deletes it, it stays deleted."""
    investigation = context.investigations.get(blame.investigations[0])
    if blame.comment is None or not (blame.culprit_pull and investigation):
        return None
    document = culprit_comment(load_case(context.database, replace(investigation, error=None)), blame)
    digest = hashlib.sha256(to_markdown(document).encode()).hexdigest()
    if digest == blame.comment:
        return None
    refusal = _comment(context, blame.culprit_pull, blame.culprit, document, create=not blame.comment)
    context.blames.update(blame.culprit, comment=digest)
    return refusal


def tell_of_validation(context: ProjectContext, number: int, investigation: int, proposal: Proposal) -> None:
    note = (*validation_blocks(proposal, is_offered=True), SIGNATURE)
    _comment(context, number, f"validation-{investigation}", note)


def _comment(
    context: ProjectContext, number: int, name: str, note: Document, *, create: bool = True
) -> Refusal | None:
    try:
        context.github.keep_comment(number, name, to_markdown(note), create=create)
    except RejectedError as error:  # such as in a locked conversation
        log.warning("%s", error)
        return Refusal("no_comment", f"`{error}`")
    return None
