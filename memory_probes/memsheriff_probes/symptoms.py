"""Tells the failures in a command's output apart, and recognises one in other runs."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from memsheriff_probes.facts import LogFacts, Result

# A program's own words for a shortage, which the log reader does not know.
_OF_MEMORY = re.compile(r"memory|alloc|\d ?[GM]i?B\b|\bOOM\b", re.IGNORECASE)
_OF_A_LACK = re.compile(
    r"out of|enough|exceed|exhaust|insufficient|fail|cannot|\b(too|over|OOM)\b", re.IGNORECASE
)
# Paths, addresses, line numbers, measures and long numbers. A short number may be a name, as in `tp2`.
_VARIES = re.compile(r"\S*/\S*|0x\w+|:\d+|\d+[.,]\d+|\d+ ?(?:[kKMG]i?B|m?s)\b|\d{3,}")
_ENDING = 3  # lines, since a wrapper such as make ends every failure with the same one


@dataclass(frozen=True)
class Symptom:
    """One way in which a run fails."""

    test: str | None
    signature: str
    text: str = field(compare=False)
    is_of_memory: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Output:
    status: int
    facts: LogFacts
    last_lines: tuple[str, ...] = ()

    @cached_property
    def symptoms(self) -> list[Symptom]:
        """Those about memory first."""
        if not self.status:
            return []
        found = [Symptom(f.test, f.signature, f.text, f.cause.ran_out_of_memory) for f in self.facts.failures]
        if not any(symptom.test or symptom.is_of_memory for symptom in found):
            shortages = (
                line for line in self.last_lines if _OF_MEMORY.search(line) and _OF_A_LACK.search(line)
            )
            found += [Symptom(None, re.sub(r"\d+", "#", _masked(line)), line, True) for line in shortages]
        return sorted(found, key=lambda symptom: not symptom.is_of_memory) or [self.ending]

    @property
    def ending(self) -> Symptom:
        """All that is known of a failure in which the reader finds no error."""
        last = self.last_lines[-_ENDING:]
        signature = "\n".join([str(self.status), *map(_masked, last)])
        return Symptom(None, signature, " … ".join(last) or f"exit status {self.status}")

    def fails_only_like(self, other: "Output") -> bool:
        """Whether all that went wrong here also shows in the other run."""
        said = set(map(_masked, other.last_lines))
        if self.symptoms == [self.ending] and self.last_lines and self.status == other.status:
            return said.issuperset(map(_masked, self.last_lines[-_ENDING:]))
        # The reader keeps one error of a script, so another shows only among its lines.
        return all(s in other.symptoms or (not s.test and _masked(s.text) in said) for s in self.symptoms)


def shows(symptom: Symptom, run: Output, red: Output) -> bool | None:
    """None if the run failed in another way, which may have kept it from getting that far."""
    if symptom in run.symptoms:
        return True
    result = run.facts.result_of(symptom.test) if symptom.test else None
    if result is not None:
        return False if result is Result.PASSED else None
    if run.status and symptom == red.ending:
        return None  # a line that it lacks may be the failure, or only a new remark
    # The red run shows the symptom beside its other failures, so those do not hide it.
    return False if run.fails_only_like(red) else None


def _masked(line: str) -> str:
    return _VARIES.sub("#", line.strip())
