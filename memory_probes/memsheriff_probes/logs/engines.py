"""Gives each reading to its engine start and rank."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from memsheriff_probes.facts import SETTING_METRICS, EngineStart, Reading
from memsheriff_probes.logs.errors import Command
from memsheriff_probes.logs.framing import rank_of
from memsheriff_probes.logs.messages import Figure, Stage

_ROUNDING = 0.005 * 2**30
_BUDGET = "kv_cache_available"
_AFTER_THE_BUDGET = ("kv_cache_tokens", "kv_cache_needed", "gpu_blocks")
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
    command: Command
    index: int | None = None  # none for metric lines that no engine printed
    settings: Mapping[str, str] = field(default_factory=dict)
    requested: Mapping[str, str] = field(default_factory=dict)
    world: tuple[int, int] = (1, 1)  # tensor and pipeline parallel sizes
    announced_by: list[int | None] = field(default_factory=list)
    reports_itself: bool = False
    under_way: bool = False  # it has measured something, or failed
    # By figure, rank and, for a repeat that counts, its own line.
    lines: dict[tuple[str, float, bool, int | None, int], int] = field(default_factory=dict)
    stages: dict[str, Stage] = field(default_factory=dict)  # by metric
    excluded: set[Figure] = field(default_factory=set)
    estimates_first: bool = False

    def forget(self, metric: str) -> None:
        for key in [key for key in self.lines if key[0] == metric]:
            del self.lines[key]

    def reach(self, metric: str, stage: Stage) -> bool:
        """Whether a figure of this stage counts. If it does, those of earlier stages no longer do."""
        reached = self.stages.get(metric, Stage.FIRST)
        if stage > reached:
            self.forget(metric)
            self.stages[metric] = stage
        return stage >= reached

    @property
    def has_only_an_estimate(self) -> bool:
        """An engine that keeps its first budget goes straight on to count its tokens, or finds it short."""
        return (
            self.estimates_first
            and self.stages.get(_BUDGET, Stage.FIRST) < Stage.MEASURED
            and not any(
                m in _AFTER_THE_BUDGET or (m == _BUDGET and value <= 0) for m, value, *_ in self.lines
            )
        )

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

    def prepare(self, line: int, command: Command) -> None:
        """A line that comes before an engine announces itself belongs to the next start."""
        if not self._starts or self._starts[-1].under_way or self._starts[-1].command != command:
            self._starts.append(_Start(line, command))

    def request(self, line: int, command: Command, arguments: Mapping[str, str]) -> None:
        if self._starts and self._starts[-1].announced_by and self._starts[-1].requested != arguments:
            self.interrupt()
        self.prepare(line, command)
        self._starts[-1].requested = arguments
        # The length asked for is not always the length used, which other lines give.
        self.record(line, command, "", (f for f in _figures(arguments) if f[0] != "max_model_len"))

    def announce(
        self, line: int, command: Command, process: str, settings: Mapping[str, str], estimates_first: bool
    ) -> bool:
        """Returns whether this is a new engine."""
        world = (_size(settings, "tensor_parallel_size"), _size(settings, "pipeline_parallel_size"))
        rank = rank_of(process, world)
        if is_new := not self._is_another_rank(rank, settings, command):
            if self._starts and self._starts[-1].announced_by:
                self.interrupt()
            self.prepare(line, command)
            start = self._starts[-1]
            start.line, start.settings, start.world = line, settings, world
            start.estimates_first = estimates_first
            # Other lengths so far were those of a draft model, or of one that was only looked at.
            lengths = {figure for figure in _figures(settings) if figure[0] == "max_model_len"}
            others = {key[:3] for key in start.lines if lengths and key[0] == "max_model_len"}
            start.excluded = (start.excluded | others) - lengths
        self._starts[-1].announced_by.append(rank)
        self.record(line, command, "", _figures(settings))
        return is_new

    def interrupt(self) -> None:
        if self._starts:
            self._starts[-1].under_way = True

    def exclude(self, figures: set[Figure]) -> None:
        """These are not the current engine's, wherever it prints them."""
        if self._starts:
            self._starts[-1].excluded |= figures

    def record(
        self,
        line: int,
        command: Command,
        process: str,
        figures: Iterable[Figure],
        of_engine: bool = True,
        each_counts: bool = False,
        stage: Stage = Stage.FIRST,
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
            if (stage or start.stages) and not start.reach(metric, stage):
                continue
            if lines.setdefault((metric, value, is_size, rank, 0), line) != line and each_counts:
                lines[metric, value, is_size, rank, line] = line
        return max(0, len(lines) - known)

    def take_over(self, other: "Engines", since: int) -> None:
        """Takes another's starts from a line on, once it turns out that they may not be its test's."""
        moved = [start for start in other._starts if start.line >= since]
        other._starts = [start for start in other._starts if start.line < since]
        for start in moved:
            if start.index is not None:
                start.index, self._count, other._count = self._count, self._count + 1, other._count - 1
        self._starts += moved
        self._sources |= other._sources

    def ran_after(self, line: int) -> bool:
        """Whether an engine started after that line, and got as far as measuring something."""
        return (
            bool(self._starts)
            and self._starts[-1].line > line
            and bool(self._starts[-1].announced_by and self._starts[-1].under_way)
        )

    def label(self, line: int, source: str) -> None:
        """A probe says how it came by the figures on a line."""
        self._sources[line] = source

    def starts(self, test: str | None) -> Iterator[EngineStart]:
        for s in self._starts:
            if s.index is not None:
                yield EngineStart(
                    test,
                    s.index,
                    s.model,
                    s.line,
                    s.command.text,
                    s.settings,
                    s.requested,
                    s.command.preview,
                )

    def readings(self, test: str | None, went_well: bool) -> Iterator[Reading]:
        for start in self._starts:
            if not went_well and start.has_only_an_estimate:
                start.forget(_BUDGET)
            model, index = start.model, start.index
            ranked = {(metric, value) for metric, value, _, rank, _ in start.lines if rank is not None}
            budgets: dict[int | None, float] = {}
            for (metric, value, is_size, rank, _), line in start.lines.items():
                # Without a rank, a value that some rank has printed is only an echo of it.
                if (rank is None and (metric, value) in ranked) or (metric, value, is_size) in start.excluded:
                    continue
                # vLLM prints its budget rounded, and again to the byte.
                is_budget = metric == _BUDGET and index is not None
                if is_budget and 0 < abs(value - budgets.setdefault(rank, value)) < _ROUNDING:
                    continue
                yield Reading(
                    metric, value, line, test, model, rank, index, is_size, self._sources.get(line, "log")
                )

    def _is_another_rank(self, rank: int | None, settings: Mapping[str, str], command: Command) -> bool:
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
