"""Carries commands from GitHub's comments to the actions, and answers them.

A delivery only says which comment to read. Its text, its writer and their permission come from GitHub.
All `contexts` are of one repository.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from memsheriff.commands import accept, actions, replies
from memsheriff.commands.actions import Asker
from memsheriff.commands.parse import Command, Typo, commands_in
from memsheriff.commands.target import Target, by_number, of_pull_request
from memsheriff.context import ProjectContext
from memsheriff.edges import clock
from memsheriff.edges.github.client import NotYetError
from memsheriff.edges.github.payloads import DatedComment
from memsheriff.investigate.advance import advance
from memsheriff.investigate.follow import follow_through
from memsheriff.model.audit import AuditEntry
from memsheriff.model.errors import MemsheriffError, Problems
from memsheriff.model.lifecycle import Resolution
from memsheriff.model.proposals import Remedy
from memsheriff.model.reasons import Refusal
from memsheriff.notify.comments import Comment
from memsheriff.notify.messages import keep
from memsheriff.report.cases import load_case
from memsheriff.report.notes import SIGNATURE
from memsheriff.text.document import Block

_POLL_OVERLAP = timedelta(minutes=1)  # a comment can appear in the list a little after its time
_OLDEST = timedelta(days=1)  # after a long outage, whoever asked has moved on
_MOST_FROM_A_VISITOR = 5  # in an hour, so that nobody can spend our rate limit
_MOST_LISTED = 10
_NO_PERMISSION = Refusal("permission", "This needs write permission on the repository.")
_PERMISSION_UNKNOWN = Refusal(
    "permission_unknown", "GitHub does not let memsheriff look up who has write permission here."
)
_NO_TARGET = Refusal(
    "no_investigation",
    "No investigation concerns this page. Add `on N`, with a number that `/memsheriff status` lists.",
)
_NOTHING_MOVED = Refusal("nothing_to_accept", "memsheriff has reported no moved reading on this page.")


@dataclass(frozen=True)
class _Request:
    command: Command | Typo
    entries: tuple[AuditEntry, ...]  # one for each pipeline that it concerns
    target: Target | None = None
    is_maintainer: bool = False


def poll_comments(contexts: Sequence[ProjectContext]) -> None:
    """GitHub never repeats a delivery that failed. What was written before the first poll is left alone."""
    context = contexts[0]
    began_at, polled_to = context.inbox.cursor()
    since = max(polled_to - _POLL_OVERLAP, clock.now() - _OLDEST)
    comments = list(context.github.comments_since(since))
    wanted = [
        comment.id for comment in comments if comment.created_at >= began_at and commands_in(comment.body)
    ]
    context.inbox.add_polled(wanted, polled_to)
    if any(one.project.mode.may_propose and not one.overrides.pause() for one in contexts):
        # Before the cursor moves, so that a failure here is made good.
        context.github.remove_repeats(comments)
    context.inbox.add_polled([], max([polled_to, *(comment.updated_at for comment in comments)]))


def answer_comments(contexts: Sequence[ProjectContext]) -> None:
    """All commands act, in the order written, before any is answered, so that no reply holds up a `pause`."""
    context, obeyed = contexts[0], []
    with Problems() as problems, context.exclusive("comments"):
        for number in context.inbox.unhandled():
            with problems.put_off(), suppress(NotYetError):
                comment = context.github.comment(number)
                if comment and _counts(context, comment) and (requests := _obey(contexts, comment)):
                    obeyed.append((comment, requests))
                else:
                    context.inbox.mark_handled(number)
        for comment, requests in obeyed:
            with problems.put_off():
                _answer(contexts, comment, requests)
                context.inbox.mark_handled(comment.id)


def _counts(context: ProjectContext, comment: DatedComment) -> bool:
    # Anyone with write access can edit another's comment, so an edited one is nobody's word.
    is_new = not comment.is_edited and clock.now() - comment.created_at < _OLDEST
    return bool(is_new and comment.user and not comment.user.is_bot and not context.github.is_ours(comment))


def _obey(contexts: Sequence[ProjectContext], comment: DatedComment) -> list[_Request]:
    assert comment.user, "it counts"
    login, first, key = comment.user.login, contexts[0], f"github:{comment.id}"
    is_maintainer = first.github.may_write(login)
    if not is_maintainer:
        earlier = first.overrides.asked_by(login, clock.now() - timedelta(hours=1))
        others = sum(not (entry.key or "").startswith(f"{key}:") for entry in earlier)
        if others >= _MOST_FROM_A_VISITOR:
            return []
    return [
        _request(contexts, Asker(login, "github", f"{key}:{index}"), command, comment.issue, is_maintainer)
        for index, command in enumerate(commands_in(comment.body))
    ]


def _request(
    contexts: Sequence[ProjectContext],
    asker: Asker,
    command: Command | Typo,
    issue: int,
    is_maintainer: bool | None,
) -> _Request:
    def unchanged(name: str, refusal: Refusal | None = None, target: Target | None = None) -> _Request:
        return _Request(
            command, (actions.note(contexts[0], asker, name, refusal),), target, bool(is_maintainer)
        )

    if isinstance(command, Typo) or command.name == "help":
        return unchanged("help")
    name, number = command.name, command.investigation
    # A visitor learns only of the investigation that concerns the page on which they ask.
    if not is_maintainer and (name != "status" or number is not None):
        return unchanged(name, _PERMISSION_UNKNOWN if is_maintainer is None else _NO_PERMISSION)
    if name in ("pause", "resume"):
        switch = actions.pause if name == "pause" else actions.resume
        return _Request(command, tuple(switch(context, asker) for context in contexts))
    if name == "check":
        return _Request(command, tuple(accept.check(context, asker, issue) for context in contexts))
    target = of_pull_request(contexts, issue) if number is None else by_number(contexts, number)
    if name == "status" and (target or number is None):
        return unchanged(name, target=target)
    if name == "accept" and number is None and not target:
        entries = tuple(
            filter(None, (accept.accept_before_merge(context, asker, issue) for context in contexts))
        )
        return _Request(command, entries) if entries else unchanged(name, _NOTHING_MOVED)
    if not target:
        unknown = Refusal(_NO_TARGET.rule, f"There is no investigation {number} of this repository.")
        return unchanged(name, _NO_TARGET if number is None else unknown)
    return _Request(command, (_act(target, asker, command),), target)


def _act(target: Target, asker: Asker, command: Command) -> AuditEntry:
    where, commit = (target.context, asker, target.investigation), command.commit or target.commit
    match command.name:
        case "bisect":
            return actions.bisect(*where, command.ends)
        case "accept":
            return accept.accept(*where)
        case "retry":
            return actions.retry(*where)
        case "wrong":
            return actions.wrong(*where, commit)
        case "flake":
            return actions.dismiss(*where, Resolution.FLAKE)
        case "fixed-by":
            return actions.dismiss(*where, Resolution.FIXED, command.fix)
        case _:
            return actions.ask_for(*where, Remedy(command.name), commit)


def _answer(contexts: Sequence[ProjectContext], comment: DatedComment, requests: list[_Request]) -> None:
    """A reaction and a reply are writes, so a mode that allows no comments obeys in silence."""
    concerned = [request.target.context for request in requests if request.target] or contexts
    speaker = next((context for context in concerned if context.project.mode.may_propose), None)
    if speaker:
        is_amiss = any(isinstance(r.command, Typo) or r.entries[0].rule for r in requests)
        speaker.github.react(comment.id, "confused" if is_amiss else "+1")
    changed = [
        r.target for r in requests if r.target and r.entries[0].investigation and not r.entries[0].rule
    ]
    for target in changed:
        # Taken now, so that the reply can say what came of it. The periodic pass tries again if it fails.
        with suppress(MemsheriffError):
            advance(target.context, target.investigation)
            follow_through(target.context)
    for target in (r.target for r in requests if r.target and r.entries[0].action == "status"):
        _look_at_drafts(target)
    if speaker:
        reply = (*_reply(contexts, requests, changed), SIGNATURE)
        keep(speaker, Comment(comment.issue), f"reply:{comment.id}", reply)


def _look_at_drafts(target: Target) -> None:
    """A person may have closed or reopened one, and GitHub never repeats a delivery that failed."""
    context = target.context
    drafted = [blame for blame in context.blames.of_investigation(target.investigation) if blame.pull_request]
    with suppress(MemsheriffError):
        for blame in drafted:
            pull = context.github.pull_request(blame.pull_request or 0)
            if pull and pull.state is not blame.pull_state:
                context.blames.follow_again(blame.culprit)
                follow_through(context)


def _reply(
    contexts: Sequence[ProjectContext], requests: list[_Request], changed: list[Target]
) -> Iterator[Block]:
    shown = {target.investigation: target for target in changed}
    wants_help = False
    for request in requests:
        command = request.command
        if isinstance(command, Typo):
            yield replies.not_understood(command.closest)
        if isinstance(command, Typo) or command.name == "help":
            wants_help = True
        elif command.name != "status" or request.entries[0].rule:
            yield from map(replies.receipt, request.entries)
        elif request.target:
            shown[request.target.investigation] = request.target
        else:
            yield from _overview(contexts, request.is_maintainer)
    for target in shown.values():
        context = target.context
        blame = context.blames.get(target.commit) if target.commit else None
        if found := context.investigations.get(target.investigation):
            yield from replies.status(load_case(context.database, found), blame, context.overrides.pause())
    if wants_help:
        yield from replies.HELP


def _overview(contexts: Sequence[ProjectContext], is_maintainer: bool) -> Iterator[Block]:
    yield replies.NOTHING_HERE
    for context in contexts if is_maintainer else ():
        newest = context.investigations.newest(_MOST_LISTED, project=context.pipeline)
        cases = [load_case(context.database, investigation) for investigation in newest]
        yield from replies.overview(context.project, cases, context.overrides.pause())
