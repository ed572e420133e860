"""The local runner: a command in a scratch checkout of each commit, with its output read as a log."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from memsheriff.edges.git.repository import GitError, Repository
from memsheriff.edges.git.scratch import scratch_worktree
from memsheriff.edges.imports import ABSOLUTE_PATH, ImportedElsewhereError, Imports, search_path
from memsheriff.edges.process import run_to_end, scrubbed_environment
from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import CANNOT_TEST, LocalRun
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import Message, UnreadableLogError, read_file
from memsheriff_probes.logs.errors import excerpt
from memsheriff_probes.logs.framing import clean
from memsheriff_probes.probes.result import ProbeResult
from memsheriff_probes.probes.transcript import parse_results

_LAST_BYTES = 1 << 12
_LAST_LINES = 10
_NO_MESSAGE = (b"    ", b"memsheriff: ")  # the code that a traceback quotes, and a reading
_LONGEST_LINE = 1 << 16


@dataclass(frozen=True)
class LocalRunner:
    worktree: Repository
    command: Sequence[str]
    patterns: Sequence[Message]
    timeout: float
    working_copy: Path
    committed: Collection[str]  # its files of which each commit has its own version
    imports: Imports

    def run(self, commit: str) -> LocalRun:
        try:
            self.worktree.run("checkout", "--quiet", "--force", "--detach", commit)
            self.worktree.run("clean", "-ffdxq")  # no run may see what another built or cached
        except GitError as error:
            return LocalRun(commit, CANNOT_TEST, LogFacts(), str(error))
        try:
            environment = self.imports.from_checkout(
                self.worktree.path, self.worktree.paths("ls-files", "-z")
            )
        except ImportedElsewhereError as error:
            return LocalRun(commit, CANNOT_TEST, LogFacts(), str(error))
        for name, value in environment.items():  # such as GITHUB_WORKSPACE
            if Path(value).is_absolute() and os.path.realpath(value) == str(self.working_copy):
                environment[name] = str(self.worktree.path)
        command = [self._redirected(word, environment) for word in self.command]
        with tempfile.TemporaryFile() as output:
            try:
                status = run_to_end(command, self.worktree.path, environment, output, self.timeout)
            except OSError as error:
                problem = f"cannot start {self.command[0]}: {error.strerror}"
                return LocalRun(commit, CANNOT_TEST, LogFacts(), problem)
            if status is None:
                problem = f"the command did not end within {self.timeout:g} s"
                return LocalRun(commit, CANNOT_TEST, LogFacts(), problem)
            output.seek(0)
            try:
                # The command has ended, so its last figure is whole, with or without a line end.
                facts = replace(read_file(output, self.patterns), open_line=None)
            except UnreadableLogError:
                return LocalRun(commit, status, LogFacts())
            results = _results(output) if facts.probes else ()
            return LocalRun(commit, status, facts, last_lines=_last_lines(output), results=results)

    def installed_copies(self) -> list[str]:
        """The project's packages that are installed, and not as editable."""
        return self.imports.installed_copies(self.worktree.paths("ls-files", "-z"))

    def _redirected(self, word: str, environment: dict[str, str]) -> str:
        """A word may be one path, or hold several, as a shell's script does."""
        if (whole := self._in_checkout(word, environment)) != word:
            return whole
        return ABSOLUTE_PATH.sub(lambda path: self._in_checkout(path[0], environment), word)

    def _in_checkout(self, word: str, environment: dict[str, str]) -> str:
        """A path into the working copy would run its code on every commit."""
        if not (given := Path(word)).is_absolute():
            return word
        # A virtual environment's Python is a link, and stays one.
        path = Path(os.path.realpath(given.parent), given.name)
        if not path.is_relative_to(self.working_copy):
            return word
        inside = path.relative_to(self.working_copy)
        own = self.worktree.path / inside
        if inside.as_posix() in self.committed:
            return str(own)
        if path.suffix == ".py" and path.is_file() and own.parent.is_dir():
            # Python imports from beside a script first. What is not committed is still found, last.
            own.unlink(missing_ok=True)
            shutil.copy(path, own)
            environment["PYTHONPATH"] = search_path(environment.get("PYTHONPATH"), path.parent)
            return str(own)
        return str(own) if own.is_dir() else word


def _results(output: IO[bytes]) -> tuple[ProbeResult, ...]:
    output.seek(0)
    lines = iter(partial(output.readline, _LONGEST_LINE), b"")
    parts = (line.decode(errors="replace") for line in lines if b"memsheriff-result/" in line)
    return tuple(parse_results("".join(parts)))


def _last_lines(output: IO[bytes]) -> tuple[str, ...]:
    start = output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_BYTES))
    # A line that was cut may start with half a secret, which no pattern knows.
    whole = output.read().rstrip().splitlines()[start > 0 :]
    said = [line for line in whole if line.strip() and not line.startswith(_NO_MESSAGE)]
    return tuple(excerpt(clean(line)) for line in said[-_LAST_LINES:])


@contextlib.contextmanager
def local_runner(
    repository: Repository,
    command: Sequence[str],
    patterns: Sequence[Message],
    timeout: float,
    keep_env: Collection[str] = (),
    oldest: str | None = None,
    commits_in: Repository | None = None,  # if they are scratch commits, which `repository` lacks
) -> Iterator[LocalRunner]:
    """A script that the `oldest` commit to be run lacks is the same for every run: the working copy's."""
    if not command:
        raise BadInputError("no command to run; put it after --")
    with scratch_worktree(commits_in or repository) as worktree:
        oldest = oldest or repository.find("HEAD")
        committed = repository.files(oldest) if oldest else ()
        imports = Imports(command, scrubbed_environment(keep_env))
        yield LocalRunner(worktree, command, patterns, timeout, _top_folder(repository), committed, imports)


def _top_folder(repository: Repository) -> Path:
    """`--repo` may name a folder inside the working copy."""
    return (repository.path / repository.text("rev-parse", "--show-cdup")).resolve()
