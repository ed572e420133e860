"""Varies one knob: how each site scales, where it is padded, and where the probe starts to fail."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from memsheriff_probes.probes.result import Boundary, Measurement, Outcome, Padding, Place, Point, Site, Sweep
from memsheriff_probes.probes.trials import OutOfTimeError, Trials

_FARTHEST = 64  # times the knob's value, in search of a failure
_FEW_ALLOCATIONS = 5000  # beyond this, a knob such as the number of layers makes each trial slow
_SITES_SEARCHED_FOR_PADDING = 12
_FLAT = 0.02


def sweep(trials: Trials, knob: str, named: Sequence[int], sites: Sequence[Site]) -> tuple[Sweep, list[Site]]:
    """Also returns `sites`, with their scaling in this knob."""
    line = _Line(trials, knob)
    own = line.own
    values = sorted({own, *(named or (max(1, own // 4), max(1, own // 2), own * 2, own * 4))})
    paddings: list[Padding] = []
    boundaries: list[Boundary] = []
    exact: dict[Place, float] = {}
    finished = True
    try:
        for value in values:
            line.at(value)
        searched = values if named else _reach(line, values)
        growing = [site for site in sites if _exponent(line.curve(site.place, searched)) > 0]
        growing.sort(key=lambda site: -site.most)
        for site in growing[:_SITES_SEARCHED_FOR_PADDING]:
            if found := _padding(line, site.place, searched):
                paddings.append(found[0])
                exact[site.place] = found[1]
        for side in ([v for v in reversed(searched) if v <= own], [v for v in searched if v >= own]):
            boundaries += _boundary(line, side)
    except OutOfTimeError:
        finished = False
    points = tuple(
        Point(value, made.outcome, made.peak_bytes, made.figures)
        for value in values
        if (made := line.seen.get(value))
    )
    scaled = [_scaled(site, knob, line.curve(site.place, values), exact.get(site.place)) for site in sites]
    return Sweep(knob, points, tuple(paddings), tuple(boundaries), finished), scaled


class _Line:
    def __init__(self, trials: Trials, knob: str) -> None:
        self.trials, self.knob, self.own = trials, knob, trials.centre[knob]
        self.seen = {self.own: trials.base}

    def at(self, value: int) -> Measurement:
        self.seen[value] = self.trials.at({self.knob: value})
        return self.seen[value]

    def size(self, place: Place, value: int) -> int | None:
        return next((site.most for site in self.at(value).sites if site.place == place), None)

    def curve(self, place: Place, values: Sequence[int]) -> list[tuple[int, int]]:
        """A run that was cut short may have reached a site only in part, so whole runs are preferred."""
        every = [(v, size) for v in values if v in self.seen and (size := self.size(place, v))]
        whole = [(value, size) for value, size in every if self.seen[value].ran_to_end]
        return whole if len(whole) > 1 else every


def _slope(low: tuple[int, int], high: tuple[int, int]) -> float:
    return math.log(high[1] / low[1]) / math.log(high[0] / low[0])


def _exponent(curve: Sequence[tuple[int, int]]) -> float:
    """The median slope of the parts that move, so that a cap or a floor does not hide the growth."""
    moving = sorted((s for pair in pairwise(curve) if abs(s := _slope(*pair)) > _FLAT), key=abs)
    return _tidy(moving[len(moving) // 2]) if moving else 0.0


def _tidy(slope: float) -> float:
    return float(round(slope)) if round(slope) and abs(slope - round(slope)) < 0.08 else round(slope, 2)


def _scaled(site: Site, knob: str, curve: Sequence[tuple[int, int]], exact: float | None) -> Site:
    if len(curve) < 2:
        return site
    exponent = exact or _exponent(curve)
    flat = [value for value, size in curve if size == curve[-1][1]]
    cap = {knob: flat[0]} if exponent > 0 and len(flat) > 1 and not exact else {}
    return replace(site, scales_with=site.scales_with | {knob: exponent}, flat_from=site.flat_from | cap)


def _padding(line: _Line, place: Place, values: Sequence[int]) -> tuple[Padding, float] | None:
    """Finds the stair that the knob's value stands on. Its corners also give the exact exponent."""
    own, curve = line.own, line.curve(place, values)
    size = line.size(place, own)
    if not size or not any(value > own and other > size for value, other in curve):
        return None

    def is_level(value: int) -> bool:
        return value > 0 and line.size(place, value) == size

    top, bottom = _last(is_level, own, 1, values[-1]), _last(is_level, own, -1, 0)
    above, below = line.size(place, top + 1), line.size(place, bottom - 1) if bottom > 1 else 0
    if top == bottom or not above or above < size or below is None or below > size:
        return None
    if line.size(place, top + 2) != above:
        return None  # no stair follows, so this was a floor, which another knob may have set
    power = max(1, round(_exponent(curve)))
    if math.isclose(size / bottom**power, above / (top + 1) ** power):
        return None  # it rounds down, which wastes nothing
    exponent = _tidy(_slope((bottom - 1, below), (top, size))) if below else float(power)
    return Padding(place, top - bottom + 1, top, round(size * (1 - (own / top) ** exponent))), exponent


def _last(holds: Callable[[int], bool], start: int, direction: int, limit: int) -> int:
    """The last value from `start` towards `limit` for which it holds; at `limit` it does not."""
    if not holds(start + direction):
        return start
    inside, outside = start + direction, limit
    while abs(outside - inside) > 1:
        middle = (inside + outside) // 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def _reach(line: _Line, values: Sequence[int]) -> list[int]:
    """Goes further out: upwards while the probe passes, and downwards while it fails."""
    reached = list(values)
    while (
        (last := line.at(reached[-1])).outcome is Outcome.PASSED
        and last.allocations < _FEW_ALLOCATIONS
        and reached[-1] < min(line.own * _FARTHEST, 2**61)
    ):
        reached.append(reached[-1] * 2)
    while reached[0] > 1 and all(line.at(value).fails for value in reached if value <= line.own):
        reached.insert(0, reached[0] // 2)
    return reached


def _boundary(line: _Line, outwards: Sequence[int]) -> list[Boundary]:
    tested = [value for value in outwards if line.at(value).outcome is not Outcome.CANNOT_TEST]
    pair = next((pair for pair in pairwise(tested) if len({line.at(v).fails for v in pair}) == 2), None)
    if pair is None:
        return []
    passes, fails = sorted(pair, key=lambda value: line.at(value).fails)
    failure = line.at(fails).failure
    while abs(fails - passes) > 1:
        middle = (passes + fails) // 2
        if line.at(middle).outcome is Outcome.PASSED:
            passes = middle
        elif line.at(middle).failure == failure:
            fails = middle
        else:
            break  # such as a knob that must be a power of two
    return [Boundary(passes, fails, line.trials.failing({line.knob: fails}))]
