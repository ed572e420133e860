"""Follows each blame to its end: refreshes or closes the draft, and keeps the culprit's comment true."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from memsheriff.commits import History
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.errors import Problems, RejectedError
from memsheriff.investigation import Proposal, PullState, Refusal
from memsheriff.remedy.annotate import annotate
from memsheriff.remedy.branch import TAKEN_OVER, refresh
from memsheriff.remedy.ending import ending_of
from memsheriff.report.cases import load_case
from memsheriff.report.compose import culprit_comment
from memsheriff.report.document import Document
from memsheriff.report.markdown import to_markdown
from memsheriff.report.notes import SIGNATURE, closing_note, replaced_note, stale_note
from memsheriff.report.proposal import validation_blocks
from memsheriff.store.follow_ups import Ending, Fate, FollowUp
from memsheriff.watch import Watch

log = logging.getLogger(__name__)

_LONGEST_WATCH = timedelta(days=30)  # for a green job, once no draft is open
_CLOSED = Ending(Fate.CLOSED, "The draft was closed.")


@contextmanager
def holding(watch: Watch, culprits: Iterable[str]) -> Iterator[None]:
    """The locks under which these culprits' follow-ups change. An investigation's own lock comes first."""
    with ExitStack() as stack:
        for sha in sorted(set(culprits)):
            # By repository, since two pipelines that build it share its branches and pull requests.
            stack.enter_context(watch.locks.hold(f"{watch.project.repository.lower()} culprit {sha}"))
        yield


def follow_through(watch: Watch) -> None:
    """Safe to repeat, and to kill anywhere. One that fails does not hold up the others."""
    if not (unfinished := watch.follow_ups.unfinished()):
        return
    history = watch.mirror.fetch()
    with Problems() as problems:
        for follow_up in unfinished:
            with problems.put_off():
                with holding(watch, [follow_up.culprit]):
                    _follow(watch, history, watch.follow_ups.of(follow_up.culprit))
                for investigation in filter(None, map(watch.investigations.get, follow_up.investigations)):
                    annotate(watch, investigation)


def _follow(watch: Watch, history: History, follow_up: FollowUp) -> None:
    # Its answer was lost, and the investigation may have ended before it could look again.
    if (opening := follow_up.opening) and (found := watch.github.find_pull_request(opening.branch)):
        follow_up = link_draft(watch, opening, found)
    ending = ending_of(watch, history, follow_up)
    pull = _look_at_draft(watch, follow_up, ending)
    state = pull.state if pull else follow_up.pull_state
    if state is PullState.MERGED and not (ending and ending.fate.clears_the_commit):
        ending = Ending(Fate.MERGED, f"The draft #{follow_up.pull_request} was merged.")
    # A closed draft's job may yet turn green, or a person may yet say why.
    shown = ending or (_CLOSED if state is PullState.CLOSED else None)
    follow_up = watch.follow_ups.save(replace(follow_up, ending=shown, pull_state=state))

    is_old = datetime.now(UTC) - follow_up.blamed_at > _LONGEST_WATCH
    if watch.project.mode.may_propose and not watch.oversight.pause():
        close_replaced(watch, follow_up)
        if pull and state is PullState.OPEN and ending and not follow_up.has_closed:
            _close(watch, pull.number, closing_note(ending))
            state = PullState.CLOSED
        elif pull and state is PullState.OPEN and not ending:
            _refresh(watch, watch.follow_ups.of(follow_up.culprit), pull, history.shas[-1])
        has_closed = follow_up.has_closed or (ending is not None and state is PullState.CLOSED)
        tell_the_author(
            watch, watch.follow_ups.update(follow_up.culprit, pull_state=state, has_closed=has_closed)
        )
    elif (follow_up.comment is not None or follow_up.proposal) and not is_old:
        return  # what we have written outside is put right once that is allowed again
    if ending or (is_old and state is not PullState.OPEN):
        watch.follow_ups.update(follow_up.culprit, is_done=True)


def link_draft(watch: Watch, proposal: Proposal, pull: PullRequest) -> FollowUp:
    """Makes this the culprit's one draft."""
    follow_up = watch.follow_ups.of(proposal.culprit)
    if follow_up.pull_request != pull.number:
        replaces = follow_up.pull_request if follow_up.pull_state is PullState.OPEN else None
        follow_up = replace(follow_up, replaces=replaces, has_closed=False, ending=None)
        follow_up = replace(follow_up, stale=None, tried_onto=None, tried_at=None)
    proposal = replace(proposal, pull_request=pull.number, url=pull.url)
    return watch.follow_ups.save(replace(follow_up, opening=None, proposal=proposal, pull_state=pull.state))


def _look_at_draft(watch: Watch, follow_up: FollowUp, ending: Ending | None) -> PullRequest | None:
    """A closed one is read again only at the end, in case a person has reopened and merged it."""
    number = follow_up.pull_request
    if number and watch.github.has_credentials and (ending or follow_up.pull_state is PullState.OPEN):
        return watch.github.pull_request(number)
    return None


def _refresh(watch: Watch, before: FollowUp, pull: PullRequest, onto: str) -> None:
    after = refresh(watch, before, pull, onto)
    stale = after.stale
    if stale != before.stale and not (stale and stale.rule == TAKEN_OVER):
        _comment(watch, pull.number, "stale", stale_note(stale), create=stale is not None)
    watch.follow_ups.save(after)


def close_replaced(watch: Watch, follow_up: FollowUp) -> None:
    if follow_up.replaces and follow_up.proposal:
        if (pull := watch.github.pull_request(follow_up.replaces)) and pull.state is PullState.OPEN:
            _close(watch, pull.number, replaced_note(follow_up.proposal))
        watch.follow_ups.update(follow_up.culprit, replaces=None)


def _close(watch: Watch, number: int, note: Document) -> None:
    """The note goes first, so that a draft is never closed without one."""
    _comment(watch, number, "closed", note)
    watch.github.close(number)
    log.info("Closed the draft #%d", number)


def tell_the_author(watch: Watch, follow_up: FollowUp) -> Refusal | None:
    """Keeps the one comment on the culprit's pull request. If a person deletes it, it stays deleted."""
    investigation = watch.investigations.get(follow_up.investigations[0])
    if follow_up.comment is None or not (follow_up.culprit_pull and investigation):
        return None
    document = culprit_comment(load_case(watch.database, replace(investigation, error=None)), follow_up)
    digest = hashlib.sha256(to_markdown(document).encode()).hexdigest()
    if digest == follow_up.comment:
        return None
    refusal = _comment(
        watch, follow_up.culprit_pull, follow_up.culprit, document, create=not follow_up.comment
    )
    watch.follow_ups.update(follow_up.culprit, comment=digest)
    return refusal


def tell_of_validation(watch: Watch, number: int, investigation: int, proposal: Proposal) -> None:
    note = (*validation_blocks(proposal, is_offered=True), SIGNATURE)
    _comment(watch, number, f"validation-{investigation}", note)


def _comment(watch: Watch, number: int, name: str, note: Document, *, create: bool = True) -> Refusal | None:
    try:
        watch.github.keep_comment(number, name, to_markdown(note), create=create)
    except RejectedError as error:  # such as in a locked conversation
        log.warning("%s", error)
        return Refusal("no_comment", f"`{error}`")
    return None
