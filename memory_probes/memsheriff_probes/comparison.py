"""Compares a green log with a red one, engine start by engine start."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from memsheriff_probes.facts import SETTING_METRICS, EngineStart, Failure, Labels, LogFacts, ProbeRun, Reading

# Logs round sizes to 0.01 GiB, so one value can print as two neighbours.
RESOLUTION = round(0.011 * 2**30)
# Healthy runs of one commit differ by less than this share.
CLEAR_SHARE = 0.01
_MOST_CANDIDATES = 50  # bounds the search for the most similar engine start
_LONGEST_OBJECT = 120
_SPELLINGS = {"max_seq_len": "max_model_len", "max_capture_size": "max_cudagraph_capture_size"}


@dataclass(frozen=True)
class Change:
    before: Reading
    after: Reading
    repeat: int = 0  # how often the later log had printed this metric before, for this engine and rank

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
        return self.share > CLEAR_SHARE and not (is_rounded and abs(self.delta) <= RESOLUTION)


_ROUNDED = frozenset(
    {"kv_cache_available", "cudagraph_memory", "cudagraph_memory_estimate", "non_torch", "consumed_memory"}
)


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
    log: LogFacts = field(default_factory=LogFacts, repr=False, compare=False)

    def setting(self, name: str) -> tuple[str, int] | None:
        """A setting's value and line, by the name that `Pair.settings` gives it."""
        if reading := self.lowest(name):
            return str(reading.value), reading.line
        settings = _settings(self.start)
        value = next((v for key, v in settings.items() if _short(key) == name), None) or _object(
            settings, name
        )
        return (value, self.start.line) if value and self.start else None

    def by_kind(self) -> Iterator[tuple[Hashable, Reading]]:
        """Free memory when an allocation fails is another thing than free memory at the start."""
        oom = min((r.line for r in self.readings if r.metric == "oom_requested"), default=None)
        mamba = {r.line for r in self.readings if r.metric == "mamba_blocks"}
        for r in self.readings:
            if r.metric == "gpu_blocks" and r.line in mamba:
                continue  # counted in blocks of another size
            is_at_a_failure = r.metric == "device_free" and oom is not None and r.line >= oom
            probe = probe_of(r, self.log)
            yield (r.metric, r.rank or 0, is_at_a_failure, probe and probe.identity), r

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
    def _kinds(self) -> list[tuple[list[Reading], list[Reading]]]:
        kinds: dict[Hashable, tuple[list[Reading], list[Reading]]] = defaultdict(lambda: ([], []))
        for place, side in enumerate((self.before, self.after)):
            for kind, reading in side.by_kind():
                kinds[kind][place].append(reading)
        return [part for before, after in kinds.values() for part in self._by_label(before, after)]

    def _by_label(
        self, before: list[Reading], after: list[Reading]
    ) -> list[tuple[list[Reading], list[Reading]]]:
        """Parts a metric's repeats by the words on their lines, or else above them, if those name stages."""
        logs = (self.before.log.labels, self.after.log.labels)
        for place in range(len(Labels._fields)) if len(before) > 1 else ():
            parts: dict[int | None, tuple[list[Reading], list[Reading]]] = defaultdict(lambda: ([], []))
            for side, readings in enumerate((before, after)):
                for reading in readings:
                    labels = logs[side].get(reading.line)
                    parts[labels and labels[place]][side].append(reading)
            # Stages come equally often, and all come again. A stray warning does neither.
            known = [(old, new) for old, new in parts.values() if old]
            if len(known) > 1 and all(len(known[0][0]) == len(old) <= len(new) for old, new in known):
                return known
        return [(before, after)]

    @property
    def reordered(self) -> Iterator[Change]:
        """By their order, the metric lines that `matched` takes for ranks, though they may be stages."""
        for before, after in self._kinds:
            if before and before[0].line in self.before.log.labels:
                aligned = set(self._align(before, after))
                yield from (Change(*both) for both in zip(before, after, strict=False) if both not in aligned)

    @cached_property
    def matched(self) -> list[Change]:
        """Like with like: one metric on one rank, from one probe and knobs. The rest have no partner."""
        partner = {id(new): old for before, after in self._kinds for old, new in self._align(before, after)}
        changes, printed = [], Counter[tuple[str, int]]()
        for reading in self.after.readings:
            if old := partner.get(id(reading)):
                changes.append(Change(old, reading, printed[reading.metric, reading.rank or 0]))
            printed[reading.metric, reading.rank or 0] += 1
        return changes

    def _align(self, before: list[Reading], after: list[Reading]) -> Iterator[tuple[Reading, Reading]]:
        """In the order printed, unless these may be ranks that do not say which they are."""
        old, new = before, after
        if len(old) + len(new) > 2 and all(reading.rank is None for reading in (*before, *after)):
            is_reordered = sorted(r.value for r in before) == sorted(r.value for r in after)
            if is_reordered or _may_have_ranks(self.after.start):
                unmoved: dict[float, list[Reading]] = defaultdict(list)
                for reading in reversed(before):
                    unmoved[reading.value].append(reading)
                new = []
                for reading in after:
                    if unmoved[reading.value]:
                        yield unmoved[reading.value].pop(), reading
                    else:
                        new.append(reading)
                old = sorted((r for group in unmoved.values() for r in group), key=lambda r: r.value)
                new.sort(key=lambda reading: reading.value)
        yield from zip(old, new, strict=False)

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
        for name in sorted(old.keys() ^ new.keys()):
            # An object has no value of its own, only settings inside it.
            values = (old.get(name) or _object(old, name), new.get(name) or _object(new, name))
            if all(values):
                found[_short(name)] = values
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
        if not own and failure.engine is not None and failure.line:
            # Without `-v`, a test's engine starts outside any test.
            started = [(p.after, p) for p in self.pairs] + [(side, None) for side in self.only_after]
            earlier = (entry for entry in started if _line(entry[0]) <= (failure.line or 0))
            _, pair = max(earlier, key=lambda entry: _line(entry[0]), default=(None, None))
            return pair if pair and pair.test is None and pair.engine == failure.engine else None
        return own.get(failure.engine) or own.get(None)


