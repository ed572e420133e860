"""Works out which card a job ran on, how much memory it saw there, and how many it had."""

import re
from collections.abc import Collection, Iterable

from memsheriff_probes.facts import EngineStart, Reading
from memsheriff_probes.logs.framing import unframe

_SUMMED = "total_hbm_limit_gb"  # a TPU worker's total is that of all its chips
ANCHORS = (
    *("NVIDIA ", "Tesla ", "Quadro ", "Instinct", "Radeon", "Intel(R) ", "(UUID: ", ":00.0 "),
    *("MiB / ", " MB |", "Enabled |", "Disabled |", "MIG ", "MIG_", "MIG-", "/mig-", _SUMMED),
)

_MODEL = r"(?: (?!MIG\b)(?:[A-Z\d][\w.()-]{0,30}|with Max-Q Design)){1,6}"
_NAME = (
    rf"(?:NVIDIA(?= (?:[A-Z]{{1,2}}\d|GeForce|RTX|TITAN|Tesla))|Tesla|Quadro|AMD Radeon"
    rf"|Intel\(R\) (?:Arc\(TM\)|Data Center GPU)){_MODEL}"
)
# A card that a list of devices shows, under any name: nvidia-smi's table, then its `-L`.
_LISTED = (
    re.compile(r"\| +(?P<index>\d+) +(?P<name>[A-Z][\w.-]*(?: [\w.-]+){0,7}?) +(?:On|Off|TCC|WDDM) +\|"),
    re.compile(r"GPU (?P<index>\d+): (?P<name>[\w.-]+(?: [\w.-]+){0,7}) \(UUID"),
    re.compile(r"\| (?P<index>\w{4}:\w\w:\w\w\.\d) +(?P<name>[\w.][^|]{0,40}?) \|"),  # amd-smi
    re.compile(rf"\b(?:GPU|[Dd]evice) ?[#\[]?(?P<index>\d+)\]?: +(?P<name>{_NAME})"),
)
# Elsewhere a name needs a label or a line of its own, since "requires NVIDIA H100" names no card of the job.
_LABELLED = re.compile(
    rf"""(?:(?i:gpus?|device|name|card|configuration)['"]? *[:=] *['"]?|^(?:\d+, )?(?=[^,]*(?:,|$)))"""
    rf"(?P<name>(?>{_NAME}))(?! [a-z])"
)
_INSTINCT = re.compile(r"(?:AMD |\.\.\. ?)(Instinct MI\w+)")
_WHOLE_SIZE = re.compile(r"[\w%] +\| +\d+MiB / +(\d{3,7})MiB +\||\| .{0,30} \d+/(\d{3,7}) MB \|")
_SLICE_ROW = re.compile(r"\| +(\d+) +\d+ +\d+ +(\d+) +\| +\d+MiB / +(\d{3,7})MiB")
_SLICE_NAME = re.compile(r"(?:MIG[ _]|/mig-)(?:\dc\.)?\dg\.(\d{1,3})gb(?:\S* +Device +(\d+):)?")
_MIG_MODE = re.compile(r"\| +\| +(Enabled|Disabled) \|")
_MIG_SIGN = re.compile(r"\| MIG devices:|\bMIG-(?:GPU-)?[0-9a-f]{8}-")

# What a slice holds, in GiB, by the figure in its name. Slices of 12 and 24 differ too much between cards.
_SLICE_GIB = {5: 4.75, 10: 9.75, 18: 16, 20: 19.6, 23: 20.5, 35: 32.5, 40: 39.4, 45: 44.25, 71: 69.75}
_SLICE_GIB |= {80: 79.2, 90: 89, 141: 139.6, 180: 178.5}
# The driver keeps up to 6% of a card for itself, and the largest slice that is not the card is half of it.
_SAME_SIZE = 0.9
_MOST_DEVICES = 1024
_AXES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")


