"""Gathers what a failure's logs and the repository say, for the ranking of suspects."""

import re
from collections.abc import Sequence
from dataclasses import replace

from memsheriff.edges.git.diffs import Sources, earlier_paths, read_diffs
from memsheriff.edges.git.repository import Repository
from memsheriff_bisect.suspects import Clues, Frame, Moved, Suspect, rank
from memsheriff_bisect.suspects.words import Phrase
from memsheriff_probes.comparison import Pair, compare, pair_of
from memsheriff_probes.facts import SETTING_METRICS, Cause, Failure, LogFacts
from memsheriff_probes.redact import redact

__all__ = ["rank_suspects"]

_LONGEST_TEXT = 4000
_MOST_MOVED = 12
_FRAMES_READ = 6
_LINES_ABOVE = 12
_FRAME = re.compile(r'(?:File ")?(?<![^\s"])([^\s":]{1,400}\.py)(?:", line |:)(\d{1,9})[,:]? in ([\w<>]+)')
_TEST = re.compile(r"(?<!\S)[\w./-]{1,300}\.py::\S+|(?<=FAILED )[\w./-]{1,300}\.\w+")
_TEST_FILE = re.compile(r"(?<![\w./-])[\w./-]{0,300}test_\w{1,100}\.py")
# Every failure of a kind ends with the same advice, so the settings in it point at no commit.
_ADVICE = re.compile(
    r"(?<=\. )(?:Try|Please|Consider|See|If reserved|Decrease|Increase|Reduce) .*"
    r"|\b(?:\w+ kernel errors might be|For debugging consider|Compile with `TORCH_USE|Search for `).*"
)
# Nor does the allocator's accounting, which speaks of pools and CUDA graphs whatever took the memory.
_ACCOUNTING = re.compile(
    r"\b(?:Tried to allocate|GPU (?:\d+ )?has|Including non-PyTorch|Process \d+ has|Of the allocated) .*"
    r"|\btorch\.(?:cuda\.)?(?=OutOfMemoryError)|(?<=\d) ?[KMGT]i?B\b"
)
# Wider than the reader's causes: a wrong guess here only shifts a prior.
_MEMORY = re.compile(r"memory(?! access)|\boom\b|cache blocks|alloc", re.IGNORECASE)


def rank_suspects(
    repository: Repository,
    shas: Sequence[str],
    *,
    failure: Failure | None,
    job: str | None,
    red: LogFacts,
    green: LogFacts | None,
    text: str = "",
    new_phrases: frozenset[Phrase] = frozenset(),
) -> list[Suspect]:
    """`shas` are full and oldest first. `text` is a few lines of the log that may say more than `failure`."""
    if not shas:
        return []
    clues = _clues(failure, job or "", red, redact(text[-4 * _LONGEST_TEXT :])[-_LONGEST_TEXT:])
    if green:
        clues = _with_changes(clues, _pairs(failure, green, red))
    clues = _with_sources(replace(clues, new_phrases=new_phrases), Sources(repository, shas[-1]))
    suspects = rank(read_diffs(repository, shas), clues, earlier_paths(repository, shas[0]))
    # Reasons quote diffs, and people do commit secrets.
    return [replace(suspect, reasons=tuple(map(_redacted, suspect.reasons))) for suspect in suspects]


def _clues(failure: Failure | None, job: str, red: LogFacts, text: str) -> Clues:
    failure = failure or Failure(test=None, cause=Cause.NONE, signature="", line=None, text="")
    named = _TEST.search(text) or _TEST_FILE.search(
        f"{failure.command or failure.command_preview or ''} {text}"
    )
    test = failure.test or (named[0] if named else "")
    frames = _FRAME.findall("\n".join(failure.frames)) or _FRAME.findall(text)
    rest = _FRAME.sub("", text.replace(test, ""))
    error = _ADVICE.sub("", "\n".join((failure.text, failure.reported or "", rest)))
    starts = (e for e in red.engines if (e.test, e.engine) == (failure.test, failure.engine))
    return Clues(
        job=job,
        test=test,
        error=_ACCOUNTING.sub("", error),
        frames=tuple(Frame(file, function, int(line)) for file, line, function in frames),
        model=next((start.model or "" for start in starts), ""),
        hardware=red.hardware or "",
        is_memory=failure.cause.ran_out_of_memory or bool(_MEMORY.search(error)),
    )


def _with_sources(clues: Clues, sources: Sources) -> Clues:
    case_files = [f"{clues.parameters}.{ending}" for ending in ("yaml", "yml", "json", "toml")]
    outer, inner = clues.frames[:-_FRAMES_READ], clues.frames[-_FRAMES_READ:]
    return replace(
        clues,
        frames=(*outer, *(_with_lines(frame, sources.read(frame.file)) for frame in inner)),
        test_source=sources.read(clues.test_file),
        case_source=sources.read(*case_files) if clues.parameters else "",
    )


def _with_lines(frame: Frame, source: str) -> Frame:
    lines = source.split("\n")[max(0, frame.line - _LINES_ABOVE) : frame.line + 2]
    return frame._replace(nearby=frozenset(map(str.strip, lines)))


def _pairs(failure: Failure | None, green: LogFacts, red: LogFacts) -> Sequence[Pair]:
    """The failure's own engine start, or else all: a drift has no failure, and a new test no baseline."""
    own = pair_of(failure, green, red) if failure else None
    return [own] if own else compare(green, red).pairs


def _with_changes(clues: Clues, pairs: Sequence[Pair]) -> Clues:
    settings = {s.name: Moved(s.name, s.before, s.after) for pair in pairs for s in pair.settings}
    changes = [c for pair in pairs for c in pair.changes if c.is_clear and c.metric not in SETTING_METRICS]
    return replace(
        clues,
        settings=tuple(settings.values())[:_MOST_MOVED],
        readings=tuple(dict.fromkeys(change.metric for change in changes))[:_MOST_MOVED],
        is_memory=clues.is_memory or any(change.after.is_size for change in changes),
    )


def _redacted(reason: str) -> str:
    """Quote by quote, or a secret's mask could swallow the backtick that follows it."""
    return "`".join(map(redact, reason.split("`")))
