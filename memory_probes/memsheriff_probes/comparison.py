"""Compares a green log with a red one, engine start by engine start."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from memsheriff_probes.facts import SETTING_METRICS, EngineStart, Failure, LogFacts, Reading

# Logs round sizes to 0.01 GiB, so one value can print as two neighbours.
RESOLUTION = round(0.011 * 2**30)
# Healthy runs of one commit differ by less than this share.
_CLEAR_SHARE = 0.01
_SPELLINGS = {"max_seq_len": "max_model_len", "max_capture_size": "max_cudagraph_capture_size"}


@dataclass(frozen=True)
class Change:
    before: Reading
    after: Reading

    @property
    def metric(self) -> str:
        return self.after.metric

    @property
    def delta(self) -> float:
        return self.after.value - self.before.value

    @property
    def share(self) -> float:
        """The size of the move, from 0 to 2, relative to the larger end."""
        return abs(self.delta) / (max(abs(self.before.value), abs(self.after.value)) or 1)

    @property
    def is_clear(self) -> bool:
        """Whether it moved by more than rounding and run-to-run noise explain."""
        if self.metric in SETTING_METRICS:
            return self.delta != 0
        is_rounded = self.after.is_size and self.after.source == "log" and self.after.metric in _ROUNDED
        return self.share > _CLEAR_SHARE and not (is_rounded and abs(self.delta) <= RESOLUTION)


_ROUNDED = frozenset({"kv_cache_available", "cudagraph_memory", "cudagraph_memory_estimate", "non_torch"})


@dataclass(frozen=True)
class SettingChange:
    name: str
    before: str
    after: str
    is_default: bool  # neither run asked for this setting


@dataclass(frozen=True)
class Side:
    """One engine start and its readings. `start` is none for metric lines outside any engine."""

    start: EngineStart | None
    readings: tuple[Reading, ...]

    def setting(self, name: str) -> tuple[str, int] | None:
        """A setting's value and line, by the name that `Pair.settings` gives it."""
        if reading := self.lowest(name):
            return str(reading.value), reading.line
        values = (value for key, value in _settings(self.start).items() if _short(key) == name)
        return next(((value, self.start.line) for value in values if self.start), None)

    def by_kind(self) -> Iterator[tuple[Hashable, Reading]]:
        """Free memory when an allocation fails is another thing than free memory at the start."""
        oom = min((r.line for r in self.readings if r.metric == "oom_requested"), default=None)
        for r in self.readings:
            yield (r.metric, r.rank or 0, r.metric == "device_free" and oom is not None and r.line >= oom), r

    def lowest(self, metric: str) -> Reading | None:
        return min((r for r in self.readings if r.metric == metric), key=lambda r: r.value, default=None)


@dataclass(frozen=True)
class Pair:
    test: str | None
    before: Side
    after: Side

    @property
    def engine(self) -> int | None:
        return self.after.start.engine if self.after.start else None

    @cached_property
    def matched(self) -> list[Change]:
        """Like with like: one metric on one rank. What only one run printed has no partner."""
        waiting: dict[Hashable, list[Reading]] = defaultdict(list)
        for kind, reading in self.before.by_kind():
            waiting[kind].append(reading)
        return [
            Change(waiting[kind].pop(0), reading) for kind, reading in self.after.by_kind() if waiting[kind]
        ]

    @property
    def changes(self) -> list[Change]:
        return [change for change in self.matched if change.delta]

    @property
    def settings(self) -> list[SettingChange]:
        """Every setting that changed, whether it is a metric too or not."""
        before, after = self.before.start, self.after.start
        asked = {_short(name) for start in (before, after) if start for name in start.requested}
        old, new = _settings(before), _settings(after)
        found = {
            _short(name): (old[name], value) for name, value in new.items() if old.get(name, value) != value
        }
        for change in self.changes:
            if change.metric in SETTING_METRICS:
                found[change.metric] = (str(change.before.value), str(change.after.value))
        if before and after and before.requested and after.requested:
            for name in sorted(before.requested.keys() ^ after.requested.keys()):
                values = (before.requested.get(name, "default"), after.requested.get(name, "default"))
                found.setdefault(_short(name), values)
        return [SettingChange(name, *values, name not in asked) for name, values in found.items()]


