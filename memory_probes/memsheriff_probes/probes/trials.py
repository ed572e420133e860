"""Measures configurations near a probe's own, each once, for as long as time allows."""

import time
from collections.abc import Callable, Mapping

from memsheriff_probes.probes.result import FailingConfiguration, Knobs, Measurement

Measure = Callable[[Knobs], Measurement]


class OutOfTimeError(Exception):
    pass


class Trials:
    def __init__(
        self, measure: Measure, centre: Mapping[str, int], base: Measurement, seconds: float
    ) -> None:
        """`measure` takes the knobs that differ from the centre, whose own measurement is `base`."""
        self.centre, self.base, self._measure = centre, base, measure
        self.made: dict[frozenset[tuple[str, int]], Measurement] = {frozenset(): base}
        self._deadline = time.monotonic() + seconds

    def changes(self, knobs: Mapping[str, int]) -> dict[str, int]:
        return {knob: value for knob, value in knobs.items() if value != self.centre[knob]}

    def at(self, knobs: Mapping[str, int]) -> Measurement:
        changes = self.changes(knobs)
        key = frozenset(changes.items())
        if key not in self.made:
            if time.monotonic() > self._deadline:
                raise OutOfTimeError
            self.made[key] = self._measure(dict(changes))
        return self.made[key]

    def failing(self, knobs: Mapping[str, int]) -> FailingConfiguration:
        return FailingConfiguration.of(dict(self.changes(knobs)), self.at(knobs))
