"""One run of pytest or of another command: its tests, and which error belongs to which of them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

from memsheriff_probes.facts import Cause, Result, Session
from memsheriff_probes.logs.engines import Engines
from memsheriff_probes.logs.errors import Command, Error, Priority, better
from memsheriff_probes.logs.framing import are_siblings
from memsheriff_probes.logs.marks import Tally

# Each of these still holds the text above it. Most are replaced or repeated, and never need parsing.
_MOST_UNPARSED = 32
_MOST_LOOSE_ERRORS = 1000


@dataclass(slots=True)
class Scope:
    """One run of one test, or the output between tests."""

    test: str | None
    engines: Engines
    line: int = 0
    result: Result | None = None
    error: Error | None = None
    reported: str | None = None
    continued: bool = False  # after its error
    was_seen_running: bool = False  # as opposed to named only in pytest's closing report

    def continue_after_error(self, process: str | None) -> None:
        """That process, or with none the whole scope, has got further."""
        error = self.error
        if error is None:
            return
        # One rank can work on for a while after another has died.
        rank = self.engines.rank
        is_other = process is not None and (
            rank(process) != rank(error.process) or are_siblings(process, error.process)
        )
        if is_other and error.priority is not Priority.NOTED:
            return
        self.continued = True
        is_infrastructure = error.cause is Cause.INFRASTRUCTURE and error.priority is not Priority.DECISIVE
        if (
            is_infrastructure
            or error.priority >= Priority.CRASH
            or (error.cause is Cause.HOST_OOM and error.priority is Priority.CONSEQUENCE)
        ):
            self.error = None
        elif error.priority is Priority.LOGGED:
            self.error = replace(error, priority=Priority.SURVIVED)


@dataclass(slots=True)
class OpenSession:
    outside: Scope
    has_banner: bool = False
    tests: dict[str, Scope] = field(default_factory=dict)
    by_title: dict[str, list[Scope]] = field(default_factory=dict)
    # Without `-v`, a failure's section comes before the summary line that gives its full name.
    unnamed: dict[str, list[Scope]] = field(default_factory=dict)
    is_reporting: bool = False
    is_verbose: bool = False
    is_parallel: bool = False  # several tests run at once, so live output may be any of theirs
    shows_no_output: bool = False  # unittest's report has each test's exception, and not what it printed
    sections: Result = Result.FAILED  # of the tests in this part of the report
    tally: Tally | None = None
    # From before the report, and outside any test: one for each engine start that had an error.
    loose_errors: list[Error] = field(default_factory=list)
    cut_test_error: Error | None = None  # of the failed test inside which the log begins
    _unparsed: deque[Error] = field(default_factory=deque)

    @property
    def scopes(self) -> list[Scope]:
        return [*self.tests.values(), *(scope for group in self.unnamed.values() for scope in group)]

    @property
    def best_loose_error(self) -> Error | None:
        return reduce(better, self.loose_errors, None)

    def hold(self, error: Error) -> None:
        self._unparsed.append(error)
        if len(self._unparsed) > _MOST_UNPARSED:
            self._unparsed.popleft().trace.shrink()

    def set_error_aside(self) -> None:
        if self.outside.error and len(self.loose_errors) < _MOST_LOOSE_ERRORS:
            self.loose_errors.append(self.outside.error)
            self.outside.error = None

    def summary(self, command: Command) -> Session | None:
        scopes, passed = self.scopes, self.tally.passed if self.tally else None
        if not (scopes or self.tally or self.has_banner):
            return None
        if passed is None:
            return Session(command.text, None, self.is_verbose, command.preview)
        named = sum(scope.result is Result.PASSED for scope in scopes)
        # With `-s`, a test's own output can swallow its PASSED.
        unfinished = [scope for scope in scopes if scope.result is None]
        if named + len(unfinished) == passed:
            for scope in unfinished:
                scope.result = Result.PASSED
            named = passed
        # Even `-v` leaves a few unnamed, such as doctests.
        names_all = named >= passed or (self.is_verbose and 2 * named > passed)
        return Session(command.text, passed, names_all, command.preview)

    def name_cut_test(self) -> Scope | None:
        """Any other failed test that was not seen running came before the one that the cut went through."""
        unseen = [s for s in self.scopes if s.result is Result.FAILED and not s.was_seen_running]
        if not (self.cut_test_error and unseen):
            return None
        scope = max(unseen, key=lambda scope: scope.line)
        scope.error, self.cut_test_error = better(self.cut_test_error, scope.error), None
        return scope

    def real_errors(self, command: Command) -> Iterator[tuple[Error, Scope]]:
        """Each failed test's error. A loose one stands in for a wrapper, if it is clear whose it is."""
        failed = sorted((s for s in self.scopes if s.result is Result.FAILED), key=lambda scope: scope.line)
        own = [s.error or Error(Priority.EXIT_STATUS, s.line, "FAILED", command=command) for s in failed]
        hidden = [place for place, error in enumerate(own) if error.priority >= Priority.NOTED]
        loose_errors = self._unclaimed(own) if hidden else []
        if self.shows_no_output and (
            shortages := [s for s in self._unclaimed(own) if s.priority < Priority.DECISIVE]
        ):
            loose_errors, hidden = (
                shortages,
                [place for place, error in enumerate(own) if error.priority > Priority.DECISIVE],
            )
        if len(loose_errors) != len(hidden) and len({loose.signature(None) for loose in loose_errors}) == 1:
            loose_errors = loose_errors[-1:] * len(
                hidden
            )  # such as a fixture's server, which fails all its tests
        is_in_order = not self.is_parallel or len({loose.signature(None) for loose in loose_errors}) <= 1
        if len(loose_errors) == len(hidden) and is_in_order:
            for place, loose in zip(hidden, loose_errors, strict=True):
                own[place] = loose if loose.priority < own[place].priority else own[place]
        elif loose_errors:
            yield min(loose_errors, key=lambda loose: loose.priority), self.outside
        yield from zip(own, failed, strict=True)
        if self.cut_test_error and self.tests:
            yield self.cut_test_error, self.outside

    def _unclaimed(self, own: list[Error]) -> list[Error]:
        loose_errors = [loose for loose in self.loose_errors if loose.priority < Priority.WRAPPER]
        for error in own if loose_errors and (self.is_parallel or not self.is_verbose) else ():
            signature = error.signature(None)
            if echo := next((loose for loose in loose_errors if loose.signature(None) == signature), None):
                loose_errors.remove(echo)
        return loose_errors
