"""Our own bare copy of the watched branch, and the only place from which we push."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from memsheriff.commits import History
from memsheriff.edges.git.repository import Repository

# The first fetch of a large project takes minutes. This only ends a transfer that has stalled.
_STALL = {"GIT_HTTP_LOW_SPEED_LIMIT": "1000", "GIT_HTTP_LOW_SPEED_TIME": "120"}


class Mirror:
    def __init__(self, folder: Path, base_url: str, name: str, branch: str, token: str | None) -> None:
        is_local = "://" not in base_url and ":" not in base_url.partition("/")[0]
        base = str(Path(base_url).absolute()) if is_local else base_url
        self._url = f"{base.rstrip('/')}{'' if base.endswith(':') else '/'}{name}.git"
        self._ref = f"refs/heads/{branch}"
        self._network = _STALL | _authorisation(self._url, token)
        self._history = History(())
        digest = hashlib.sha256(self._url.encode()).hexdigest()[:8]
        self.repository = Repository(folder / f"{name.replace('/', '+')}-{digest}.git")

    def history(self) -> History:
        """As of the last fetch."""
        tip = self.repository.find(self._ref) if self._exists else None
        if tip != self._history.tip:
            self._history = History(self.repository.first_parents(tip) if tip else ())
        return self._history

    def fetch(self) -> History:
        self._fetch(self._ref)
        return self.history()

    def remote_branch(self, branch: str) -> str | None:
        """Fetches another branch, if the remote has it, and gives its commit."""
        ref = f"refs/heads/{branch}"
        if not self.repository.run("ls-remote", "--", self._url, ref, environment=self._network)[1]:
            return None
        self._fetch(ref)
        return self.repository.find(ref)

    def adopt(self, scratch: Repository, branch: str) -> None:
        """Copies a scratch worktree's commit to a local branch."""
        with self._exclusive():
            self.repository.run(
                "fetch", "--quiet", "--no-tags", "--", str(scratch.path), f"+HEAD:refs/heads/{branch}"
            )

    def push_new_branch(self, branch: str) -> None:
        """An empty lease makes git refuse if the branch exists, so nobody's work is ever replaced."""
        ref = f"refs/heads/{branch}"
        self.repository.run(
            "push", f"--force-with-lease={ref}:", "--", self._url, f"{ref}:{ref}", environment=self._network
        )

    @property
    def _exists(self) -> bool:
        return (self.repository.path / "HEAD").exists()

    def _fetch(self, ref: str) -> None:
        with self._exclusive():
            self.repository.run(
                "fetch", "--quiet", "--no-tags", "--", self._url, f"+{ref}:{ref}", environment=self._network
            )

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        path = self.repository.path
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            # We hold the only lock that counts, so these were left by a process that was killed.
            for stale in (*path.glob("*.lock"), *path.glob("refs/**/*.lock")):
                stale.unlink(missing_ok=True)
            if not self._exists:
                self.repository.run("init", "--quiet", "--bare", "--template=")
            yield


def _authorisation(url: str, token: str | None) -> dict[str, str]:
    """The token travels in the environment: never in a URL, an argument or a config file."""
    if not token or not url.startswith(("http://", "https://")):
        return {}
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"http.{url}.extraheader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Basic {credentials}",
    }
