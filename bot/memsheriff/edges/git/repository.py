"""Reads a git repository, and never changes it."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from memsheriff.model.commits import Commit
from memsheriff.model.errors import BadInputError, OutsideError
from memsheriff_probes.logs.errors import excerpt

try:
    import git
except ImportError as error:  # GitPython runs the program as it is imported
    raise BadInputError("git cannot be run; install it, and put it on the PATH") from error

# No hook or helper of the watched repository runs, and no user setting changes the output.
_OVERRIDES = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "submodule.recurse=false",
    "fetch.recurseSubmodules=false",
    "push.recurseSubmodules=no",
    "log.showSignature=false",
    "gc.autoDetach=false",
    "protocol.version=2",  # older ones do not say which hash a remote uses
)
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_DEFAULT_REF_FORMAT": "files",  # in the repositories that we make, some of whose files we write
}
_OLDEST_GIT = (2, 32)  # the first that knows GIT_CONFIG_GLOBAL
_WHOLE_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_MOST_REMEMBERED = 256


class GitError(OutsideError):
    pass


class Entry(NamedTuple):
    mode: str
    blob: str

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


class Repository:
    def __init__(self, path: Path, environment: Mapping[str, str] | None = None) -> None:
        self.path = path
        # Any process of our user can read git's environment, and git needs none of our settings.
        blanked = {name: "" for name in os.environ if name.startswith("MEMSHERIFF_")}
        self._environment = {**blanked, **_ENVIRONMENT, **(environment or {})}
        self._remembered = lru_cache(_MOST_REMEMBERED)(self.text)

    @classmethod
    def open(cls, path: Path) -> Self:
        if not path.is_dir():
            raise BadInputError(f"{path}: no such folder")
        repository = cls(path.absolute())
        try:
            repository.text("rev-parse", "--git-dir")
        except GitError as error:
            if "not a git repository" in str(error):
                raise BadInputError(
                    f"{repository.path} is not a git repository; name one with --repo"
                ) from error
            raise BadInputError(f"{path}: {error}") from error
        return repository

    def run(
        self,
        *arguments: str,
        stdin: bytes | None = None,
        environment: Mapping[str, str] | None = None,
        tolerate: Sequence[int] = (),
    ) -> tuple[int, bytes]:
        command = ["git", *(word for setting in _OVERRIDES for word in ("-c", setting)), *arguments]
        with _as_file(stdin) as source:
            status, output, complaint = git.Git(self.path).execute(
                command,
                istream=source,
                env={**self._environment, **(environment or {})},
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
            )
        if status and status not in tolerate:
            raise GitError(f"git {arguments[0]} failed: {excerpt(complaint) or f'exit status {status}'}")
        return status, output

    def text(self, *arguments: str, stdin: bytes | None = None) -> str:
        return self.run(*arguments, stdin=stdin)[1].decode(errors="surrogateescape").rstrip("\n")

    def paths(self, *arguments: str) -> list[str]:
        """The output of a command that was given `-z`."""
        return [path for path in self.text(*arguments).split("\0") if path]

    def files(self, commit: str, *folders: str) -> dict[str, Entry]:
        rows = (row.partition("\t") for row in self.paths("ls-tree", "-rz", "--full-tree", commit, *folders))
        return {path: Entry(*head.split()[::2]) for head, _, path in rows}

    def find(self, name: str) -> str | None:
        arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        status, output = self.run(*arguments, tolerate=[1, 128])
        return None if status else output.decode().strip()

    def resolve(self, name: str) -> str:
        if sha := self.find(name):
            return sha
        raise BadInputError(f"{name}: no such commit in {self.path}")

    def is_ancestor(self, earlier: str, later: str) -> bool:
        return self.run("merge-base", "--is-ancestor", earlier, later, tolerate=[1])[0] == 0

    def first_parents(self, tip: str, after: str | None = None) -> list[str]:
        """Oldest first."""
        return self.text(
            "rev-list", "--first-parent", "--reverse", tip, *([f"^{after}"] if after else []), "--"
        ).split()

    def parents(self, sha: str) -> list[str]:
        return self._about(sha, "rev-list", "--parents", "-1", sha, "--").split()[1:]

    def commits(self, shas: Sequence[str]) -> list[Commit]:
        if not shas:
            return []
        arguments = ("log", "--no-walk=unsorted", "--stdin", "-z", "--encoding=UTF-8", "--format=%H %s")
        records = self.run(*arguments, stdin="\n".join(shas).encode())[1].decode(errors="replace").split("\0")
        return [Commit(sha, excerpt(subject)) for sha, _, subject in (r.partition(" ") for r in records if r)]

    def base_of(self, sha: str) -> str:
        """What a commit's diff starts from: its first parent, or the empty tree."""
        return next(iter(self.parents(sha)), None) or self.text("hash-object", "-t", "tree", "--stdin")

    def last_touched(self, sha: str, path: str, line: int) -> Commit | None:
        """The commit that last changed a line, as of `sha`. None if there is no such line."""
        arguments = ("blame", "--porcelain", "--first-parent", "--no-textconv", "-w", f"-L{line},{line}", sha)
        status, output = self.run(*arguments, "--", path.replace("\0", ""), tolerate=[128, 129])
        return None if status or not output else self.commits([output.split()[0].decode()])[0]

    def changed_files(self, sha: str) -> list[str]:
        listing = ("diff-tree", "-r", "-z", "--name-only", "--no-renames", self.base_of(sha), sha)
        return [path for path in self._about(sha, *listing).split("\0") if path]

    def _about(self, commit: str, *arguments: str) -> str:
        """What a hash names never changes, so git is asked about it once. A branch may have moved."""
        return (self._remembered if _WHOLE_HASH.fullmatch(commit) else self.text)(*arguments)


@cache
def require_recent_git() -> None:
    """An older one would silently apply the user's own settings to our commits and patches."""
    if (found := git.Git().version_info[:2]) < _OLDEST_GIT:
        has, needs = (".".join(map(str, version)) for version in (found, _OLDEST_GIT))
        raise BadInputError(f"git {has} is too old to make commits and patches; install {needs} or later")


@contextmanager
def _as_file(content: bytes | None) -> Iterator[BinaryIO | None]:
    """GitPython takes a command's input only as a file."""
    if not content:
        yield None
        return
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file
