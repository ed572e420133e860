"""Recognises the lines with which pytest marks where a test begins and how it ended."""

import re

from memsheriff_probes.facts import Result
from memsheriff_probes.logs.marks import Banner, Begins, Closes, Ends, Mark, Named, Parallel, Section, Tally

_RESULTS = {
    "PASSED": Result.PASSED,
    "XPASS": Result.PASSED,
    "FAILED": Result.FAILED,
    "ERROR": Result.FAILED,
    "SKIPPED": Result.SKIPPED,
    "XFAIL": Result.SKIPPED,
    "RERUN": Result.SKIPPED,
}
_SECTIONS = {"PASSES": Result.PASSED, "XPASSES": Result.PASSED, "XFAILURES": Result.SKIPPED}
_XDIST = "scheduling tests via "
# "ERROR" is no anchor: vLLM starts every traceback line with it, and the summary names errors anyway.
ANCHORS = (
    *(word for word in _RESULTS if word != "ERROR"),
    ".py::",
    "_ test",
    "_ Test",
    "_ ERROR ",
    "= test session starts",
    "= warnings summary",
    "= short test summary",
    "= slowest ",
    "PASSES =",
    "= XFAILURES",
    ".py - ",
    _XDIST,
    *(" test collected", " tests collected", " warning in ", " warnings in "),
    *(
        " passed",
        " skipped",
        " xfailed",
        " deselected",
        "no tests ran",
        " failed in ",
        " failed, ",
        " failed\x1b",
    ),
)

_WORD = "|".join(_RESULTS)
# Parameters may hold spaces and brackets, so they end at the first "]" that ends a word.
_ID = r"[\w./\\-]{1,300}\.py(?:::[^\s\[:]{1,200}){1,5}(?:\[.{0,1000}?\](?=\s|$))?"
_ANY_WORD = re.compile(_WORD)  # far quicker to look for than a whole ending
_PERCENT = r" +\[ *\d+(?:%|/\d+)\]"
_BEGINS = re.compile(rf"({_ID})(?: <- \S+)?(?: |$)")
# With `-s` the word can be stuck to the test's own output. After a space it is that output, as in
# "health check PASSED", unless pytest's progress figure follows.
_ENDS = re.compile(
    rf"(?:^|(?<=[^\s_='\"])(?!ERROR)| (?=\w+{_PERCENT}))({_WORD})(?: \(.{{0,300}}\))?(?:{_PERCENT})? *$"
)
_NAMED = re.compile(rf"(?:\[gw\d+\] (?:\[ *\d+%\] )?)?({_WORD}) ({_ID})(?: - (.*))? *$")
_SECTION = re.compile(r"_+ (?:ERROR (?:at (?:setup|teardown) of|collecting) )?(\S.{0,1200}?) _+ *$")
_BANNER = re.compile(
    r"=+ (test session starts|warnings summary|short test summary|slowest |X?PASSES|XFAILURES)"
)
_UNCOLLECTED = re.compile(r"ERROR ([\w./\\-]{1,300}\.py) - (.*)")
_TALLY = re.compile(r"(?:=+ )?(?:no tests ran|\d{1,7} [a-z]+(?:, \d{1,7} [a-z ]{1,20}){0,9}) in [\d.]+ ?s")
_COLLECTED = re.compile(r"(?:=+ )?(?:no|[\d/]{1,15}) tests? collected.{0,60} in [\d.]+ ?s")
_COUNT = re.compile(r"(\d+) (x?passed|x?failed|error|skipped|deselected)")


def parse(body: str) -> Mark | None:
    if ".py::" in body:
        if named := _NAMED.match(body):
            return Named(named[2], _RESULTS[named[1]], named[3], body.startswith("[gw"))
        if begins := _BEGINS.match(body):
            return Begins(begins[1], body[begins.end() :])
    if body.startswith("_") and (section := _SECTION.match(body)):
        return Section(section[1])
    if body.startswith("=") and (banner := _BANNER.match(body)):
        return Banner(banner[1] == "test session starts", _SECTIONS.get(banner[1], Result.FAILED))
    if uncollected := _UNCOLLECTED.match(body):
        return Named(uncollected[1], Result.FAILED, uncollected[2])
    if body.startswith(_XDIST):
        return Parallel()
    if closing := _TALLY.match(body) or _COLLECTED.match(body):
        return _closing(closing[0])
    word = _ANY_WORD.search(body, max(0, len(body) - 400))
    ends = word and _ENDS.search(body, max(0, word.start() - 1))
    return Ends(_RESULTS[ends[1]]) if ends else None


def _closing(words: str) -> Tally | Closes | None:
    counts = {kind: int(number) for number, kind in _COUNT.findall(words)}
    if " collected" in words or (words.startswith("=") and not counts and "no tests ran" not in words):
        return Closes()
    if not counts and "no tests ran" not in words:
        return None  # such as "12 files in 3 s"
    return Tally(
        counts.get("passed", 0) + counts.get("xpassed", 0), counts.get("failed", 0) + counts.get("error", 0)
    )


def title_of(test: str) -> str:
    """How a section's heading names this test."""
    name, bracket, parameters = test.partition("::")[2].partition("[")
    return name.replace("::", ".") + bracket + parameters
