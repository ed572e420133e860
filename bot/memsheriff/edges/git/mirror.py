"""Our own bare copy of the watched branch, and the only place from which we push."""

import base64
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from memsheriff.edges.git.repository import GitError, Repository
from memsheriff.edges.shared import InMemory, Shared
from memsheriff.model.commits import History
from memsheriff_probes.logs.errors import excerpt

# The first fetch of a large project takes minutes. This only ends a transfer that has stalled.
_STALL = {"GIT_HTTP_LOW_SPEED_LIMIT": "1000", "GIT_HTTP_LOW_SPEED_TIME": "120"}
# GitHub reports its own troubles as rejections too. In a large repository its check of workflows times out.
_PASSING = re.compile(r"timeout|timed out|internal server error|cannot lock ref|failed to |^fail\w*$", re.I)
_OTHER_HASH = re.compile(r"mismatched algorithms: client \w+; server (\w+)")
_BAD_TOKEN = re.compile("could not read Username|Authentication failed")
_NO_PERMISSION = re.compile("returned error: 403|Repository not found")


class PushRefusedError(GitError):
    """The remote answered, and will answer the same again."""


class TokenRefusedError(GitError):
    pass


class BranchMovedError(GitError):
    pass


class Mirror:
    def __init__(
        self,
        folder: Path,
        base_url: str,
        name: str,
        branch: str,
        token_for: Callable[[str], str] | None,
        fork: str | None = None,
        shared: Shared | None = None,
    ) -> None:
        """`token_for` is asked before each transfer, since an App's tokens expire."""
        is_local = "://" not in base_url and ":" not in base_url.partition("/")[0]
        base = str(Path(base_url).absolute()) if is_local else base_url
        self._base = f"{base.rstrip('/')}{'' if base.endswith(':') else '/'}"
        self._name, self._home = name, fork or name  # our own branches are at home
        self._ref, self._token_for = f"refs/heads/{branch}", token_for
        self._history = History(())
        # How often any worker has seen the branch move, and how many of those moves this mirror holds.
        self._shared, self._moves = shared or InMemory(), 0
        digest = hashlib.sha256(self._url(name).encode()).hexdigest()[:8]
        path = (folder / f"{name.replace('/', '+')}-{digest}.git").absolute()
        # Named outright, or git would take a half-made mirror for a folder of the checkout around it.
        self.repository = Repository(path, {"GIT_DIR": str(path)})

    def history(self) -> History:
        """As of the last fetch by any worker, since the store may name each commit that one has seen."""
        is_current = self._shared.read().values.get("moves", 0) == self._moves
        return self._as_fetched() if is_current and self._exists else self.fetch()

    def fetch(self) -> History:
        before = self._shared.read().values.get("moves", 0)
        self._fetch(self._name, f"+{self._ref}:{self._ref}")
        history = self._as_fetched()
        with self._shared.edit() as (known, _):
            was_overtaken = (moves := known.get("moves", 0)) != before
            if known.get("tip") != history.tip:
                known.update(tip=history.tip, moves=moves + 1)
            self._moves = before if was_overtaken else known.get("moves", 0)
        return history

    def _as_fetched(self) -> History:
        tip, history = self.repository.find(self._ref) if self._exists else None, self._history
        if tip != history.tip:
            history = self._history = History(self.repository.first_parents(tip) if tip else ())
        return history

    def file_as_fetched(self, path: str) -> str | None:
        """At the branch's tip, without asking the remote. None before the first fetch, or if it has none."""
        if not self._exists:
            return None
        status, content = self.repository.run("cat-file", "blob", f"{self._ref}:{path}", tolerate=[128])
        return None if status else content.decode(errors="replace")

    def remote_branch(self, branch: str) -> str | None:
        """Fetches one of our branches, if the remote has it, and gives its commit."""
        ref, copy = f"refs/heads/{branch}", f"refs/remotes/home/{branch}"
        # Without `--heads` the remote lists all that it has, which includes every pull request.
        listing = ("ls-remote", "--heads", "--", self._url(self._home), ref)
        if not self._transfer(self._home, *listing)[1]:
            return None
        self._fetch(self._home, f"+{ref}:{copy}")
        return self.repository.find(copy)

    def adopt(self, scratch: Repository) -> str:
        """Copies a scratch worktree's commit. It needs no lasting ref: it is pushed at once, or never."""
        sha = scratch.resolve("HEAD")
        with self._exclusive():
            self.repository.run(
                "fetch", "--quiet", "--no-tags", "--", str(scratch.path), "+HEAD:refs/adopted"
            )
        return sha

    def push(self, sha: str, branch: str, *, replacing: str | None) -> None:
        """The lease makes git refuse unless the branch is as we saw it, so nobody's work is replaced."""
        ref = f"refs/heads/{branch}"
        options = ("--porcelain", f"--force-with-lease={ref}:{replacing or ''}")
        self._shared.read()  # fails if the lock under which this push was decided is lost
        status, output = self._transfer(
            self._home, "push", *options, "--", self._url(self._home), f"{sha}:{ref}", tolerate=[1]
        )
        if not status:
            return
        answer = re.search(r"\[(remote )?rejected\] \((.*)\)", output.decode(errors="replace"))
        if not answer:
            raise GitError(f"git push failed: {self._home} gave no answer about {branch}")
        refusal = GitError if _PASSING.search(answer[2]) else PushRefusedError
        raise (refusal if answer[1] else BranchMovedError)(f"git push failed: {excerpt(answer[2])}")

    @property
    def _exists(self) -> bool:
        return all((self.repository.path / part).exists() for part in ("HEAD", "objects"))

    def _url(self, name: str) -> str:
        return f"{self._base}{name}.git"

    def _network(self, name: str) -> dict[str, str]:
        if not (self._token_for and self._base.startswith(("http://", "https://"))):
            return _STALL
        return _STALL | _authorisation(self._url(name), self._token_for(name))

    def _fetch(self, name: str, refspec: str) -> None:
        fetch = ("fetch", "--quiet", "--no-tags", "--", self._url(name), refspec)
        with self._exclusive():
            try:
                self._transfer(name, *fetch)
            except GitError as error:
                if name != self._name or not (theirs := _OTHER_HASH.search(str(error))):
                    raise
                shutil.rmtree(self.repository.path)  # it can hold nothing of that remote's
                self._create(theirs[1])
                self._transfer(name, *fetch)

    def _create(self, object_format: str) -> None:
        self.repository.path.mkdir(exist_ok=True)
        self.repository.run("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")

    def _transfer(self, name: str, *arguments: str, tolerate: Sequence[int] = ()) -> tuple[int, bytes]:
        try:
            return self.repository.run(*arguments, environment=self._network(name), tolerate=tolerate)
        except GitError as error:
            if _BAD_TOKEN.search(str(error)):
                raise TokenRefusedError(
                    f"git {arguments[0]} failed: {name} turned our token down; "
                    "check MEMSHERIFF_GITHUB_TOKEN, or the App's key"
                ) from error
            if _NO_PERMISSION.search(str(error)):
                raise TokenRefusedError(f"{error}; check the Contents permission on {name}") from error
            raise

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        path = self.repository.path
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            # We hold the only lock that counts, so these were left by a process that was killed.
            for stale in (*path.glob("*.lock"), *path.glob("ref*/**/*.lock")):
                stale.unlink(missing_ok=True)
            if not self._exists:
                self._create("sha1")  # GitHub's, whatever this host's default is
            yield


def _authorisation(url: str, token: str) -> dict[str, str]:
    """The token travels in the environment: never in a URL, an argument or a config file."""
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    settings = (
        # If our token is refused, git would try the host's own saved login, and then erase it.
        ("credential.helper", ""),
        (f"http.{url}.extraheader", f"Authorization: Basic {credentials}"),
    )
    # The host's own entries stay, since they may name a proxy or a certificate.
    first = int(count) if (count := os.environ.get("GIT_CONFIG_COUNT", "")).isdecimal() else 0
    environment = {"GIT_CONFIG_COUNT": str(first + len(settings)), "GIT_ASKPASS": ""}
    for index, (key, value) in enumerate(settings, first):
        environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return environment
