"""Signs from the kind of change: some kinds break jobs whose errors share no word with them."""

import re
from collections.abc import Iterator

from memsheriff_bisect.suspects.files import Kind
from memsheriff_bisect.suspects.values import Clues, Diff, FileDiff, Sign, quoted, strongest
from memsheriff_bisect.suspects.words import spellings

_LITERAL = re.compile(
    r"""(?<![\w.])(?:\d[\d_]*(?:\.\d+)?(?: ?(?:\*\*?|<<) ?\d+)*|True|False|None|true|false"""
    r"""|"[\w.:-]*"|'[\w.:-]*'|(?:\w+\.)?(?:b?float|int|fp|bf)\d+)(?![\w.])"""
)
_SETS = re.compile(r"=|: |\breturn\b")
_DEFAULT = re.compile(r"(?<![\w-])defaults?(?![\w-])", re.IGNORECASE)
_NEW_DEFAULT = re.compile(
    r"\b(?:by|as(?: the)?) default\b|\bdefaults? (?:to|on)\b"
    r"|\b(?:change|raise|increase|lower|reduce|bump|set|make|switch|enable|flip|update)\b"
    r".*\bdefaults?\b",
    re.IGNORECASE,
)
_ABOUT_MEMORY = re.compile(
    r"memory|\boom\b|workspace|buffer|scratch|alloc|cuda.?graph|kv.?cache|offload", re.IGNORECASE
)
# What sets the size of tensors, or how many stay alive.
_SIZES = re.compile(
    r"batch|seq|tokens|(?:model|context|max).len|hidden|(?:block|chunk|capture|image|cache|pool).size|dtype"
    r"|precision|checkpointing|prefetch|resolution|_[mg]i?b\b|bytes",
    re.IGNORECASE,
)
_ALLOCATES = re.compile(
    r"\b(?:torch|jnp|cp|np|tf)\.(?:empty|zeros|ones|full|randn?)(?:_like)?\(|\.new_(?:empty|zeros|ones|full)\("
    r"|\b(?:cuda|hip)Malloc|\bCUDAGraph\(|\bregister_buffer\(|\bbytearray\("
)
_COPIES = re.compile(r"\.(?:clone|contiguous|float|double|cuda|repeat|deepcopy)\(|\btorch\.(?:cat|stack)\(")
_ON_DEVICE = re.compile(r"\b(?:torch|tl|jnp)\.|cuda|[tT]ensor|dtype|__global__|scalar_t")
_PIN = re.compile(
    r"(?<![\w.-])([A-Za-z][\w.-]{0,60})(?:\[[^\]]{0,60}\])? ?(?:[=>~]= ?\d|@ )"
    r"|^(GIT_TAG|Subproject) |^FROM (\S+:\S+)"
    r"|^(?:ARG|ENV) (\w+)_(?:VERSION|REF|BRANCH)=|^([a-z][\w-]{0,60}) = \"[\^~]?\d"
)
# "Needs CUDA >= 12.0" installs nothing. A quoted requirement has no such words before it.
_BUILD_MESSAGE = re.compile(r'message\(|"(?:[^\s"<>=~]+ ){2,}\w+ ?[>=]=')
_LOCKED = re.compile(r'/([A-Za-z][\w.]{0,60})-(\d[\w.]{0,30})(?:-[^/"]*\.whl|\.tar\.gz)')
# What every GPU job runs on.
_FRAMEWORK = re.compile(r"(?:torch|jax|tensorflow)$", re.IGNORECASE)
_FOUNDATION = re.compile(
    r"triton$|^transformers$|^torch|jax|nvidia|cuda|nccl|rocm|flash|GIT_TAG|Subproject", re.IGNORECASE
)
_PLATFORMS = {
    "ROCm": r"rocm|amd|aiter|hip|mi\d{3}|gfx\d+",
    "XPU": r"xpu|intel",
    "TPU": r"tpu|pallas",
    "Gaudi": r"hpu|gaudi",
    "Neuron": r"neuron",
    "CPUs": r"cpu(?![ _/-]?offload)|arm|s390x|ppc64le|riscv",
}
_NAMES = {
    platform: re.compile(rf"(?<![a-z])(?:{words})(?![a-z])", re.IGNORECASE)
    for platform, words in _PLATFORMS.items()
}
_TAGS = re.compile(r"\[[^\]]*\]")


def risk(diff: Diff, clues: Clues) -> Iterator[Sign]:
    finders = (_no_code, _device, _default, _value, _memory, _dependency, _platform)
    return strongest(find(diff, clues) for find in finders)


def _no_code(diff: Diff, _clues: Clues) -> Iterator[Sign]:
    if diff.of(Kind.CODE, Kind.DEPENDENCY):
        return
    if diff.of(Kind.TEST, Kind.CI):
        yield Sign("no_code", 1, "Changes only tests, tools or CI")
    elif any(file.kind is not Kind.PROSE for file in diff.files):
        # A line that only moved can still matter.
        yield Sign("inert", 0.6, "Changes only comments, layout or the order of lines")
    else:
        yield Sign("inert", 1, "Changes only documentation" if diff.files else "Changes no file")


def _device(diff: Diff, _clues: Clues) -> Iterator[Sign]:
    for file in diff.of(Kind.CODE):
        if not file.is_new and _ON_DEVICE.search(file.text):
            yield Sign("device", 1, f"Changes lines about tensors or the GPU in {quoted(file.path)}")


