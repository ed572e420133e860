"""Finds the YAML that a test's id or code names, and the engine's settings in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import PurePosixPath

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source import places
from memsheriff.patches.source.edits import Span, Splice, appended, before_on_line, end_of_line, newline_of
from memsheriff.patches.source.paths import ending_alike, nearest
from memsheriff.patches.source.places import ALLOCATOR, FLAG, Holder, Launch, Reach
from memsheriff.patches.source.values import number_in

SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class YamlCase:
    launch: Launch
    numbers: Sequence[tuple[str, float]]  # every number in it, under its key


def yaml_cases(bench: Workbench, test_path: str, case_id: str, strings: set[str]) -> list[YamlCase]:
    """`strings` are those in the test's code."""
    files = [path for path in bench.files if path.endswith(SUFFIXES)]
    named = {path: _length_in(case_id, path) for path in files}
    paths = nearest((p for p, length in named.items() if length == max(named.values()) > 0), test_path)
    reach = Reach.CASE if paths else Reach.FILE
    if not paths:
        written = sorted(text for text in strings if text.endswith(SUFFIXES))
        paths = [
            path for text in written for path in nearest(ending_alike(files, text.lstrip("/")), test_path)
        ]
    cases = []
    for path in paths:
        text = bench.read(path) or ""
        try:
            roots = list(yaml.compose_all(text, yaml.SafeLoader))
        except (yaml.YAMLError, RecursionError):
            continue
        own = [entry for root in roots for entry in _entries_named(root, case_id)] if reach else []
        for root in own or roots:
            reader = _Reader(path, text, Reach.CASE if own else reach)
            reader.read(root, "")
            if reader.launch.slots or any(not holder.is_environment for holder in reader.launch.holders):
                cases.append(YamlCase(reader.finished(), reader.numbers))
    return cases


def _length_in(case_id: str, path: str) -> int:
    """Of the longest name for the file that is a whole part of the id."""
    file = PurePosixPath(path)
    names = (path, f"{file.parent.name}/{file.name}", file.name, file.stem)
    return max(
        (len(name) for name in names if f"-{name}-" in f"-{case_id}-" or f"/{name}-" in f"{case_id}-"),
        default=0,
    )


def _walk(root: Node) -> Iterator[Node]:
    stack, seen = [root], set()
    while stack:
        if (node := stack.pop()) not in seen:  # an alias can lead back up
            seen.add(node)
            yield node
            if isinstance(node, MappingNode):
                stack += [value for _, value in node.value]
            elif isinstance(node, SequenceNode):
                stack += node.value


def _entries_named(root: Node, case_id: str) -> list[Node]:
    """In a file of many cases, the one whose key or name is in the id."""
    found: list[tuple[str, Node]] = []
    for mapping in (node for node in _walk(root) if isinstance(node, MappingNode)):
        for key, value in mapping.value:
            if not isinstance(value, ScalarNode):
                found.append((str(key.value), value))
            elif str(key.value).endswith(("name", "id", "model")):
                found.append((value.value, mapping))
    found = [(name, node) for name, node in found if name and f"-{name}-" in f"-{case_id}-"]
    return [node for name, node in found if len(name) == max(len(other) for other, _ in found)]


