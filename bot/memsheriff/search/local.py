"""The local runner: a command in a scratch checkout of each commit, with its output read as a log."""

import contextlib
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from memsheriff.edges.git.repository import GitError, Repository
from memsheriff.edges.git.scratch import scratch_worktree
from memsheriff.edges.process import run_to_end, scrubbed_environment
from memsheriff.errors import BadInputError
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import Message, UnreadableLogError, read_file

CANNOT_TEST = 125


@dataclass(frozen=True)
class LocalRun:
    commit: str
    status: int
    facts: LogFacts
    problem: str | None = None  # why the command did not start, or did not end


@dataclass(frozen=True)
class LocalRunner:
    worktree: Repository
    command: Sequence[str]
    patterns: Sequence[Message]
    timeout: float
    keep_env: Collection[str]

    def run(self, commit: str) -> LocalRun:
        try:
            self.worktree.run("checkout", "--quiet", "--force", "--detach", commit)
            self.worktree.run("clean", "-ffdxq")  # no run may see what another built or cached
        except GitError as error:
            return LocalRun(commit, CANNOT_TEST, LogFacts(), str(error))
        with tempfile.TemporaryFile() as output:
            try:
                environment = scrubbed_environment(self.keep_env)
                status = run_to_end(self.command, self.worktree.path, environment, output, self.timeout)
            except OSError as error:
                problem = f"cannot start {self.command[0]}: {error.strerror}"
                return LocalRun(commit, CANNOT_TEST, LogFacts(), problem)
            if status is None:
                problem = f"the command did not end within {self.timeout:g} s"
                return LocalRun(commit, CANNOT_TEST, LogFacts(), problem)
            output.seek(0)
            try:
                return LocalRun(commit, status, read_file(output, self.patterns))
            except UnreadableLogError:
                return LocalRun(commit, status, LogFacts())


@contextlib.contextmanager
def local_runner(
    repository: Repository,
    command: Sequence[str],
    patterns: Sequence[Message],
    timeout: float,
    keep_env: Collection[str] = (),
) -> Iterator[LocalRunner]:
    if not command:
        raise BadInputError("no command to run; put it after --")
    with scratch_worktree(repository) as worktree:
        yield LocalRunner(worktree, command, patterns, timeout, keep_env)
