"""Gives each reading to its engine start and rank."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from memsheriff_probes.facts import SETTING_METRICS, EngineStart, Reading
from memsheriff_probes.logs.framing import rank_of
from memsheriff_probes.logs.messages import Figure

_ROUNDING = 0.005 * 2**30
_METRIC_OF_SETTING = {
    "max_seq_len": "max_model_len",
    "max_num_seqs": "max_num_seqs",
    "max_num_batched_tokens": "max_num_batched_tokens",
    "compilation_config.max_capture_size": "max_cudagraph_capture_size",
    "compilation_config.max_cudagraph_capture_size": "max_cudagraph_capture_size",
    "max_cudagraph_capture_size": "max_cudagraph_capture_size",
}


@dataclass(slots=True)
class _Start:
    line: int
    command: str | None
    index: int | None = None  # none for metric lines that no engine printed
    settings: Mapping[str, str] = field(default_factory=dict)
    requested: Mapping[str, str] = field(default_factory=dict)
    world: tuple[int, int] = (1, 1)  # tensor and pipeline parallel sizes
    announced_by: list[int | None] = field(default_factory=list)
    reports_itself: bool = False
    under_way: bool = False  # it has measured something, or failed
    # By figure, rank and, for a repeat that counts, its own line.
    lines: dict[tuple[str, float, bool, int | None, int], int] = field(default_factory=dict)

    @property
    def model(self) -> str | None:
        return _model(self.settings) or _model(self.requested)


class Engines:
    """The engine starts of one test, or of the part of a log that is outside any test."""

    def __init__(self) -> None:
        self._starts: list[_Start] = []
        self._count = 0
        self._sources: dict[int, str] = {}

    @property
    def latest(self) -> int | None:
        return self._starts[-1].index if self._starts else None

    def rank(self, process: str) -> int | None:
        return rank_of(process, self._starts[-1].world if self._starts else (1, 1))

    def prepare(self, line: int, command: str | None) -> None:
        """A line that comes before an engine announces itself belongs to the next start."""
        if not self._starts or self._starts[-1].under_way or self._starts[-1].command != command:
            self._starts.append(_Start(line, command))

    def request(self, line: int, command: str | None, arguments: Mapping[str, str]) -> None:
        if self._starts and self._starts[-1].announced_by and self._starts[-1].requested != arguments:
            self.interrupt()
        self.prepare(line, command)
        self._starts[-1].requested = arguments
        # The length asked for is not always the length used, which other lines give.
        self.record(line, command, "", (f for f in _figures(arguments) if f[0] != "max_model_len"))

    def announce(self, line: int, command: str | None, process: str, settings: Mapping[str, str]) -> bool:
        """Returns whether this is a new engine."""
        world = (_size(settings, "tensor_parallel_size"), _size(settings, "pipeline_parallel_size"))
        rank = rank_of(process, world)
        if is_new := not self._is_another_rank(rank, settings, command):
            if self._starts and self._starts[-1].announced_by:
                self.interrupt()
            self.prepare(line, command)
            start = self._starts[-1]
            start.line, start.settings, start.world = line, settings, world
        self._starts[-1].announced_by.append(rank)
        self.record(line, command, "", _figures(settings))
        return is_new

    def interrupt(self) -> None:
        if self._starts:
            self._starts[-1].under_way = True

    def record(
        self,
        line: int,
        command: str | None,
        process: str,
        figures: Iterable[Figure],
        of_engine: bool = True,
        each_counts: bool = False,
    ) -> int:
        """Returns how many of the figures are new. An engine repeats many, and errors echo them."""
        if not self._starts or self._starts[-1].command != command:
            self._starts.append(_Start(line, command))
        start = self._starts[-1]
        # A program that reports its own metrics does not become an engine by running out of memory.
        start.reports_itself |= not of_engine and each_counts
        if of_engine and start.index is None and (start.announced_by or not start.reports_itself):
            start.index, self._count = self._count, self._count + 1
        lines = start.lines
        known, rank = len(lines), rank_of(process, start.world)
        for metric, value, is_size in figures:
            if metric in SETTING_METRICS:
                lines.setdefault((metric, value, is_size, None, 0), line)
                continue
            start.under_way |= of_engine
            if lines.setdefault((metric, value, is_size, rank, 0), line) != line and each_counts:
                lines[metric, value, is_size, rank, line] = line
        return len(lines) - known

    def label(self, line: int, source: str) -> None:
        """A probe says how it came by the figures on a line."""
        self._sources[line] = source

    def starts(self, test: str | None) -> Iterator[EngineStart]:
        for s in self._starts:
            if s.index is not None:
                yield EngineStart(test, s.index, s.model, s.line, s.command, s.settings, s.requested)

    def readings(self, test: str | None) -> Iterator[Reading]:
        for start in self._starts:
            model, index = start.model, start.index
            ranked = {(metric, value) for metric, value, _, rank, _ in start.lines if rank is not None}
            budgets: dict[int | None, float] = {}
            for (metric, value, is_size, rank, _), line in start.lines.items():
                # Without a rank, a value that some rank has printed is only an echo of it.
                if rank is None and (metric, value) in ranked:
                    continue
                # vLLM prints its budget rounded, and again to the byte.
                is_budget = metric == "kv_cache_available" and index is not None
                if is_budget and 0 < abs(value - budgets.setdefault(rank, value)) < _ROUNDING:
                    continue
                yield Reading(
                    metric, value, line, test, model, rank, index, is_size, self._sources.get(line, "log")
                )

    def _is_another_rank(self, rank: int | None, settings: Mapping[str, str], command: str | None) -> bool:
        """Under data parallelism or torchrun, every rank announces the one engine."""
        if not self._starts:
            return False
        start = self._starts[-1]
        if not start.announced_by or start.command != command or start.model != _model(settings):
            return False
        if rank is not None:
            return rank not in start.announced_by
        ranks = start.world[0] * start.world[1] * _size(settings, "data_parallel_size")
        return not start.under_way and len(start.announced_by) < ranks


def _model(settings: Mapping[str, str]) -> str | None:
    return settings.get("model") or settings.get("model_path")


def _size(settings: Mapping[str, str], name: str) -> int:
    value = settings.get(name, "")
    return int(value) if value.isdecimal() and len(value) < 6 else 1


def _figures(settings: Mapping[str, str]) -> Iterator[Figure]:
    for name, metric in _METRIC_OF_SETTING.items():
        if (value := settings.get(name, "")).isdecimal() and len(value) < 16:
            yield metric, int(value), False
