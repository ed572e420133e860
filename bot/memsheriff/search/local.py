"""The local runner: a command in a scratch checkout of each commit, with its output read as a log."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memsheriff.edges.git.repository import Repository
from memsheriff.edges.git.scratch import scratch_worktree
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


class LocalRunner:
    def __init__(
        self, worktree: Repository, command: Sequence[str], patterns: Sequence[Message], timeout: float
    ) -> None:
        self._worktree, self._command, self._patterns, self._timeout = worktree, command, patterns, timeout

    def run(self, commit: str) -> LocalRun:
        self._worktree.run("checkout", "--quiet", "--force", "--detach", commit)
        self._worktree.run("clean", "-ffdxq")  # no run may see what another built or cached
        # The command is the watched project's code, which has no business with our tokens.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("MEMSHERIFF_")
        }
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    self._command,
                    cwd=self._worktree.path,
                    env=environment | {"PWD": str(self._worktree.path)},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                return LocalRun(
                    commit, CANNOT_TEST, LogFacts(), f"cannot start {self._command[0]}: {error.strerror}"
                )
            try:
                status, problem = process.wait(self._timeout), None
            except subprocess.TimeoutExpired:
                status, problem = CANNOT_TEST, f"the command did not end within {self._timeout:g} s"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # a server left running would hold the card
                process.wait()
            output.seek(0)
            try:
                return LocalRun(
                    commit,
                    status,
                    read_file(output, self._patterns),
                    problem,
                )
            except UnreadableLogError:
                return LocalRun(commit, status, LogFacts(), problem)


@contextlib.contextmanager
def local_runner(
    repository: Repository, command: Sequence[str], patterns: Sequence[Message], timeout: float
) -> Iterator[LocalRunner]:
    if not command:
        raise BadInputError("no command to run; put it after --")
    with scratch_worktree(repository) as worktree:
        yield LocalRunner(worktree, command, patterns, timeout)
