"""Recognises the lines with which unittest marks its tests, and names those as pytest would."""

import re
from collections.abc import Iterator

from memsheriff_probes.facts import Result
from memsheriff_probes.logs.marks import Begins, Ends, Mark, Report, Tally

_RESULTS = {
    "ok": Result.PASSED,
    "FAIL": Result.FAILED,
    "ERROR": Result.FAILED,
    "unexpected success": Result.FAILED,
    "expected failure": Result.SKIPPED,
    "skipped": Result.SKIPPED,
}
ANCHORS = (
    *(word + end for word in ("ok", "FAIL", "ERROR") for end in "\n\r"),
    *(
        ") ... ",
        ") ...\n",
        ") ...\r",
        ".test_",
        "ok\x1b",
        "unexpected success",
        "expected failure",
        "skipped '",
    ),
    *("FAIL: ", "ERROR: test", "ERROR: setUp", "ERROR: tearDown", " test in ", " tests in "),
)

_TEST = r"(?P<method>(?:test|setUp|tearDown)\w{0,200}) \((?P<owner>[\w.]{1,300})\)"
_BEGINS = re.compile(rf"{_TEST}(?: \.\.\.(?: |$)|$)")  # a docstring's first line can come before the dots
_ENDS = re.compile(rf"(?:^| \.\.\. )({'|'.join(_RESULTS)})(?:(?<=skipped) ['\"].*)? *$")
_REPORT = re.compile(rf"(?:ERROR|FAIL): {_TEST}")
_RAN = re.compile(r"Ran (\d{1,7}) tests? in [\d.]+s")
_VERDICT = re.compile(r"(OK|FAILED|NO TESTS RAN)(?: \((.*)\))?$")


class Unittest:
    def __init__(self) -> None:
        self._is_in_a_test = False  # anywhere else, "ok" is a program's own word

    def parse(self, body: str, below: Iterator[str]) -> Mark | None:
        if begins := _BEGINS.match(body):
            self._is_in_a_test = True
            return Begins(_name(begins), body[begins.end() :])
        if self._is_in_a_test and (ends := _ENDS.search(body)):
            self._is_in_a_test = False
            return Ends(_RESULTS[ends[1]])
        if report := _REPORT.match(body):
            self._is_in_a_test = False
            return Report(_name(report))
        if (ran := _RAN.match(body)) and (verdict := _VERDICT.match(next(below, ""))):
            self._is_in_a_test = False
            counts = {kind: int(n) for kind, n in re.findall(r"(\w[a-z ]*)=(\d{1,7})", verdict[2] or "")}
            failed = int(verdict[1] == "FAILED")
            return Tally(max(0, int(ran[1]) - sum(counts.values())), failed, is_last_line=True)
        return None


def _name(found: re.Match[str]) -> str:
    """`tests.test_a.Case` gives `tests/test_a.py::Case::test_b`. A script's tests have no file."""
    method = found["method"]
    module, _, case = found["owner"].removesuffix(f".{method}").rpartition(".")
    file = "" if module in ("", "__main__") else module.replace(".", "/") + ".py"
    # A class that cannot be set up is an id too, which has passed once any of its tests has.
    return "::".join(filter(None, (file, case, method if method.startswith("test") else "")))
