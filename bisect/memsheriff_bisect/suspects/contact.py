"""Signs that a commit touched the very thing that failed: its test, job, frames, message or settings."""

import re
from collections.abc import Iterator

from memsheriff_bisect.suspects.files import Kind, is_same_file
from memsheriff_bisect.suspects.values import Clues, Diff, Sign, quoted
from memsheriff_bisect.suspects.words import phrases

_SHORTEST_NAME = 6  # a shorter job name or parameter is found everywhere


def contact(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for find in (_test, _job, _frames, _message, _settings):
        if sign := max(find(diff, clues), key=lambda sign: sign.strength, default=None):
            yield sign


def _test(diff: Diff, clues: Clues) -> Iterator[Sign]:
    parameters = clues.parameters if len(clues.parameters) >= _SHORTEST_NAME else None
    for file in diff.files:
        if is_same_file(file.path, clues.test_file):
            yield Sign("test", 0.6, f"Changes the failing test's file, {quoted(file.path)}")
            if _defines(file.text, clues.test_function):
                yield Sign("test", 1, f"Adds or changes the failing test, {quoted(clues.test_function)}")
            if parameters and parameters in "\n".join(file.added):
                yield Sign("test", 1, f"Adds or changes the failing case, {quoted(parameters)}")
        elif parameters and file.kind in (Kind.TEST, Kind.CI) and f"/{parameters}." in file.path:
            yield Sign("test", 1, f"Changes the failing case's file, {quoted(file.path)}")


def _job(diff: Diff, clues: Clues) -> Iterator[Sign]:
    names = [
        name for name in (clues.job, clues.test_file.removeprefix("tests/")) if len(name) >= _SHORTEST_NAME
    ]
    for file in diff.of(Kind.CI):
        for name in names:
            if name in file.text:
                yield Sign("job", 1, f"Changes how CI runs {quoted(name)}, in {quoted(file.path)}")


def _frames(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for depth, frame in enumerate(reversed(clues.frames)):
        nearness = 1 / (1 + depth / 2)  # the outer frames are those of every failure
        for file in diff.of(Kind.CODE):
            if not is_same_file(file.path, frame.file):
                continue
            yield Sign("frame", nearness / 2, f"Changes {quoted(file.path)}, which is in the traceback")
            if _defines(file.text, frame.function):
                place = f"{quoted(frame.function)} in {quoted(file.path)}"
                yield Sign("frame", nearness, f"Changes {place}, which is in the traceback")


def _message(diff: Diff, clues: Clues) -> Iterator[Sign]:
    if message := phrases(clues.error):
        for file in diff.of(Kind.CODE):
            # A message that was only moved or wrapped anew is among the removed lines too.
            if (added := message & phrases("\n".join(file.added))) and added - phrases(
                "\n".join(file.removed)
            ):
                yield Sign("message", 1, f"Adds the error's own text to {quoted(file.path)}")


def _settings(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for name, before, after in clues.settings:
        spelt = re.compile(re.escape(name.rpartition(".")[2]).replace("_", "[_-]"), re.IGNORECASE)
        moved = f"{quoted(name)}, which went from {quoted(before)} to {quoted(after)}"
        for file in diff.of(Kind.CODE, Kind.TEST, Kind.CI):
            if not spelt.search(file.text):
                continue
            # Many tests set it for themselves, and mean nothing for this one.
            reach = 1 if file.kind is Kind.CODE or is_same_file(file.path, clues.test_file) else 0.3
            yield Sign("setting", reach / 2, f"Touches {moved}, in {quoted(file.path)}")
            if _count(after, file.added) > _count(after, file.removed):
                yield Sign("setting", reach, f"Writes the new value of {moved}, in {quoted(file.path)}")


def _count(value: str, lines: tuple[str, ...]) -> int:
    return len(re.findall(rf"(?<![\w.]){re.escape(value)}(?![\w.])", "\n".join(lines)))


def _defines(text: str, function: str) -> bool:
    return bool(function) and f"def {function}(" in text
