"""The GitHub stand-in's state, and what people do to it. Each deed sends its signed webhook."""

import hashlib
import hmac
import json
import threading
import uuid
from contextlib import suppress

import httpx

from memsheriff.sandbox.github_shapes import Comment, Pull, Shapes
from memsheriff.sandbox.origin import Origin
from memsheriff.sandbox.pipeline import Json, Webhook, plain_client


class Forge:
    def __init__(self, origin: Origin, url: str) -> None:
        self.origin, self.url = origin, url
        self.pulls: dict[int, Pull] = {}
        self.comments: list[Comment] = []
        self.webhook: Webhook | None = None
        self.shapes = Shapes(url, origin.name)
        self._lock = threading.RLock()
        self._last_comment = 2**32  # GitHub's ids have outgrown 32 bits

    def merge(
        self, title: str, files: dict[str, str] | None = None, *, body: str = "", labels: tuple[str, ...] = ()
    ) -> str:
        """Lands a contributor's pull request as one squashed commit."""
        pull = self.open(title, body)
        pull.labels = labels
        return self._land(pull, files)

    def open(self, title: str, body: str = "", author: str = "contributor") -> Pull:
        with self._lock:
            number = self._next_number()
            pull = self.pulls[number] = Pull(number, title, body, f"change-{number}", "0" * 40, author)
        return pull

    def accept(self, pull: Pull, files: dict[str, str] | None = None) -> str:
        """A maintainer merges an open pull request: its branch if it has one, and `files`."""
        if head := self.head_of(pull):
            patch = self.origin.git.run("diff", "--binary", f"refs/heads/{pull.base}...{head}")[1]
            self.origin.author.run("apply", stdin=patch)
        sha = self._land(pull, files)
        self.deliver("pull_request", self.shapes.pull_event("closed", pull, "maintainer"))
        return sha

    def close(self, pull: Pull) -> None:
        pull.state = "closed"
        self.deliver("pull_request", self.shapes.pull_event("closed", pull, "maintainer"))

    def say(self, number: int, body: str, author: str = "maintainer") -> Comment:
        with self._lock:
            self._last_comment += 1
            self.comments.append(comment := Comment(self._last_comment, number, body, author))
        if self.webhook:
            self.deliver("issue_comment", self.shapes.comment_event("created", comment, self.pulls[number]))
        return comment

    def edit(self, comment: Comment, body: str) -> None:
        comment.edit(body)
        self.deliver("issue_comment", self.shapes.comment_event("edited", comment, self.pulls[comment.issue]))

    def head_of(self, pull: Pull) -> str | None:
        """The tip of its branch, which GitHub copies into the base's repository."""
        git, ref = self.origin.git, f"refs/heads/{pull.head}"
        home = self.origin.repository(pull.fork or self.origin.name)
        if (sha := home.find(ref)) and pull.fork:
            git.run("fetch", "--quiet", "--", str(home.path), f"+{ref}:refs/pull/{pull.number}/head")
        return sha

    def deliver(self, event: str, payload: Json) -> httpx.Response | None:
        """Once only: GitHub does not repeat a delivery that fails."""
        if webhook := self.webhook:
            body = json.dumps(payload).encode()
            digest = hmac.new(webhook.secret.encode(), body, hashlib.sha256).hexdigest()
            headers = {
                "Content-Type": "application/json",
                "X-GitHub-Event": event,
                "X-GitHub-Delivery": str(uuid.uuid4()),
                "X-Hub-Signature-256": f"sha256={digest}",
            }
            with suppress(httpx.HTTPError), plain_client() as client:
                return client.post(webhook.url, content=body, headers=headers)
        return None

    def _land(self, pull: Pull, files: dict[str, str] | None) -> str:
        pull.sha = self.origin.commit(f"{pull.title} (#{pull.number})", files)
        pull.state, pull.merged = "closed", True
        return pull.sha

    def _next_number(self) -> int:
        return max(self.pulls, default=200) + 1
