"""Gathers the results that probes print into a log, each in one or more parts."""

import json
import re

from memsheriff_probes.facts import ProbeRun
from memsheriff_probes.logs.errors import excerpt

ANCHORS = ("memsheriff-result/1 ",)

_PART = re.compile(r"memsheriff-result/1 \w{8} (\d{1,4})/(\d{1,4}) [^;]{1,2000};")
_MOST_PARTS = 9999
_MOST_RESULTS = 1000


class ProbeResults:
    def __init__(self) -> None:
        self.runs: list[ProbeRun] = []
        self._parts: list[str] = []
        self._room = _MOST_RESULTS

    def read(self, text: str, line: int) -> None:
        for part in _PART.finditer(text):
            if part[1] == "1" or len(self._parts) == _MOST_PARTS:
                self._parts = []
            self._parts.append(part[0])
            if len(self._parts) == int(part[1]) == int(part[2]) and self._room:
                self._room -= 1
                self._unpack(line)

    def _unpack(self, line: int) -> None:
        from memsheriff_probes.probes.transcript import parse_results  # few logs need the probes' code

        for result in parse_results("\n".join(self._parts)):
            knobs = excerpt(json.dumps(result.knobs, sort_keys=True))
            model, card = (name and excerpt(name) for name in (result.model, result.card))
            outcome = result.measurement.outcome.value
            self.runs.append(ProbeRun(line, excerpt(result.probe), knobs, outcome, model, card))