Key = Callable[[Side, int], Hashable]  # the number is 0 for a side of the green log, and 1 for the red


def compare(green: LogFacts, red: LogFacts) -> Comparison:
    earlier, later, pairs = sides(green), sides(red), []
    orders = (_command_order(green), _command_order(red))
    for test, left in later.items():
        pairs += _pair_off(earlier[test], left, _keys(test, *orders))
    # A log that is cut off, or lacks `-v`, has engine starts outside any test.
    named = [[side for test, own in log.items() if test for side in own] for log in (earlier, later)]
    by_model: list[Key] = [lambda s, _: _identity(s), lambda s, _: s.start and (s.start.model,)]
    pairs += _pair_off(named[0], later[None], by_model) + _pair_off(earlier[None], named[1], by_model)
    pairs.sort(key=lambda pair: _line(pair.after))
    return Comparison(tuple(pairs), (*later[None], *named[1]))


def _pair_off(waiting: list[Side], left: list[Side], keys: Iterable[Key]) -> list[Pair]:
    """Takes what it pairs out of both lists."""
    pairs = []
    for key in keys:
        candidates: dict[Hashable, list[Side]] = defaultdict(list)
        for side in waiting:
            candidates[key(side, 0)].append(side)
        for side in left:
            if partners := candidates[key(side, 1)]:
                pairs.append(Pair(_test(side), partners.pop(_nearest(partners, side)), side))
        taken = {id(side) for pair in pairs for side in (pair.before, pair.after)}
        waiting[:], left[:] = ([side for side in log if id(side) not in taken] for log in (waiting, left))
    if len(waiting) == len(left) == 1 and _is_cut_off(waiting[0], left[0]):
        pairs.append(Pair(_test(left[0]), waiting.pop(), left.pop()))
    return pairs


def _nearest(partners: list[Side], side: Side) -> int:
    """The first of those whose settings differ least, since a changed default changes every start."""
    settings, distances = _settings(side.start).items(), []
    for partner in partners[:_MOST_CANDIDATES]:
        distances.append(len(_settings(partner.start).items() ^ settings))
        if not distances[-1]:
            break
    return distances.index(min(distances))


