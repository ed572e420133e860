"""How much worse a reading may get: a size or a percentage."""

import re
from dataclasses import dataclass
from fractions import Fraction

from memsheriff_probes.harm import Worse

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

    def is_exceeded(self, old: float, new: float, worse: Worse) -> bool:
        if old == new:
            return False
        before, after = _as_printed(old), _as_printed(new)
        harm = (after - before) * worse
        if not self.is_share:
            return harm > self.amount
        # 0.10 against 0.11 GiB reads as 10%, and may be a single byte.
        is_rounding = harm == _LOGS_ROUND_TO and before % _LOGS_ROUND_TO == 0
        return harm > self.amount * abs(before) and not is_rounding


def parse_limit(text: str) -> Limit:
    found = _LIMIT.fullmatch(text.strip().lower())
    if found and found[2] == "%":
        return Limit(text.strip(), Fraction(found[1]) / 100, is_share=True)
    if found and found[2] in _UNITS:
        amount = Fraction(found[1]) * _UNITS[found[2]]
        if found[2] or amount.denominator == 1:  # a bare 0.5 has lost its unit
            return Limit(text.strip(), amount, is_share=False)
    raise GateError(f"{text[:40]!r} is not a limit; give a size or a percentage, such as 512MiB, 1GB or 5%")


def _as_printed(value: float) -> Fraction:
    """Undoes the rounding to whole bytes, so that 6.00 to 5.90 GiB is not more than 0.1 GiB."""
    for unit in (_LOGS_ROUND_TO, _LOGS_ROUND_TO / 1024):
        if round(printed := round(Fraction(value) / unit) * unit) == value:
            return printed
    return Fraction(value)
