"""Signs from the kind of change: some kinds break jobs whose errors share no word with them."""

import math
import re
from collections.abc import Iterator

from memsheriff_bisect.suspects.files import Kind
from memsheriff_bisect.suspects.values import Clues, Diff, FileDiff, Sign, quoted

_LITERAL = re.compile(r"(?<![\w.])(?:\d[\d_]*(?:\.\d+)?|True|False|None|true|false)(?![\w.])")
_SETS = re.compile(r"=|: |\breturn\b")
_ABOUT_DEFAULTS = re.compile(r"\bdefaults?\b", re.IGNORECASE)
_ABOUT_MEMORY = re.compile(
    r"memory|\boom\b|workspace|buffer|alloc|cuda.?graph|kv.?cache|batched.tokens|num.seqs", re.IGNORECASE
)
_ALLOCATES = re.compile(
    r"\b(?:torch|jnp|cp)\.(?:empty|zeros|ones|full|randn?)(?:_like)?\(|\.new_(?:empty|zeros|ones|full)\("
    r"|\b(?:cuda|hip)Malloc|\bCUDAGraph\(|\bregister_buffer\("
)
_PIN = re.compile(r"^\W*([A-Za-z][\w.-]{0,60})(?:\[[^\]]{0,60}\])? ?[=>~]= ?\d|(GIT_TAG) ")
# What every GPU job runs on.
_FOUNDATION = re.compile(r"torch$|triton$|transformers$|jax|nvidia|cuda|flash|GIT_TAG")
_PLATFORMS = {
    "ROCm": r"rocm|amd|aiter|hip|mi\d{3}|gfx\d+",
    "XPU": r"xpu|intel",
    "TPU": r"tpu|pallas",
    "Gaudi": r"hpu|gaudi",
    "Neuron": r"neuron",
    "CPUs": r"cpu(?![ _/-]?offload)|arm|s390x|ppc64le|riscv",
}
_NAMES = {
    platform: re.compile(rf"(?<![a-z])(?:{words})(?![a-z])|^(?:{words})", re.IGNORECASE)
    for platform, words in _PLATFORMS.items()
}
_TAGS = re.compile(r"\[[^\]]*\]")


def risk(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for find in (_size, _default, _memory, _dependency, _platform):
        if sign := max(find(diff, clues), key=lambda sign: sign.strength, default=None):
            yield sign


def _size(diff: Diff, _clues: Clues) -> Iterator[Sign]:
    if code := diff.of(Kind.CODE):
        lines = sum(len(file.added) + len(file.removed) for file in code)
        reason = f"Changes {lines:,} line{'s' * (lines != 1)} of code" if lines else "Changes files of code"
        yield Sign("size", math.log1p(lines) / math.log(1000), reason)
    elif not diff.of(Kind.TEST, Kind.CI, Kind.DEPENDENCY):
        yield Sign("inert", 1, "Changes only documentation" if diff.files else "Changes no file")
    elif not diff.of(Kind.DEPENDENCY):
        yield Sign("no_code", 1, "Changes only tests, tools or CI")


def _default(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for file in diff.of(Kind.CODE):
        if _ABOUT_DEFAULTS.search(diff.subject):
            yield Sign("default", 1, "Its subject speaks of a default")
        for before, after in _new_values(file):
            strength = 1 if clues.is_memory and _ABOUT_MEMORY.search(after) else 0.5
            yield Sign(
                "default", strength, f"Changes {quoted(before)} to {quoted(after)} in {quoted(file.path)}"
            )


def _new_values(file: FileDiff) -> Iterator[tuple[str, str]]:
    """Lines that differ from a removed one in a literal alone."""
    removed, added = ({line.strip(): None for line in lines} for lines in (file.removed, file.added))
    shapes = {_LITERAL.sub("#", line): line for line in removed if line not in added}
    for line in added:
        is_new = line not in removed and _SETS.search(line) and not line.startswith(("#", "//"))
        if is_new and (before := shapes.get(_LITERAL.sub("#", line))):
            yield before, line


def _memory(diff: Diff, clues: Clues) -> Iterator[Sign]:
    if not clues.is_memory:
        return
    code = diff.of(Kind.CODE)
    if code and (word := _ABOUT_MEMORY.search(diff.subject)):
        yield Sign("memory", 1, f"Its subject speaks of memory: {quoted(word[0])}")
    for file in code:
        old = {line.strip() for line in file.removed}
        new = [line for line in file.added if line.strip() not in old]
        if allocation := next(filter(_ALLOCATES.search, new), None):
            yield Sign("memory", 0.7, f"Allocates in {quoted(file.path)}: {quoted(allocation)}")
        if any(map(_ABOUT_MEMORY.search, new)):
            yield Sign("memory", 0.4, f"Changes how {quoted(file.path)} deals with memory")


def _dependency(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for file in diff.of(Kind.DEPENDENCY):
        if _other_platform([file.path], clues):
            continue
        for line in file.added:
            if (pin := _PIN.search(line)) and line not in file.removed:
                name = pin[1] or pin[2]
                strength = 1 if name == "torch" else 0.6 if _FOUNDATION.match(name) else 0.3
                yield Sign(
                    "dependency", strength, f"Changes a dependency in {quoted(file.path)}: {quoted(line)}"
                )


def _platform(diff: Diff, clues: Clues) -> Iterator[Sign]:
    paths = [file.path for file in diff.of(Kind.CODE, Kind.DEPENDENCY) or diff.files]
    if platform := _other_platform(paths, clues):
        yield Sign("platform", 1, f"Changes only files for {platform}, which the failure does not name")
    elif platform := _other_platform(["".join(_TAGS.findall(diff.subject))], clues):
        yield Sign("platform", 0.7, f"Is marked as for {platform}, which the failure does not name")


def _other_platform(texts: list[str], clues: Clues) -> str | None:
    failure = " ".join((clues.job, clues.test, clues.hardware, clues.error))
    others = (platform for platform, name in _NAMES.items() if texts and all(map(name.search, texts)))
    return next((platform for platform in others if not _NAMES[platform].search(failure)), None)