def pair_of(failure: Failure, green: LogFacts, red: LogFacts) -> Pair | None:
    """As `Comparison.pair_of`, where possible without the cost of comparing every other test."""

    def only_its_test(facts: LogFacts) -> LogFacts:
        readings = tuple(reading for reading in facts.readings if reading.test == failure.test)
        engines = tuple(start for start in facts.engines if start.test == failure.test)
        return LogFacts(readings=readings, engines=engines, probes=facts.probes)

    pair = compare(only_its_test(green), only_its_test(red)).pair_of(failure)
    has_unnamed = any(start.test is None for start in (*green.engines, *red.engines))
    if pair is None and has_unnamed and failure.engine is not None:
        return compare(green, red).pair_of(failure)
    return pair


def probe_of(reading: Reading, facts: LogFacts) -> ProbeRun | None:
    """A probe prints its readings, and then its result."""
    index = bisect(facts.probes, reading.line, key=lambda run: run.line)
    return facts.probes[index] if reading.source != "log" and index < len(facts.probes) else None


def sides(facts: LogFacts) -> dict[str | None, list[Side]]:
    starts = {(start.test, start.engine): start for start in facts.engines}
    grouped: dict[tuple[str | None, int | None], list[Reading]] = {key: [] for key in starts}
    for reading in facts.readings:
        grouped.setdefault((reading.test, reading.engine), []).append(reading)
    by_test: dict[str | None, list[Side]] = defaultdict(list)
    for (test, engine), readings in grouped.items():
        by_test[test].append(Side(None if engine is None else starts[test, engine], tuple(readings), facts))
    return by_test


def _keys(test: str | None, *orders: Sequence[str | None]) -> Iterator[Key]:
    """Ways to recognise one engine start in both logs, strictest first. Equals pair off in order."""
    yield lambda s, _: s.start and (s.start.command_key, _identity(s))
    yield lambda s, _: s.start and (s.start.model, s.start.command_key, tuple(s.start.requested.items()))
    yield lambda s, _: s.start and (s.start.model, s.start.command_key)
    if test or min(len(order) for order in orders) <= 1:
        yield lambda s, _: s.start and (s.start.model,)
    else:
        # A script has no test id. Its command may have been edited, but keeps its place in the job.
        yield lambda s, log: s.start and (s.start.model, orders[log].index(s.start.command_key))


def _identity(side: Side) -> Hashable:
    return side.start and (side.start.model, frozenset(_settings(side.start).items()))


def _test(side: Side) -> str | None:
    return side.start.test if side.start else side.readings[0].test


def _may_have_ranks(start: EngineStart | None) -> bool:
    """An engine on one card prints a metric twice only for a second model, and always in one order."""
    if not start:
        return False
    sizes = [value for name, value in start.settings.items() if name.endswith(("parallel_size", "p_size"))]
    return not sizes or any(size != "1" for size in sizes)


def _object(settings: dict[str, str], name: str) -> str:
    """The settings inside an object, as one value."""
    prefix = f"{name}."
    inside = ", ".join(f"{k.removeprefix(prefix)}={v}" for k, v in settings.items() if k.startswith(prefix))
    return inside if len(inside) <= _LONGEST_OBJECT else f"{inside[: _LONGEST_OBJECT - 1]}…"


def _is_cut_off(before: Side, after: Side) -> bool:
    """An excerpt can lack the line that names the model."""
    return bool(before.start and after.start and not (before.start.model and after.start.model))


def _command_order(facts: LogFacts) -> list[str | None]:
    return list(dict.fromkeys(start.command_key for start in facts.engines))


def _line(side: Side) -> int:
    return side.start.line if side.start else side.readings[0].line


def _settings(start: EngineStart | None) -> dict[str, str]:
    return {**start.requested, **start.settings} if start else {}


def _short(name: str) -> str:
    leaf = name.rpartition(".")[2]
    leaf = _SPELLINGS.get(leaf, leaf)
    return leaf if "_" in leaf else name  # "mode" or "backend" alone would be ambiguous
