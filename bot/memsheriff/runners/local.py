"""The local runner: a command in a scratch checkout of each commit, with its output read as a log."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from memsheriff.edges.git.repository import GitError, Repository
from memsheriff.edges.git.scratch import scratch_worktree
from memsheriff.edges.process import run_to_end, scrubbed_environment
from memsheriff.model.errors import BadInputError
from memsheriff.model.local_runs import CANNOT_TEST, LocalRun
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import Message, UnreadableLogError, read_file
from memsheriff_probes.logs.errors import excerpt
from memsheriff_probes.logs.framing import clean

_LAST_BYTES = 1 << 12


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
                return LocalRun(
                    commit, status, read_file(output, self.patterns), last_line=_last_line(output)
                )
            except UnreadableLogError:
                return LocalRun(commit, status, LogFacts())


def _last_line(output: IO[bytes]) -> str:
    start = output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_BYTES))
    # A line that was cut may start with half a secret, which no pattern knows.
    whole = output.read().rstrip().splitlines()[start > 0 :]
    return excerpt(clean(whole[-1])) if whole else ""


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
