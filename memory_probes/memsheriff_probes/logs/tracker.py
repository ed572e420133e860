"""Follows which command and test a log is in, and decides which of their errors are failures."""

from memsheriff_probes.facts import Cause, Failure, LogFacts, Result, Session, TestResult, same_path
from memsheriff_probes.logs.engines import Engines
from memsheriff_probes.logs.errors import Command, Error, Priority, better, excerpt
from memsheriff_probes.logs.marks import Tally
from memsheriff_probes.logs.pytest_lines import title_of
from memsheriff_probes.logs.sessions import OpenSession, Scope

MOST_TESTS = 50_000  # which bounds memory, whatever a log holds


class Tracker:
    def __init__(self) -> None:
        self.command = Command()
        self.in_section = False
        self._is_full = False
        self.is_over = False  # what follows the job's exit line is clean-up
        self.was_cancelled = False  # as a timeout does, so that how it was ended explains nothing
        self._engines: dict[str | None, Engines] = {None: Engines()}
        self._session = OpenSession(Scope(None, self._engines[None]))
        self.scope = self._session.outside
        self._sessions: dict[Session, None] = {}
        self._unclosed = 0  # banners without a closing line; a test or a launcher can start several at once
        self._results: dict[tuple[str, Result], TestResult] = {}
        self._failures: dict[tuple[str | None, str, Command], Failure] = {}
        self._survived: Error | None = None  # the latest error that did not visibly end the job
        self._exit: Error | None = None
        self._stopped: Error | None = None  # stands for the exit line, unless the job goes on
        self.last_error_line = 0  # the latest line that looked like an error

    @property
    def size(self) -> int:
        session = self._session
        closed = len(self._failures) + len(self._results) + len(self._sessions)
        return closed + len(session.tests) + len(session.unnamed)

    def has_room(self) -> bool:
        self._is_full |= self.size >= MOST_TESTS
        return not self._is_full

    def begin_command(self, command: Command) -> None:
        self.begin_session(has_banner=False)
        self.command = command

    def begin_session(self, *, has_banner: bool = True) -> None:
        self._close_session()
        self._session = OpenSession(Scope(None, self._engines[None]), has_banner)
        self.scope, self.in_section = self._session.outside, False
        self.is_over &= not has_banner
        self._unclosed += has_banner

    def close_uncounted(self) -> None:
        self._unclosed = max(0, self._unclosed - 1)
        self.scope = self._session.outside

    def begin_test(self, test: str, line: int) -> None:
        session = self._uncounted()
        if session.is_reporting:
            return  # warnings and durations list test names too
        if session.is_parallel:
            self._test(test, line).was_seen_running = True
            return
        error = session.outside.error
        if error and (error is session.cut_test_error or error.cause is Cause.INFRASTRUCTURE):
            session.outside.error = None  # a failed pull or download was tried again
        self._survived = self._stopped = None
        self.scope, self.is_over = self._test(test, line), False
        self.scope.was_seen_running = True

    def begin_engine(self) -> None:
        session = self._session
        error = session.outside.error
        # Without `-v`, a new engine is the only sign that another test has begun.
        names_no_test = session.is_parallel or (
            session.has_banner and not (session.tests or session.is_reporting)
        )
        if names_no_test and error and error.priority is not Priority.NOTED:
            session.set_error_aside()
        self.is_over = False
        self.note_progress(None)

    def note_progress(self, process: str | None) -> None:
        self._survived = self._stopped = None
        if self.scope.error:
            self.scope.continue_after_error(process)

    def note_error(self, error: Error) -> None:
        self.scope.error, self.scope.continued = error, False
        self._session.hold(error)

    def note_kill(self, error: Error) -> None:
        self._stopped = error
        self.scope.error = better(self.scope.error, error)

    def note_process_exit(self, error: Error) -> None:
        """One process has ended badly, which its job may get over."""
        if self.scope.error is None or error.priority < self.scope.error.priority:
            self.note_error(error)

    def note_command_exit(self, error: Error) -> None:
        self._stopped = _more_telling(self._stopped, error)

    def end_well(self) -> None:
        self._session.outside.error = self._survived = self._stopped = None

    def end_job(self, error: Error, *, is_over: bool) -> None:
        self._exit = error if is_over else _more_telling(self._exit or self._stopped, error)
        self.is_over |= is_over

    def end_test(self, result: Result, line: int) -> None:
        session = self._session
        if self.scope.test and not self.in_section:
            if result is Result.FAILED and not self.scope.error and not session.has_banner:
                # unittest names a class only after its set-up has failed.
                self.scope.error, session.outside.error = session.outside.error, None
            self._settle(self.scope, result, line)
            self.scope, self.is_over = session.outside, False
        elif not (session.has_banner or session.tests or session.is_reporting or any(self.command)):
            # The log's start is cut off, inside this test.
            if result is Result.FAILED:
                session.cut_test_error = session.outside.error
            elif not session.cut_test_error:
                session.outside.error = None

    def run_in_parallel(self) -> None:
        """What the tests seemed to print so far may have been any of theirs."""
        session = self._session
        if session.is_parallel:
            return
        session.is_parallel = True
        for scope in session.tests.values():
            session.outside.engines.take_over(scope.engines, scope.line)
            session.loose_errors += filter(None, [scope.error])
            scope.error = None

    def begin_report(self, test: str, line: int) -> None:
        session = self._uncounted()
        session.shows_no_output = True
        self.begin_summary()
        self.scope, self.in_section = self._test(test, line), True
        self._settle(self.scope, Result.FAILED, line)

    def name_result(self, test: str, result: Result, line: int) -> Scope:
        session = self._session
        title = title_of(test) or next((t for t in session.unnamed if same_path(t, test)), test)
        if test not in session.tests and (waiting := session.unnamed.get(title)):
            scope = waiting.pop(next((n for n, s in enumerate(waiting) if s.result is result), 0))
            scope.test = excerpt(test)
            scope.engines = self._engines.setdefault(scope.test, scope.engines)
            session.tests[test] = scope
        scope = self._test(test, line)
        self._settle(scope, result, line)
        self.scope, self.in_section = session.outside, False
        return scope

    def begin_section(self, title: str, line: int) -> None:
        session = self._uncounted()
        known = session.by_title.get(title, [])
        if scope := next(
            (s for s in known if s.result in (session.sections, None)), known[0] if known else None
        ):
            known.append(known.pop(known.index(scope)))  # two files can hold a test of one name
            scope.result = scope.result or session.sections
        else:
            scope = Scope(excerpt(title), Engines(), line, session.sections)
            session.unnamed.setdefault(title, []).append(scope)
        self.begin_summary()
        self.scope, self.in_section = scope, True

    def begin_part(self, sections: Result) -> None:
        self._session.sections = sections
        self.begin_summary()

    def begin_summary(self) -> None:
        session = self._session
        if not session.is_reporting:
            session.is_reporting = True
            session.loose_errors += filter(None, [session.outside.error])
        self.scope, self.in_section, self.is_over = session.outside, False, False

    def count(self, tally: Tally, line: int) -> None:
        session = self._uncounted()
        self.begin_summary()
        session.tally = tally
        if not tally.failed:
            session.loose_errors.clear()
            session.outside.error = self._survived = self._stopped = None
        elif not any(scope.result is Result.FAILED for scope in session.scopes):
            unnamed = Error(Priority.EXIT_STATUS, line, "Tests failed", command=self.command)
            self._add(better(session.best_loose_error, session.outside.error) or unnamed, session.outside)
        if tally.is_last_line:
            self.begin_session(has_banner=False)
        else:
            self._unclosed = max(0, self._unclosed - 1)

    def finish(self, closing_error: Error | None) -> LogFacts:
        session, ending = self._session, self._exit or self._stopped
        interrupted = self.scope if self.scope.result is None else session.outside
        error = better(interrupted.error, session.outside.error)
        self._close_session()
        if ending and ending.cause is not Cause.TEST_FAILURE and not self.was_cancelled:
            error = error if error and _outranks(error, ending, interrupted) else ending
        elif ending:
            error = error or self._survived or ending
            if error.priority is Priority.EXIT_STATUS and ending.name:
                error = ending  # the job's own status says more than that of one process
        elif error is None or self._was_survived(error, interrupted):
            error = None if error and closing_error and closing_error.reads_like(error) else closing_error
        if error and self._ended_the_job(error, interrupted, ending is not None):
            self._add(error, interrupted)
        readings = [
            r
            for test, engines in self._engines.items()
            for r in engines.readings(test, self._went_well(test))
        ]
        # A script may only have listed a test's name.
        is_in_a_test = interrupted.test is not None and any(r.test == interrupted.test for r in readings)
        starts = [s for test, engines in self._engines.items() for s in engines.starts(test)]
        return LogFacts(
            failures=tuple(sorted(self._failures.values(), key=lambda failure: failure.line or 0)),
            readings=tuple(sorted(readings, key=lambda reading: reading.line)),
            engines=tuple(sorted(starts, key=lambda start: start.line)),
            tests=tuple(self._results.values()),
            truncated=self._is_full,
            sessions=tuple(self._sessions),
            ends_early=bool(self._unclosed) or is_in_a_test or (self.was_cancelled and ending is not None),
        )

    def _was_survived(self, error: Error, scope: Scope) -> bool:
        """Of a job whose log does not show that it failed."""
        if not error.cause.ran_out_of_memory:
            return False
        started_again = not scope.test and scope.engines.ran_after(max(error.line, self.last_error_line))
        return error.priority is Priority.SURVIVED or started_again

    def _went_well(self, test: str | None) -> bool:
        return (test, Result.PASSED) in self._results if test else not self._failures

    def _ended_the_job(self, error: Error, scope: Scope, job_failed: bool) -> bool:
        if scope.test:
            return True  # the log ends inside this test
        if self._failures:
            # After pytest's own account, only a later command or the machine can add a failure.
            explained = any(command == error.command for _, _, command in self._failures)
            return not explained and error.priority < Priority.CRASH
        # Interpreters print harmless exceptions as they shut down.
        has_results = self._results or any(session.passed is not None for session in self._sessions)
        return job_failed or not has_results or error.priority <= Priority.OUT_OF_MEMORY_RELAYED

    def _uncounted(self) -> OpenSession:
        """With `-q` there is no banner, so only the count at its end parts one session from the next."""
        if self._session.tally:
            self.begin_session(has_banner=False)
        return self._session

    def _test(self, test: str, line: int) -> Scope:
        session = self._session
        if test not in session.tests:
            name = excerpt(test)
            session.tests[test] = Scope(name, self._engines.setdefault(name, Engines()), line)
            session.by_title.setdefault(title_of(test), []).append(session.tests[test])
        return session.tests[test]

    def _settle(self, scope: Scope, result: Result, line: int) -> None:
        session = self._session
        session.is_verbose |= not session.is_reporting and (scope.was_seen_running or result is Result.PASSED)
        if scope.result is not Result.FAILED:
            scope.result, scope.line = result, line
        if result is not Result.FAILED:
            if scope.result is not Result.FAILED:
                scope.error = None  # expected, or recovered from
            if not (session.is_reporting or session.is_parallel):
                session.outside.error = self._survived = self._stopped = None

    def _close_session(self) -> None:
        session = self._session
        if not session.is_reporting:
            session.loose_errors += filter(None, [session.outside.error])
        if summary := session.summary(self.command):
            self._sessions[summary] = None
        if (scope := session.name_cut_test()) and scope.engines.latest is None:
            self._engines[scope.test], self._engines[None] = self._engines[None], Engines()
        scopes = session.scopes
        for scope in scopes:
            if scope.test and scope.result:
                self._engines.setdefault(scope.test, scope.engines)
                self._results.setdefault(
                    (scope.test, scope.result), TestResult(scope.test, scope.result, scope.line)
                )
        for error, scope in session.real_errors(self.command):
            self._add(error, scope)
        if not scopes and not session.tally and (loose := session.best_loose_error):
            if loose.priority <= Priority.OUT_OF_MEMORY_RELAYED and not session.outside.continued:
                self._add(loose, session.outside)
            self._survived = None if loose.priority is Priority.NOTED else loose

    def _add(self, error: Error, scope: Scope) -> None:
        key = (scope.test, error.signature(scope.test), error.command)
        if key not in self._failures:
            self._failures[key] = error.failure(scope.test, scope.reported)


def _more_telling(first: Error | None, second: Error) -> Error:
    """Of two lines that say how a job ended, the first that gives a status."""
    return first if first and (first.name or not second.name) else second


def _outranks(error: Error, ending: Error, scope: Scope) -> bool:
    """An exception ends a job with status 1. After a kill or a lost container, few errors are the cause."""
    if error.cause is ending.cause:
        return True
    if scope.continued or error.priority > Priority.SUMMARISED:
        return False
    # A worker's exception often leaves its test hanging until something kills it.
    hung = scope.test and ending.cause is Cause.HOST_OOM and ending.priority is Priority.EXIT_STATUS
    return bool(error.name or hung or error.line > ending.line)
