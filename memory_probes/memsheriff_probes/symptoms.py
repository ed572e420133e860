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
_VARIES = re.compile(r"\S*[\d/]\S*")  # figures, addresses and paths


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
            found += [Symptom(None, _masked(line), line, is_of_memory=True) for line in shortages]
        return sorted(found, key=lambda symptom: not symptom.is_of_memory) or [self._ending]

    @property
    def _ending(self) -> Symptom:
        last = self.last_lines[-1] if self.last_lines else ""
        return Symptom(None, f"{self.status} {_masked(last)}", last or f"exit status {self.status}")

    def fails_only_like(self, other: "Output") -> bool:
        """Whether all that went wrong here also shows in the other run."""
        if self.symptoms == [self._ending] and self.last_lines and self.status == other.status:
            return _masked(self.last_lines[-1]) in map(_masked, other.last_lines)
        return set(self.symptoms) <= set(other.symptoms)


def shows(symptom: Symptom, run: Output, red: Output) -> bool | None:
    """None if the run failed in another way, which may have kept it from getting that far."""
    if symptom in run.symptoms:
        return True
    result = run.facts.result_of(symptom.test) if symptom.test else None
    if result is not None:
        return False if result is Result.PASSED else None
    # The red run shows the symptom beside its other failures, so those do not hide it.
    return False if run.fails_only_like(red) else None


def _masked(line: str) -> str:
    return _VARIES.sub("#", line.strip())
