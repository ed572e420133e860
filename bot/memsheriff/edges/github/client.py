"""The GitHub calls that memsheriff makes, for one project."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count, islice
from time import monotonic
from typing import TypeVar
from urllib.parse import quote

from github import Auth

from memsheriff.config import Project
from memsheriff.edges.github.api import Api
from memsheriff.edges.github.credentials import Credentials
from memsheriff.edges.github.payloads import Comment, Compared, DatedComment, Payload, Permission, PullRequest
from memsheriff.model.errors import DeniedError, OutsideError, RejectedError

T = TypeVar("T")

MARKER = "<!-- memsheriff:"
_LAST_MARKER = re.compile(rf"{MARKER}(\S+) -->\s*\Z")
_PAGE = 100
# vLLM has thousands open. A fix for a fresh regression is among those that were touched last.
_MOST_OPEN_PULLS = 300
_LONGEST_TITLE = 256
_LONGEST_LAG_SECONDS = 60


class NotYetError(OutsideError):
    """A webhook can arrive before the API knows of what it names."""


class GitHub:
    def __init__(self, api: Api, credentials: Credentials | None, project: Project) -> None:
        self._api, self._credentials, self._project = api, credentials, project
        self._known_single: set[int] = set()
        self._first_missed: dict[int, float] = {}  # by comment

    @property
    def has_credentials(self) -> bool:
        return self._credentials is not None

    def pull_request(self, number: int) -> PullRequest | None:
        with suppress(RejectedError):
            return self._call(PullRequest, f"read #{number}", "GET", f"pulls/{number}")
        return None

    def merged_by(self, sha: str) -> PullRequest | None:
        """The pull request that brought a commit to its branch."""
        with suppress(RejectedError):
            pulls = self._list(list[PullRequest], "find the commit's pull request", f"commits/{sha}/pulls")
            # A fork is also told of its parent's pull requests, whose numbers mean something else here.
            merged = (pull for pull in pulls if pull.merged_at and pull.base.is_in(self._project.repository))
            return min(merged, key=lambda pull: pull.base.ref != self._project.branch, default=None)
        return None

    def merge_base(self, sha: str) -> str | None:
        """Of a commit and the watched branch."""
        path = f"compare/{quote(self._project.branch)}...{quote(sha, safe='')}"
        with suppress(RejectedError):
            return self._call(Compared, "find a merge base", "GET", path, per_page=1).merge_base_commit.sha
        return None

    def open_pull_requests(self) -> list[PullRequest]:
        order = {"state": "open", "base": self._project.branch, "sort": "updated", "direction": "desc"}
        pulls = self._list(list[PullRequest], "list pull requests", "pulls", **order)
        return list(islice(pulls, _MOST_OPEN_PULLS))

    def find_pull_request(self, branch: str) -> PullRequest | None:
        """Closed ones count: what a maintainer has closed is never opened again."""
        wanted = {"state": "all", "head": self._head(branch), "base": self._project.branch}
        return next(self._list(list[PullRequest], "list pull requests", "pulls", **wanted), None)

    def open_draft(self, *, branch: str, title: str, body: str) -> PullRequest:
        project, purpose = self._project, "open a draft pull request"
        title = title[:_LONGEST_TITLE]
        draft = {"title": title, "body": body, "head": branch, "base": project.branch, "draft": True}
        if not project.fork:
            return self._call(PullRequest, purpose, "POST", "pulls", **draft)
        draft |= {"head": self._head(branch), "head_repo": project.fork}
        try:
            return self._call(PullRequest, purpose, "POST", "pulls", **draft, maintainer_can_modify=True)
        except RejectedError as error:
            if "fork_collab" not in str(error):  # we may push to the fork, but not let others do so
                raise
            return self._call(PullRequest, purpose, "POST", "pulls", **draft, maintainer_can_modify=False)

    def close(self, number: int) -> None:
        self._call(PullRequest, f"close #{number}", "PATCH", f"pulls/{number}", state="closed")

    def reopen(self, number: int) -> PullRequest:
        return self._call(PullRequest, f"reopen #{number}", "PATCH", f"pulls/{number}", state="open")

    def describe(self, number: int, body: str) -> None:
        self._call(PullRequest, f"edit #{number}", "PATCH", f"pulls/{number}", body=body)

    def keep_comment(self, number: int, name: str, body: str, *, create: bool = True) -> None:
        """Makes our one comment of that hidden name hold `body`."""
        purpose, path, marker = f"comment on #{number}", f"issues/{number}/comments", f"{MARKER}{name} -->"
        marked = (c for c in self._list(list[Comment], purpose, path) if c.body.rstrip().endswith(marker))
        ours = next(filter(self.is_ours, marked), None)  # anyone can paste the marker
        body = f"{body}\n\n{marker}"
        if not ours and create:
            self._call(Comment, purpose, "POST", path, body=body)
        elif ours and ours.body != body:
            self._call(Comment, purpose, "PATCH", f"issues/comments/{ours.id}", body=body)

    def remove_repeats(self, recent: Sequence[DatedComment]) -> None:
        """A request that was given up for lost can still arrive, after the one that replaced it."""
        ours = [comment for comment in recent if self.is_ours(comment)]
        for number in {comment.issue for comment in ours if comment.id not in self._known_single}:
            purpose, markers = f"remove a repeated comment from #{number}", set()
            with suppress(RejectedError):
                listed = list(self._list(list[Comment], purpose, f"issues/{number}/comments"))
                for comment in filter(self.is_ours, listed):
                    if (found := _LAST_MARKER.search(comment.body)) and found[1] in markers:
                        self._call(type(None), purpose, "DELETE", f"issues/comments/{comment.id}")
                    markers.add(found and found[1])
            self._known_single |= {comment.id for comment in ours if comment.issue == number}
        self._known_single &= {comment.id for comment in ours}

    def is_ours(self, comment: Comment) -> bool:
        """A token's user may be a person, who also writes comments of their own."""
        if not (comment.user and MARKER in comment.body and self._credentials):
            return False
        return comment.user.login.lower() == self._credentials.login(self._project.repository).lower()

    def comment(self, comment: int) -> DatedComment | None:
        """None if it is deleted, which shows only in its staying away."""
        found = None
        try:
            found = self._call(DatedComment, "read a comment", "GET", f"issues/comments/{comment}")
        except RejectedError as error:
            since = self._first_missed.setdefault(comment, monotonic())
            if monotonic() - since < _LONGEST_LAG_SECONDS:
                raise NotYetError(str(error)) from error
        self._first_missed.pop(comment, None)
        return found

    def comments_since(self, time: datetime) -> Iterator[DatedComment]:
        since = time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return self._list(list[DatedComment], "list comments", "issues/comments", since=since)

    def react(self, comment: int, content: str) -> None:
        """GitHub keeps one of a kind, so this needs no look first. The reply matters more than it does."""
        with suppress(RejectedError, DeniedError):
            self._call(Payload, "react", "POST", f"issues/comments/{comment}/reactions", content=content)

    def may_write(self, login: str) -> bool | None:
        """None if GitHub will not tell us, as when our own token may write only to a fork."""
        path = f"collaborators/{quote(login, safe='')}/permission"
        try:
            return self._call(Permission, "look up a permission", "GET", path).permission in (
                "admin",
                "write",
            )
        except RejectedError:
            return False
        except DeniedError as error:
            if error.status == 401:
                raise
            return None

    def _head(self, branch: str) -> str:
        return f"{(self._project.fork or self._project.repository).partition('/')[0]}:{branch}"

    def _list(self, kind: type[list[T]], purpose: str, path: str, **query: object) -> Iterator[T]:
        # By number, since the links in an answer name the host that GitHub believes it has.
        for page in count(1):
            items = self._call(kind, purpose, "GET", path, **query, per_page=_PAGE, page=page)
            yield from items
            if len(items) < _PAGE:
                return

    def _call(self, kind: type[T], purpose: str, method: str, path: str, /, **fields: object) -> T:
        name = self._project.repository
        if not self._credentials:
            raise OutsideError(f"cannot {purpose}: neither MEMSHERIFF_GITHUB_TOKEN nor an App is set")
        auth = Auth.Token(self._credentials.token(name))
        try:
            return self._api.call(kind, purpose, auth, method, f"/repos/{name}/{path}", fields)
        except DeniedError:
            self._credentials.forget(name)  # an App's next token has the permissions granted since
            raise
