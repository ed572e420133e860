"""Follows which command and test a log is in, and decides which of their errors are failures."""

from dataclasses import dataclass, field

from memsheriff_probes.facts import Cause, Failure, LogFacts, Result, TestResult
from memsheriff_probes.logs.engines import Engines
from memsheriff_probes.logs.errors import Error, Standing, better, excerpt
from memsheriff_probes.logs.pytest_lines import title_of


@dataclass(slots=True)
class Scope:
    """One run of one test, or the output between tests."""

    test: str | None
    engines: Engines
    line: int = 0
    result: Result | None = None
    error: Error | None = None
    reported: str | None = None


@dataclass(slots=True)
class _Session:
    """One run of pytest, or any other command."""

    outside: Scope
    tests: dict[str, Scope] = field(default_factory=dict)
    by_title: dict[str, list[Scope]] = field(default_factory=dict)
    # Without `-v`, a failure's section comes before the summary line that gives its full name.
    unnamed: dict[str, list[Scope]] = field(default_factory=dict)
    is_reporting: bool = False
    stray: Error | None = None  # from between the tests, as opposed to after them


class Ledger:
    def __init__(self) -> None:
        self.command: str | None = None
        self.in_section = False
        self._engines: dict[str | None, Engines] = {None: Engines()}
        self._session = _Session(Scope(None, self._engines[None]))
        self.scope = self._session.outside
        self._results: dict[tuple[str, Result], TestResult] = {}
        self._failures: dict[tuple[str | None, str, str | None], Failure] = {}
        self._survived: Error | None = None  # the latest error that did not visibly end the job

    @property
    def size(self) -> int:
        return (
            len(self._failures) + len(self._results) + len(self._session.tests) + len(self._session.unnamed)
        )

    def begin_command(self, command: str) -> None:
        self.begin_session()
        self.command = excerpt(command)

    def begin_session(self) -> None:
        self._close_session()
        self._session = _Session(Scope(None, self._engines[None]))
        self.scope, self.in_section = self._session.outside, False

    def begin_test(self, test: str, line: int) -> None:
        if not self._session.is_reporting:  # warnings and durations list test names too
            self.note_progress()
            self.scope = self._test(test, line)

    def note_progress(self) -> None:
        """A test or an engine has started, so a failed pull or download before it was tried again."""
        if self.scope.error and self.scope.error.cause is Cause.INFRASTRUCTURE and not self.scope.test:
            self.scope.error = None
        self._survived = None

    def end_test(self, result: Result, line: int) -> None:
        if self.scope.test and not self.in_section:
            self._settle(self.scope, result, line)
            self.scope = self._session.outside

    def name_result(self, test: str, result: Result, line: int) -> Scope:
        session = self._session
        if test not in session.tests and (waiting := session.unnamed.get(title_of(test))):
            scope = waiting.pop(0)
            scope.test = excerpt(test)
            scope.engines = self._engines.setdefault(scope.test, scope.engines)
            session.tests[test] = scope
        scope = self._test(test, line)
        self._settle(scope, result, line)
        self.scope, self.in_section = session.outside, False
        return scope

    def begin_section(self, title: str, line: int) -> None:
        session = self._session
        known = session.by_title.get(title, [])
        if scope := next(
            (s for s in known if s.result in (Result.FAILED, None)), known[0] if known else None
        ):
            known.append(known.pop(known.index(scope)))  # two files can hold a test of one name
        else:
            scope = Scope(excerpt(title), Engines(), line, Result.FAILED)
            session.unnamed.setdefault(title, []).append(scope)
        self.begin_summary()
        self.scope, self.in_section = scope, True

    def begin_summary(self) -> None:
        session = self._session
        if not session.is_reporting:
            session.is_reporting, session.stray = True, session.outside.error
        self.scope, self.in_section = session.outside, False

    def finish(self, exit_error: Error | None, hardware: str | None, truncated: bool) -> LogFacts:
        """`exit_error` is set if the log shows that the job failed."""
        session = self._session
        interrupted = self.scope if self.scope.result is None else session.outside
        error = better(better(interrupted.error, session.outside.error), exit_error)
        self._close_session()
        if exit_error and error is exit_error and error.cause is Cause.TEST_FAILURE:
            error = self._survived or error
        if error and self._ended_the_job(error, interrupted, exit_error is not None):
            self._add(error, interrupted)
        readings = [r for test, engines in self._engines.items() for r in engines.readings(test)]
        starts = [s for test, engines in self._engines.items() for s in engines.starts(test)]
        return LogFacts(
            failures=tuple(sorted(self._failures.values(), key=lambda failure: failure.line or 0)),
            readings=tuple(sorted(readings, key=lambda reading: reading.line)),
            engines=tuple(sorted(starts, key=lambda start: start.line)),
            tests=tuple(self._results.values()),
            hardware=hardware,
            truncated=truncated,
        )

    def _ended_the_job(self, error: Error, scope: Scope, job_failed: bool) -> bool:
        if scope.test:
            return True  # the log ends inside this test
        if self._failures:
            # After pytest's own account, only a later command or the machine can add a failure.
            explained = any(failure.command == error.command for failure in self._failures.values())
            return not explained and error.standing < Standing.EXIT_STATUS
        # Interpreters print harmless exceptions as they shut down.
        return job_failed or not self._results or error.standing <= Standing.OUT_OF_MEMORY_RELAYED

    def _test(self, test: str, line: int) -> Scope:
        session = self._session
        if test not in session.tests:
            name = excerpt(test)
            session.tests[test] = Scope(name, self._engines.setdefault(name, Engines()), line)
            session.by_title.setdefault(title_of(test), []).append(session.tests[test])
        return session.tests[test]

    def _settle(self, scope: Scope, result: Result, line: int) -> None:
        if scope.result is not Result.FAILED:
            scope.result, scope.line = result, line
        if result is not Result.FAILED:
            if scope.result is not Result.FAILED:
                scope.error = None  # expected, or recovered from
            if not self._session.is_reporting:
                self._session.outside.error = self._survived = None

    def _close_session(self) -> None:
        session = self._session
        stray = session.outside.error
        scopes = [*session.tests.values(), *(scope for group in session.unnamed.values() for scope in group)]
        for scope in scopes:
            if scope.test and scope.result:
                self._engines.setdefault(scope.test, scope.engines)
                self._results.setdefault(
                    (scope.test, scope.result), TestResult(scope.test, scope.result, scope.line)
                )
            if scope.result is Result.FAILED:
                self._add(self._real_error(scope, session.stray if session.is_reporting else stray), scope)
        if stray and not scopes:
            if stray.standing <= Standing.OUT_OF_MEMORY_RELAYED:
                self._add(stray, session.outside)
            self._survived = stray

    def _real_error(self, scope: Scope, stray: Error | None) -> Error:
        error = scope.error or Error(Standing.EXIT_STATUS, scope.line, "FAILED", command=self.command)
        # Without `-v` nothing says whose output is whose, and a fixture's server speaks between tests.
        hidden = error.standing >= Standing.AFTERMATH
        return stray if hidden and stray and stray.standing < error.standing else error

    def _add(self, error: Error, scope: Scope) -> None:
        key = (scope.test, error.signature(scope.test), error.command)
        if key not in self._failures:
            self._failures[key] = error.failure(scope.test, scope.reported)
