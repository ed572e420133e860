"""Decides whether memory got worse between two logs by more than a limit."""

import re
from dataclasses import dataclass
from fractions import Fraction

from memsheriff_probes.comparison import Change, Comparison
from memsheriff_probes.harm import Worse, is_bytes, worse_when

_LIMIT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*(%|[a-z]*)")
_UNITS = {"": 1, "b": 1, "bytes": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_LOGS_ROUND_TO = Fraction(2**30, 100)


class GateError(ValueError):
    pass


@dataclass(frozen=True)
class Limit:
    text: str
    amount: Fraction  # bytes, or a share of the green reading
    is_share: bool

    def applies_to(self, change: Change) -> bool:
        kind = change.metric, change.after.is_size
        return worse_when(*kind) is not Worse.NEITHER and (self.is_share or is_bytes(*kind))

    def is_exceeded_by(self, change: Change) -> bool:
        before, after = _as_printed(change.before.value), _as_printed(change.after.value)
        harm = (after - before) * worse_when(change.metric, change.after.is_size)
        if not self.is_share:
            return harm > self.amount
        # 0.10 against 0.11 GiB reads as 10%, and may be a single byte.
        is_rounding = harm == _LOGS_ROUND_TO and before % _LOGS_ROUND_TO == 0
        return harm > self.amount * abs(before) and not is_rounding


@dataclass(frozen=True)
class Gate:
    limit: Limit
    compared: int
    exceeded: tuple[Change, ...]


def parse_limit(text: str) -> Limit:
    found = _LIMIT.fullmatch(text.strip().lower())
    if found and found[2] == "%":
        return Limit(text.strip(), Fraction(found[1]) / 100, is_share=True)
    if found and found[2] in _UNITS:
        amount = Fraction(found[1]) * _UNITS[found[2]]
        if found[2] or amount.denominator == 1:  # a bare 0.5 has lost its unit
            return Limit(text.strip(), amount, is_share=False)
    raise GateError(f"{text[:40]!r} is not a limit; give a size or a percentage, such as 512MiB, 1GB or 5%")


def gate(comparison: Comparison, limit: Limit) -> Gate:
    """A gate that has nothing to judge must not pass."""
    matched = [change for pair in comparison.pairs for change in pair.matched]
    judged = [change for change in matched if limit.applies_to(change)]
    if not judged:
        has_counts = any(worse_when(change.metric, change.after.is_size) for change in matched)
        lack = "only counts in common, so give a percentage" if has_counts else "no memory reading in common"
        raise GateError(f"nothing to compare: the two logs have {lack}")
    return Gate(limit, len(judged), tuple(change for change in judged if limit.is_exceeded_by(change)))


def _as_printed(value: float) -> Fraction:
    """Undoes the rounding to whole bytes, so that 6.00 to 5.90 GiB is not more than 0.1 GiB."""
    for unit in (_LOGS_ROUND_TO, _LOGS_ROUND_TO / 1024):
        if round(printed := round(Fraction(value) / unit) * unit) == value:
            return printed
    return Fraction(value)
