"""Gathers what feeds one call its settings: keyword arguments, dictionaries and command lines."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import libcst as cst

from memsheriff.patches.source import places
from memsheriff.patches.source import python as py
from memsheriff.patches.source.edits import Splice, appended, line_at
from memsheriff.patches.source.failing_test import FailingTest
from memsheriff.patches.source.places import ALLOCATOR, FLAG, Holder, Launch, Reach, Slot
from memsheriff.patches.source.values import Ref

_ENVIRONMENT = re.compile(r"(?:^|_)env(?:s|_dict|_vars|iron|ironment)?$")
_TEXT = cst.SimpleString | cst.ConcatenatedString | cst.FormattedString
_SHELL = re.compile(r"[|;&<>]")


class Gatherer:
    def __init__(self, test: FailingTest) -> None:
        self._test, self._tracer = test, test.tracer
        self.launch = Launch()
        self.has_flags = False
        self.seen: set[cst.CSTNode] = set()
        self._keyword_holders: list[Holder] = []
        self._flag_holders: list[Holder] = []
        self._lists: set[int] = set()

    def gather(self, call: Ref) -> Launch:
        assert isinstance(call.node, cst.Call)
        self._keywords(call)
        command_lines = 0
        for argument in call.node.args:
            value = call.at(argument.value)
            if _ENVIRONMENT.search(py.name_of(argument.keyword or argument.value)):
                self._environment(value)
            elif argument.star != "**":
                before = len(self._flag_holders)
                self._flags(value)
                self._configuration(value)
                command_lines += len(self._flag_holders) > before
        if command_lines > 1:  # as for two engines to compare, where changing one would spoil the comparison
            self._flag_holders.clear()
        # A call that is given a command line takes its settings from that.
        self.launch.holders += self._flag_holders if self.has_flags else self._keyword_holders
        self.launch.has_unseen &= not self.has_flags
        return self.launch

    def _reach(self, ref: Ref) -> Reach:
        is_constant = isinstance(ref.scope.owner, cst.Module) and ref.is_named
        if ref.in_case and not is_constant:
            return Reach.CASE
        if ref.scope is self._test.scope:
            return Reach.TEST
        return Reach.FILE if ref.scope.file is self._test.scope.file else Reach.OTHER_FILES

    def _sources(self, ref: Ref, depth: int = 0) -> list[tuple[Ref, bool]]:
        """The literals that a value is put together from, and whether each is always a part of it."""
        node = ref.node
        if depth > 20:
            return []
        if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Add | cst.BitOr):
            return [s for side in (node.left, node.right) for s in self._sources(ref.at(side), depth + 1)]
        hops = self._tracer.follow_once(ref, depth // 2)
        found = [source for hop in hops for source in self._sources(hop, depth + 1)] or [(ref, ref.is_sure)]
        scope = ref.scope.holder_of(node.value) if isinstance(node, cst.Name) else None
        for addition in scope.additions(py.name_of(node)) if scope else ():
            if scope and addition not in self.seen:
                self.seen.add(addition)
                parts: Sequence[cst.CSTNode] = (
                    py.positional(addition) if isinstance(addition, cst.Call) else []
                )
                for part in parts or [addition]:
                    more = self._sources(Ref(part, scope), depth + 1)
                    found += [(source, sure and source.in_case) for source, sure in more]
        return found

    def _keywords(self, ref: Ref, is_sure: bool = True, taken: Sequence[str] = ()) -> None:
        """`taken` are the names that a helper keeps for its own parameters."""
        node = ref.node
        self.seen.add(node)
        for name, value in py.entries(node):
            if name not in taken:
                self._setting(name, ref.at(value))
        if is_sure:
            self._keyword_holders.append(self._holder(ref))
        spreads: list[cst.BaseExpression] = []
        if isinstance(node, cst.Call):
            spreads = [a.value for a in node.args if a.star == "**"]
            spreads += py.positional(node) if py.name_of(node) == "dict" else []
        elif isinstance(node, cst.Dict):
            spreads = [e.value for e in node.elements if isinstance(e, cst.StarredDictElement)]
        for spread in spreads:
            for source, sure in self._sources(ref.at(spread)):
                self._spread(source, sure and is_sure)

    def _spread(self, ref: Ref, is_sure: bool) -> None:
        match ref.node:
            case cst.Param() if ref.scope.caller:
                self._keywords(ref.scope.caller, is_sure, list(ref.scope.given))
            case cst.Assign(targets=[cst.AssignTarget(target=cst.Subscript(slice=[key]))], value=value):
                name = (
                    self._tracer.string(ref.at(key.slice.value)) if isinstance(key.slice, cst.Index) else None
                )
                self._setting(name or "", ref.at(value))
            case cst.Dict() | cst.Call() if _is_mapping(ref.node):
                if ref.node not in self.seen or py.name_of(ref.node) == "update":
                    self._keywords(ref, is_sure)
            case _:
                self.launch.has_unseen |= py.name_of(ref.node) != "None"

    def _configuration(self, ref: Ref) -> None:
        """An object or dictionary of engine settings that is passed whole."""
        for end in self._tracer.follow(ref):
            names = [name for name, _ in py.entries(end.node)]
            is_object = isinstance(end.node, cst.Call) and re.search(
                "Args$|^(?:Engine|Server)?Config$", py.name_of(end.node)
            )
            is_nested = {"method", "num_speculative_tokens"} & set(names)  # a draft model has its own length
            if (
                end.node not in self.seen
                and not is_nested
                and (is_object or any(map(places.is_engine_word, names)))
            ):
                self._keyword_holders.clear()  # the call takes the object, and perhaps no keywords
                self._keywords(end, end.is_sure)

    def _environment(self, ref: Ref) -> None:
        for source, is_sure in self._sources(ref):
            if _is_mapping(source.node):
                for name, value in py.entries(source.node):
                    self._setting(name, source.at(value))
                if is_sure:
                    self.launch.holders.append(replace(self._holder(source), is_environment=True))

    def _setting(self, name: str, value: Ref) -> None:
        self.launch.names.add(name.lstrip("-").replace("-", "_"))
        if knob := places.knob_of(name):
            self.launch.slots += [
                self._slot(knob, end) for end in self._tracer.follow(replace(value, via=()))
            ]

    def _slot(self, knob: str, end: Ref) -> Slot:
        file, node = end.scope.file, end.node
        span = file.span(node)
        if isinstance(node, cst.SimpleString):
            inside = (span[0] + len(node.prefix + node.quote), span[1] - len(node.quote))
            return places.slot_in_text(knob, file.path, file.text, inside, self._reach(end), end.via)
        value = self._tracer.number(end)
        write = places.replacing(span) if value is not None or py.name_of(node) == "None" else None
        if write and end.default_of:  # the helper's other callers keep its default
            call, name = end.default_of
            end = replace(call, via=end.via)
            file, span, write = end.scope.file, end.scope.file.span(end.node), partial(_add_item, end, name)
        return Slot(
            knob, value, file.path, span[0], line_at(file.text, span[0]), self._reach(end), write, end.via
        )

    def _flags(self, ref: Ref, is_sure: bool = True) -> None:
        for source, sure in self._sources(ref):
            if isinstance(source.node, _TEXT):
                if not FLAG.fullmatch(py.string_of(source.node) or ""):  # a flag's name is no command line
                    self._text(source, is_whole=sure and is_sure)
            elif isinstance(source.node, cst.List | cst.Tuple) and id(source.node) not in self._lists:
                self._lists.add(id(source.node))
                self._list(source, source.node, sure and is_sure)

    def _list(self, ref: Ref, node: cst.List | cst.Tuple, is_sure: bool) -> None:
        words, known = [ref.at(element.value) for element in node.elements], len(self.launch.slots)
        for word, following in zip(words, [*words[1:], None], strict=False):
            text = py.string_of(word.node) or ""
            if following and FLAG.fullmatch(text):
                self._setting(text, following)
            if isinstance(word.node, _TEXT):
                self._text(word, is_whole=False)
            else:
                self._flags(word)
        if not ref.is_sure and not ref.in_case:
            self.launch.slots[known:] = [replace(s, is_conditional=True) for s in self.launch.slots[known:]]
        has_flag = any(isinstance(w.node, _TEXT) and FLAG.search(ref.scope.file.code(w.node)) for w in words)
        if is_sure and (has_flag or not words) and (isinstance(node, cst.List) or node.lpar):
            self._flag_holders.append(self._holder(ref))

    def _text(self, ref: Ref, *, is_whole: bool) -> None:
        file, node = ref.scope.file, ref.node
        code = file.code(node)
        self.launch.strings.update(code.strip("\"'").split())
        flags = FLAG.findall(code)
        if not flags and "=" not in code:
            return
        self.has_flags |= bool(flags)
        self.launch.names.update(flag.replace("-", "_") for flag in flags)
        fields = {file.span(n)[0]: n for n in py.walk(node) if isinstance(n, cst.FormattedStringExpression)}
        for knob, span in places.knobs_in_text(file.text, file.span(node)):
            if span[0] in fields:
                self._setting(knob, ref.at(fields[span[0]].expression))
            else:
                self.launch.names.add(knob)
                self.launch.slots.append(
                    places.slot_in_text(knob, file.path, file.text, span, self._reach(ref))
                )
        if is_whole and flags and not _SHELL.search(code):
            self._flag_holders.append(self._holder(ref))

    def _holder(self, ref: Ref) -> Holder:
        size = len(py.entries(ref.node)) or len(getattr(ref.node, "elements", ()))
        return Holder(ref.scope.file.path, id(ref.node), self._reach(ref), size, partial(_add_item, ref))


def _is_mapping(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Dict) or (
        isinstance(node, cst.Call) and py.name_of(node) in ("dict", "update")
    )


def _add_item(ref: Ref, name: str, value: str) -> list[Splice]:
    file, node = ref.scope.file, ref.node
    code, end = file.code(node), file.span(node)[1]
    quote = next((character for character in code if character in "\"'"), file.quote)
    literal = f"{quote}{value}{quote}" if name == ALLOCATOR else value
    items: Sequence[cst.CSTNode]
    if isinstance(node, cst.Call):
        # Keywords go before a closing `**kwargs`, as people write them.
        items = node.args[:-1] if len(node.args) > 1 and node.args[-1].star == "**" else node.args
        new = [f"{name}={literal}"]
    elif isinstance(node, cst.Dict):
        items, new = node.elements, [f"{quote}{name}{quote}: {literal}"]
    elif isinstance(node, cst.List | cst.Tuple):
        flag, items = places.flag_for(name, code), node.elements
        words = [f"{flag}={value}"] if re.search(r"--[\w-]+=", code) else [flag, value]
        new = [f"{quote}{word}{quote}" for word in words]
    else:
        end = len(file.text[:end].rstrip(file.text[end - 1]).rstrip())
        return [Splice(end, end, f" {places.flag_for(name, code)} {value}")]
    closer = end if isinstance(node, cst.Tuple) else end - 1
    return appended(file.text, [file.span(item) for item in items], closer, new)