@dataclass(frozen=True)
class Comparison:
    pairs: tuple[Pair, ...]
    only_after: tuple[Side, ...]  # engine starts that the green log lacks

    @property
    def changes(self) -> list[Change]:
        return [change for pair in self.pairs for change in pair.changes]

    def pair_of(self, failure: Failure) -> Pair | None:
        """The engine start in which a failure happened, or else the test's own metric lines."""
        own = {pair.engine: pair for pair in self.pairs if pair.test == failure.test}
        return own.get(failure.engine) or own.get(None)


def compare(green: LogFacts, red: LogFacts) -> Comparison:
    earlier, pairs, unpaired = sides(green), [], []
    orders = (_command_order(green), _command_order(red))
    for test, later in sides(red).items():
        waiting, left = list(earlier.get(test, [])), list(later)
        for key in _keys(test, *orders):
            candidates: dict[Hashable, list[Side]] = defaultdict(list)
            for side in waiting:
                candidates[key(side, 0)].append(side)
            unmatched = []
            for side in left:
                if partners := candidates[key(side, 1)]:
                    pairs.append(Pair(test, partners.pop(0), side))
                else:
                    unmatched.append(side)
            unused = {id(side) for group in candidates.values() for side in group}
            waiting, left = [side for side in waiting if id(side) in unused], unmatched
        if len(waiting) == len(left) == 1 and _is_cut_off(waiting[0], left[0]):
            pairs.append(Pair(test, waiting[0], left.pop()))
        unpaired += left
    return Comparison(tuple(sorted(pairs, key=lambda pair: _line(pair.after))), tuple(unpaired))


def pair_of(failure: Failure, green: LogFacts, red: LogFacts) -> Pair | None:
    """As `Comparison.pair_of`, without the cost of comparing every other test."""

    def only_its_test(facts: LogFacts) -> LogFacts:
        readings = tuple(reading for reading in facts.readings if reading.test == failure.test)
        return LogFacts(readings=readings, engines=tuple(e for e in facts.engines if e.test == failure.test))

    return compare(only_its_test(green), only_its_test(red)).pair_of(failure)


def sides(facts: LogFacts) -> dict[str | None, list[Side]]:
    starts = {(start.test, start.engine): start for start in facts.engines}
    grouped: dict[tuple[str | None, int | None], list[Reading]] = {key: [] for key in starts}
    for reading in facts.readings:
        grouped.setdefault((reading.test, reading.engine), []).append(reading)
    by_test: dict[str | None, list[Side]] = defaultdict(list)
    for (test, engine), readings in grouped.items():
        by_test[test].append(Side(None if engine is None else starts[test, engine], tuple(readings)))
    return by_test


def _keys(test: str | None, *orders: Sequence[str | None]) -> Iterator[Callable[[Side, int], Hashable]]:
    """Ways to recognise one engine start in both logs, strictest first. Equals pair off in order."""
    yield lambda s, _: s.start and (s.start.model, s.start.command, tuple(s.start.requested.items()))
    yield lambda s, _: s.start and (s.start.model, s.start.command)
    if test or min(len(order) for order in orders) <= 1:
        yield lambda s, _: s.start and (s.start.model,)
    else:
        # A script has no test id. Its command may have been edited, but keeps its place in the job.
        yield lambda s, log: s.start and (s.start.model, orders[log].index(s.start.command))


def _is_cut_off(before: Side, after: Side) -> bool:
    """An excerpt can lack the line that names the model."""
    return bool(before.start and after.start and not (before.start.model and after.start.model))


def _command_order(facts: LogFacts) -> list[str | None]:
    return list(dict.fromkeys(start.command for start in facts.engines))


def _line(side: Side) -> int:
    return side.start.line if side.start else side.readings[0].line


def _settings(start: EngineStart | None) -> dict[str, str]:
    return {**start.requested, **start.settings} if start else {}


def _short(name: str) -> str:
    leaf = name.rpartition(".")[2]
    leaf = _SPELLINGS.get(leaf, leaf)
    return leaf if "_" in leaf else name  # "mode" or "backend" alone would be ambiguous