class _Reader:
    def __init__(self, path: str, text: str, reach: Reach) -> None:
        self._path, self._text, self._reach = path, text, reach
        self._seen: set[Node] = set()
        self.launch = Launch()
        self.numbers: list[tuple[str, float]] = []

    def finished(self) -> Launch:
        """With several command lines, such as a server's and a client's, only the engine's will do."""
        own = [holder for holder in self.launch.holders if not holder.is_environment]
        if len(own) > 1:
            marked = [holder for holder in own if holder.size]
            kept = marked if len(marked) == 1 else []
            self.launch.holders = [h for h in self.launch.holders if h.is_environment or h in kept]
        return self.launch

    def read(self, node: Node, key: str) -> None:
        if node in self._seen:
            return
        self._seen.add(node)
        if isinstance(node, ScalarNode):
            self._scalar(node, key)
            if FLAG.search(node.value):
                self._hold(node, FLAG.findall(node.value))
        elif isinstance(node, SequenceNode):
            self._sequence(node, key)
        elif isinstance(node, MappingNode):
            self._mapping(node, key)

    def _mapping(self, node: MappingNode, own_key: str) -> None:
        keys = [str(key.value) for key, _ in node.value]
        for key, (_, value) in zip(keys, node.value, strict=True):
            if key == "<<":
                # What it inherits is other cases' too, so an entry of its own overrides that instead.
                inherited = (m for m in _walk(value) if isinstance(m, MappingNode))
                keys = keys + [str(k.value) for mapping in inherited for k, _ in mapping.value]
            elif (knob := places.knob_of(key)) and isinstance(value, ScalarNode):
                self._slot(knob, self._inside(value))
            else:
                self.read(value, key)
        if own_key in ("env", "envs", "environment", "env_vars"):
            self._hold(node, keys, is_environment=True)
        elif any(map(places.is_engine_word, keys)):
            self._hold(node, keys)

    def _sequence(self, node: SequenceNode, key: str) -> None:
        words = [item for item in node.value if isinstance(item, ScalarNode)]
        for word, following in pairwise(words):
            if FLAG.fullmatch(word.value) and (knob := places.knob_of(word.value)):
                self._slot(knob, self._inside(following))
        for item in node.value:
            if isinstance(item, ScalarNode):
                self._scalar(item, key)
            else:
                self.read(item, key)
        if flags := FLAG.findall(" ".join(word.value for word in words)):
            self._hold(node, flags)

    def _scalar(self, node: ScalarNode, key: str) -> None:
        self.launch.strings.update(node.value.split())
        if (number := number_in(node.value)) is not None:
            self.numbers.append((key, number))
        for knob, span in places.knobs_in_text(self._text, self._inside(node)):
            self._slot(knob, span)

    def _slot(self, knob: str, span: Span) -> None:
        self.launch.slots.append(places.slot_in_text(knob, self._path, self._text, span, self._reach))

    def _hold(self, node: Node, names: Sequence[str], *, is_environment: bool = False) -> None:
        size = sum(map(places.is_engine_word, names))
        self.launch.holders.append(
            Holder(self._path, id(node), self._reach, size, partial(self._add, node), is_environment)
        )

    def _span(self, node: Node) -> Span:
        """A block's marks run on to the next token, past blank lines and comments."""
        if not isinstance(node, ScalarNode) and not node.flow_style:  # type: ignore[attr-defined]
            last = node.value[-1]
            return node.start_mark.index, self._span(last[1] if isinstance(node, MappingNode) else last)[1]
        return node.start_mark.index, len(self._text[: node.end_mark.index].rstrip())

    def _inside(self, node: ScalarNode) -> Span:
        """Without its anchor, tag and quotes."""
        start, end = self._span(node)
        if properties := re.compile(r"(?:[&!]\S+\s+)+").match(self._text, start, end):
            start = properties.end()
        return (start + 1, end - 1) if node.style in ("'", '"') else (start, end)

    def _add(self, node: Node, knob: str, value: str) -> list[Splice]:
        text, (start, end) = self._text, self._span(node)
        flag = places.flag_for(knob, text[start:end])
        if isinstance(node, ScalarNode):
            end = self._inside(node)[1]
            last_line = before_on_line(text, end)
            indent = last_line[: len(last_line) - len(last_line.lstrip())]
            # Only where each line starts with its flag, and lines are folded into one.
            is_listed = node.style != "|" and last_line.lstrip().startswith("--")
            return [Splice(end, end, f"{newline_of(text) + indent if is_listed else ' '}{flag} {value}")]
        if isinstance(node, MappingNode):
            keys = "".join(str(key.value) for key, _ in node.value)
            name = knob.replace("_", "-") if "-" in keys and "_" not in keys and knob != ALLOCATOR else knob
            new = [f'{name}: "{value}"' if knob == ALLOCATOR else f"{name}: {value}"]
            items = [(key.start_mark.index, self._span(entry)[1]) for key, entry in node.value]
        else:
            items = [self._span(item) for item in node.value]
            quote = next((item.style for item in node.value if getattr(item, "style", "") in ("'", '"')), "")
            new = [f"{quote}{flag}{quote}", f"{quote or chr(34)}{value}{quote or chr(34)}"]
            if joined := re.search(r"--[\w-]+([= ])\w", text[start:end]):
                new = [f"{quote}{flag}{joined[1]}{value}{quote}"]
        if node.flow_style:  # type: ignore[attr-defined]
            return appended(text, items, end - 1, new)
        margin = before_on_line(text, items[-1][0])
        margin = margin if isinstance(node, SequenceNode) else " " * len(margin)
        at = end_of_line(text, max(end, items[-1][0]))
        return [Splice(at, at, "".join(newline_of(text) + margin + line for line in new))]
