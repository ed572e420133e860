"""Signs that a commit touched the very thing that failed: its test, job, frames, message or settings."""

import re
from collections.abc import Iterator

from memsheriff_bisect.suspects.files import Kind, is_same_file
from memsheriff_bisect.suspects.printed import printed
from memsheriff_bisect.suspects.values import Clues, Diff, FileDiff, Sign, quoted, strongest
from memsheriff_bisect.suspects.words import phrases

_SHORTEST_NAME = 6  # a shorter parameter is found everywhere
_SHORTEST_LINE = 16  # and so is a shorter line
_EMOJI = re.compile(r":[\w+-]+:")
_SHARD = re.compile(r" \d+$")


def contact(diff: Diff, clues: Clues) -> Iterator[Sign]:
    finders = (_test, _imported, _job, _frames, _message, printed, _settings)
    return strongest(find(diff, clues) for find in finders)


def _test(diff: Diff, clues: Clues) -> Iterator[Sign]:
    parameters = clues.parameters if len(clues.parameters) >= _SHORTEST_NAME else None
    for file in diff.of(Kind.CODE, Kind.TEST, Kind.CI):
        folder, _, name = file.path.rpartition("/")
        if is_same_file(file.path, clues.test_file):
            yield Sign("test", 0.5, f"Changes the failing test's file, {quoted(file.path)}")
            if file.is_new or _defines(file, clues.test_function):
                test = clues.test_function or file.path
                yield Sign("test", 1, f"Adds or changes the failing test, {quoted(test)}")
            if parameters and parameters in "\n".join(file.new):
                yield Sign("test", 1, f"Adds or changes the failing case, {quoted(parameters)}")
        elif parameters and f"/{parameters}." in file.path:
            yield Sign("test", 1, f"Changes the failing case's file, {quoted(file.path)}")
        elif name == "conftest.py" and is_same_file(folder, clues.test_file.rpartition("/")[0]):
            yield Sign("test", 0.4, f"Changes the fixtures beside the failing test, {quoted(file.path)}")


def _imported(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for file in diff.of(Kind.CODE, Kind.TEST):
        module = "/" + file.path.removesuffix(".py").removesuffix("/__init__")
        for imported, names in clues.imports:
            if not module.endswith(f"/{imported}"):
                continue
            yield Sign("import", 0.5, f"Changes {quoted(file.path)}, which the failing test uses")
            for name in names:
                if _defines(file, name):
                    yield Sign("import", 1, f"Changes {quoted(name)}, which the failing test uses")


def _job(diff: Diff, clues: Clues) -> Iterator[Sign]:
    job = _SHARD.sub("", _EMOJI.sub("", clues.job).strip())
    for name in filter(None, (job, clues.test_file.removeprefix("tests/"))):
        spelt = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])", re.IGNORECASE)
        for file in diff.of(Kind.CI):
            if not spelt.search(file.text):
                continue
            yield Sign("job", 1, f"Changes how CI runs {quoted(name)}, in {quoted(file.path)}")
            if name == job and any(map(spelt.search, file.new)) and not any(map(spelt.search, file.old)):
                yield Sign("job", 1.5, f"Adds the failing job, {quoted(name)}, to {quoted(file.path)}")


def _frames(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for depth, frame in enumerate(reversed(clues.frames)):
        nearness = 1 / (1 + depth / 2)  # the outer frames are those of every failure
        if clues.is_memory:
            nearness /= 2  # the allocation that is refused is seldom what took the memory
        for file in diff.of(Kind.CODE, Kind.TEST):
            if not is_same_file(file.path, frame.file) or is_same_file(file.path, clues.test_file):
                continue
            yield Sign("frame", nearness / 2, f"Changes {quoted(file.path)}, which is in the traceback")
            if _defines(file, frame.function):
                place = f"{quoted(frame.function)} in {quoted(file.path)}"
                yield Sign("frame", nearness, f"Changes {place}, which is in the traceback")
            for line in file.new:
                if len(line) >= _SHORTEST_LINE and any(near.startswith(line) for near in frame.nearby):
                    place = f"{quoted(f'{file.path}:{frame.line}')}, which is in the traceback"
                    yield Sign("frame", 1.4 * nearness, f"Writes {quoted(line)} at or near {place}")


def _message(diff: Diff, clues: Clues) -> Iterator[Sign]:
    if message := phrases(clues.error):
        files = diff.of(Kind.CODE)
        # A message that was only moved, reworded or wrapped anew is among the removed lines too.
        if not any(message & phrases("\n".join(file.old)) for file in files):
            for file in files:
                if message & phrases("\n".join(file.new)):
                    yield Sign("message", 1, f"Adds the error's own text to {quoted(file.path)}")


def _settings(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for name, before, after in clues.settings:
        # A default is often named for the setting's end: `DEFAULT_CAPTURE_SIZE`.
        words = name.rpartition(".")[2].split("_")
        spelt = re.compile("[_-]".join(map(re.escape, words[-2:])), re.IGNORECASE)
        moved = f"{quoted(name)}, which went from {quoted(before)} to {quoted(after)}"
        for file in diff.of(Kind.CODE, Kind.TEST, Kind.CI):
            if not spelt.search(file.text):
                continue
            # Many tests set it for themselves, and mean nothing for this one.
            reach = 0.2 if file.kind is Kind.TEST and not is_same_file(file.path, clues.test_file) else 1
            yield Sign("setting", reach / 2, f"Touches {moved}, in {quoted(file.path)}")
            if _count(after, file.new) > _count(after, file.old):
                yield Sign("setting", reach, f"Writes the new value of {moved}, in {quoted(file.path)}")


def _count(value: str, lines: tuple[str, ...]) -> int:
    return len(re.findall(rf"(?<![\w.]){re.escape(value)}(?![\w.])", "\n".join(lines)))


def _defines(file: FileDiff, name: str) -> bool:
    return bool(name) and any(f in file.text for f in (f"def {name}(", f"class {name}(", f"class {name}:"))