def _default(diff: Diff, clues: Clues) -> Iterator[Sign]:
    if not (diff.of(Kind.CODE) and _DEFAULT.search(diff.subject)):
        return
    strength = 1 if _NEW_DEFAULT.search(diff.subject) else 0.5
    subject = spellings(_DEFAULT.sub("", diff.subject))
    if shared := [word for term, word in subject.items() if term in clues.terms or term in clues.case_terms]:
        words = quoted(*dict.fromkeys(shared))
        yield Sign("default", strength, f"Its subject speaks of a default for what failed: {words}")
    else:
        # Most defaults are those of a feature that the job never uses, but memory is shared by all.
        yield Sign("default", strength * (0.7 if clues.is_memory else 0.3), "Its subject speaks of a default")


def _value(diff: Diff, clues: Clues) -> Iterator[Sign]:
    for file in diff.of(Kind.CODE, Kind.CI):
        for before, after in _new_values(file):
            reason = f"Changes {quoted(before)} to {quoted(after)} in {quoted(file.path)}"
            # In a large change, one new literal is to be expected.
            focus = (1 + sum(len(other.new) for other in diff.of(file.kind)) / 20) ** -0.5
            if clues.is_memory and (_ABOUT_MEMORY.search(after) or _SIZES.search(after)):
                yield Sign("value", focus, reason)
            elif file.kind is Kind.CODE:
                yield Sign("value", focus / 4, reason)


def _new_values(file: FileDiff) -> Iterator[tuple[str, str]]:
    """Lines that differ from a removed one in a literal alone."""
    shapes = {_LITERAL.sub("#", line): line for line in file.old}
    for line in filter(_SETS.search, file.new):
        if before := shapes.get(_LITERAL.sub("#", line)):
            yield before, line


def _memory(diff: Diff, clues: Clues) -> Iterator[Sign]:
    if not clues.is_memory:
        return
    code = diff.of(Kind.CODE)
    if code and (word := _ABOUT_MEMORY.search(diff.subject)):
        yield Sign("memory", 0.6, f"Its subject speaks of memory: {quoted(word[0])}")
    for file in code:
        for pattern, strength, verb in ((_ALLOCATES, 1, "Allocates"), (_COPIES, 0.7, "Copies a tensor")):
            if line := next(filter(pattern.search, file.new), None):
                reach = 0.6 if file.is_new else 1
                yield Sign("memory", strength * reach, f"{verb} in {quoted(file.path)}: {quoted(line)}")
    for file in diff.of(Kind.CODE, Kind.CI):
        if line := next(filter(_ABOUT_MEMORY.search, (*file.new, *file.old)), None):
            yield Sign("memory", 0.5, f"Changes a line about memory in {quoted(file.path)}: {quoted(line)}")


def _dependency(diff: Diff, clues: Clues) -> Iterator[Sign]:
    failure = set(re.findall(r"\w+", " ".join((clues.error, *(f.file for f in clues.frames))).lower()))
    for file in diff.of(Kind.DEPENDENCY):
        if _other_platform([file.path], clues):
            continue
        yield Sign("dependency", 0.1, f"Changes what is built or installed, in {quoted(file.path)}")
        old = {pin for line in file.old for pin in _pins(line)}
        new = (line for line in file.new if not _BUILD_MESSAGE.match(line))
        for name, shown in (pin for line in new for pin in _pins(line) if pin not in old):
            if _FRAMEWORK.match(name) or name.lower().replace("-", "_") in failure:
                strength = 1.0
            else:
                strength = 0.6 if _FOUNDATION.search(name) else 0.2
            yield Sign(
                "dependency", strength, f"Changes a dependency in {quoted(file.path)}: {quoted(shown)}"
            )


def _pins(line: str) -> Iterator[tuple[str, str]]:
    """Each package that a line gives a version, and the words to show for it."""
    if locked := _LOCKED.search(line):
        yield locked[1], f"{locked[1]} {locked[2]}"
    for pin in _PIN.finditer(line):
        if (name := pin[pin.lastindex or 0]) != "version":  # the project's own
            yield name, line[pin.start() :].partition(",")[0].strip("\"']")


def _platform(diff: Diff, clues: Clues) -> Iterator[Sign]:
    paths = [file.path for file in diff.of(Kind.CODE, Kind.DEPENDENCY) or diff.files]
    if platform := _other_platform(paths, clues):
        yield Sign("platform", 2, f"Changes only files for {platform}, which the failure does not name")
    elif platform := _other_platform([_marks(diff.subject)], clues):
        yield Sign("platform", 0.7, f"Is marked as for {platform}, which the failure does not name")


def _marks(subject: str) -> str:
    """Outside a tag, "CPU" is as often the host of a GPU."""
    return " ".join((*_TAGS.findall(subject), _NAMES["CPUs"].sub("", subject)))


def _other_platform(texts: list[str], clues: Clues) -> str | None:
    failure = " ".join((clues.job, clues.test, clues.hardware, clues.error))
    others = (platform for platform, name in _NAMES.items() if texts and all(map(name.search, texts)))
    return next((platform for platform in others if not _NAMES[platform].search(failure)), None)
