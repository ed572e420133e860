"""A pytest plugin that measures each test by itself, from its set-up to its teardown."""

import gc
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.inside.workload import Explain, worst
from memsheriff_probes.probes.result import MeasuredTest, Measurement, Outcome

PLUGIN = "memsheriff-probe"
_MOST_SITES = 20_000  # of all tests together, so that the result of a large suite can still be printed
_LEAST_SITES = 3
_MOST_FRAMES = 8
_PASSED = Measurement(Outcome.PASSED, ran_to_end=True)


class Meter(Protocol):
    def holds_memory(self) -> bool: ...

    def begin_test(self) -> None: ...

    def end_test(self, ending: Measurement) -> Measurement: ...


class EachTest:
    """Its hooks are plain ones, so that pytest need not be imported."""

    def __init__(
        self, meter: Meter, explain: Explain, on_test: Callable[[Any, MeasuredTest], None] | None = None
    ) -> None:
        """`on_test` gets pytest's item and its measurement."""
        self._meter, self._explain, self._on_test = meter, explain, on_test
        self._tests: list[MeasuredTest] = []
        self._outside: list[Measurement] = []  # errors while the tests were collected
        self._ending, self._skipped, self._is_skipped = _PASSED, 0, False

    def join_any_session(self, imports: Imports) -> None:
        """Also one that the code starts itself, with `pytest.main`."""

        def amend(module: Any) -> None:
            get_config = module.get_config

            def joined(*args: Any, **kwargs: Any) -> Any:
                config = get_config(*args, **kwargs)
                config.pluginmanager.register(self, PLUGIN)
                return config

            module.get_config = joined

        imports.amend("_pytest.config", amend)

    def add_to(self, found: Measurement) -> Measurement:
        """`found` says how the whole program ended, which the tests can tell more exactly."""
        most = max(_LEAST_SITES, _MOST_SITES // max(1, len(self._tests)))
        tests = tuple(
            replace(test, measurement=replace(test.measurement, sites=test.measurement.sites[:most]))
            for test in self._tests
        )
        endings = [*self._outside, *(test.measurement for test in tests)]
        if bad := [ending for ending in endings if ending.outcome is not Outcome.PASSED]:
            first = worst(*bad, found)
            found = Measurement(first.outcome, first.reason, first.frames, first.oom)
        skipped = (f"Skipped tests are not measured: {self._skipped:,}.",) if self._skipped else ()
        return replace(found, tests=tests, notes=found.notes + skipped)

    def pytest_configure(self, config: Any) -> None:
        config.option.dist = "no"  # the workers of pytest-xdist would be processes that nobody measures

    def pytest_runtest_logstart(self) -> None:
        if self._meter.holds_memory():  # what the test before has dropped is not this one's
            for name in ("last_type", "last_value", "last_traceback", "last_exc"):
                vars(sys).pop(name, None)
            gc.collect()
        self._ending, self._is_skipped = _PASSED, False
        self._meter.begin_test()

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._is_skipped |= report.skipped

    def pytest_exception_interact(self, call: Any) -> None:
        if call.when == "collect":
            error = call.excinfo.value
            self._outside.append(self._explain(error.__cause__ or error))
        elif call.when != "teardown":
            self._ending = worst(self._ending, self._explain(call.excinfo.value))

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        if call.when != "teardown":
            return
        ending = worst(self._ending, self._explain(call.excinfo.value)) if call.excinfo else self._ending
        found = self._meter.end_test(ending)
        if found.outcome is Outcome.PASSED and (self._is_skipped or not found.allocations):
            self._skipped += self._is_skipped
            return
        self._tests.append(MeasuredTest(item.nodeid, replace(found, frames=found.frames[-_MOST_FRAMES:])))
        if self._on_test:
            self._on_test(item, self._tests[-1])