class Cards:
    def __init__(self) -> None:
        self._listed_name: str | None = None
        self._labelled_name: str | None = None
        self._cards: dict[int, set[str]] = {}  # each kind of list numbers them in its own way
        self._last_card = ""
        self._slices: set[tuple[str, str]] = set()
        self._whole_sizes: set[int] = set()
        self._slice_sizes: set[int] = set()
        self._slice_names: set[int] = set()
        self._mig_modes: set[str] = set()
        self._totals_are_sums = False

    @property
    def name(self) -> str | None:
        return self._listed_name or self._labelled_name

    @property
    def are_known(self) -> bool:
        """Whether a whole list has been seen. Tests may print it again, which can add nothing."""
        is_sized = self._slice_sizes or (self._whole_sizes and "Disabled" in self._mig_modes)
        return bool(self._listed_name and is_sized)

    def read(self, text: str) -> None:
        if len(self._slices) + sum(map(len, self._cards.values())) < _MOST_DEVICES:
            self._read_name(text)
            self._read_memory(text)

    def memory(self, readings: Iterable[Reading]) -> int | None:
        """A list of devices comes first: every run prints it, but only some get as far as a total."""
        totals = (r.value for r in readings if r.metric == "device_total" and r.source in ("log", "gpu"))
        own = None if self._totals_are_sums else next((round(total) for total in totals if total > 0), None)
        if self._is_sliced:
            if "Disabled" in self._mig_modes:
                return own  # the machine has whole cards too
            named = [round(_SLICE_GIB.get(size, 0) * 2**30) for size in self._slice_names]
            return _one_size(self._slice_sizes) or own or (None if self._slice_sizes else _one_size(named))
        whole = _one_size(self._whole_sizes)
        is_a_part = whole and own and own < whole * _SAME_SIZE and "Disabled" not in self._mig_modes
        return own if is_a_part else whole or own

    def count(self, engines: Iterable[EngineStart]) -> int | None:
        if listed := len(self._slices) or max(map(len, self._cards.values()), default=0):
            return listed
        widest = max(map(_ranks, engines), default=1)
        return widest if widest > 1 else None

    @property
    def _is_sliced(self) -> bool:
        return "Enabled" in self._mig_modes or bool(self._slice_names and not self._mig_modes)

    def _read_name(self, text: str) -> None:
        instinct = _INSTINCT.search(text)
        name = instinct and f"AMD {instinct[1]}"
        for kind, pattern in enumerate(_LISTED):
            if listed := pattern.search(text):
                self._last_card = listed["index"]
                self._cards.setdefault(kind, set()).add(listed["index"])
                self._listed_name = self._listed_name or name or listed["name"].partition(" MIG ")[0]
                return
        if not self._labelled_name:
            labelled = _LABELLED.search(unframe(text).body)
            self._labelled_name = name or (labelled["name"] if labelled else None)

    def _read_memory(self, text: str) -> None:
        self._totals_are_sums |= _SUMMED in text
        if row := _SLICE_ROW.search(text):
            self._slices.add((row[1], row[2]))
            self._slice_sizes.add(int(row[3]) << 20)
            self._mig_modes.add("Enabled")
        elif whole := _WHOLE_SIZE.search(text):
            self._whole_sizes.add(int(whole[1] or whole[2]) << 20)
        elif named := _SLICE_NAME.search(text):
            self._slice_names.add(int(named[1]))
            if named[2]:
                self._slices.add((self._last_card, named[2]))
        elif mode := _MIG_MODE.search(text):
            self._mig_modes.add(mode[1])
        elif _MIG_SIGN.search(text):
            self._mig_modes.add("Enabled")


def _one_size(sizes: Collection[int]) -> int | None:
    """None where the devices differ, since a list does not say which of them the job got."""
    return min(sizes) or None if sizes and min(sizes) >= max(sizes) * _SAME_SIZE else None


def _ranks(start: EngineStart) -> int:
    ranks = 1
    for axis in _AXES:
        size = start.settings.get(axis, "")
        ranks *= int(size) if size.isdecimal() and len(size) < 4 else 1
    return ranks
