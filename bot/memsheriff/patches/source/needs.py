"""How many tokens a test evidently needs: its longest prompt, and the most that it asks to generate."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import libcst as cst

from memsheriff.patches.source import python as py
from memsheriff.patches.source.values import Ref, Scope, Tracer

_OUTPUT = re.compile(
    r"(?:^|_)(?:(?:max|min)_(?:new_|completion_|output_|gen_)?tok(?:en)?s|(?:output|gen)_(?:len|length|tokens))$"
)
_PROMPT = re.compile(r"(?:^|_)(?:prompt|input|prefix)_(?:len|length|tokens|size)$")
_CHARACTERS_PER_TOKEN = 3  # English has about four, so this errs towards more tokens


@dataclass(frozen=True)
class Needs:
    prompt: int = 0
    output: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt + self.output


def needs_of(
    tracer: Tracer, scopes: Sequence[Scope], numbers: Sequence[tuple[str, float]], more: Sequence[Ref] = ()
) -> Needs:
    """`numbers` are those of the test's YAML."""
    named, prompts = list(numbers), [0.0]
    for ref in _expressions(tracer, scopes, more):
        prompts.append(_tokens(tracer, ref))
        for name, value in _named_values(ref.node):
            if _OUTPUT.search(name.lower()) or _PROMPT.search(name.lower()):
                named.append((name, tracer.number(ref.at(value)) or 0))
    prompts += [value for name, value in named if _PROMPT.search(name.lower())]
    outputs = (value for name, value in named if _OUTPUT.search(name.lower()))
    return Needs(math.ceil(max(prompts)), math.ceil(max(outputs, default=0)))


def strings_of(tracer: Tracer, scopes: Sequence[Scope]) -> set[str]:
    return {text for ref in _expressions(tracer, scopes) if (text := py.string_of(ref.node))}


def _expressions(tracer: Tracer, scopes: Sequence[Scope], more: Sequence[Ref] = ()) -> Iterator[Ref]:
    """In the code that runs, and in the constants and cases that it names. Docstrings are no prompts."""
    stack = [Ref(s.owner if isinstance(s.owner, cst.Module) else s.owner.body, s) for s in scopes]
    stack += more
    seen: set[cst.CSTNode] = set()

    def is_skipped(node: cst.CSTNode) -> bool:
        is_docstring = isinstance(node, cst.Expr) and py.string_of(node.value) is not None
        return is_docstring or py.is_definition(node) or isinstance(node, cst.ImportFrom | cst.Raise)

    while stack:
        ref = stack.pop()
        if ref.node in seen:
            continue
        seen.add(ref.node)
        for node in py.walk(ref.node, is_skipped):
            yield Ref(node, ref.scope)
            if isinstance(node, cst.Name):
                stack += tracer.follow_once(Ref(node, ref.scope))


def _named_values(node: cst.CSTNode) -> list[tuple[str, cst.CSTNode]]:
    if isinstance(node, cst.Name):
        return [(node.value, node)]
    if isinstance(node, cst.Call) and py.name_of(node) == "parametrize" and len(node.args) > 1:
        name, values = py.string_of(node.args[0].value), node.args[1].value
        return [(name or "", element.value) for element in getattr(values, "elements", ())]
    if isinstance(node, cst.List | cst.Tuple):  # a command line
        words = [element.value for element in node.elements]
        pairs = zip(map(py.string_of, words), words[1:], strict=False)
        return [(flag[2:].replace("-", "_"), value) for flag, value in pairs if flag and flag[:2] == "--"]
    return list(py.entries(node))


def _tokens(tracer: Tracer, ref: Ref, depth: int = 0) -> float:
    """Of a text or a list of token ids, as it is written or built up."""
    if depth > 6:
        return 0

    def of(node: cst.CSTNode) -> float:
        return max(_tokens(tracer, end, depth + 1) for end in tracer.follow(ref.at(node)))

    match ref.node:
        case cst.BinaryOperation(left=left, operator=cst.Multiply(), right=right):
            return max(of(a) * (tracer.number(ref.at(b)) or 0) for a, b in ((left, right), (right, left)))
        case cst.BinaryOperation(left=left, operator=cst.Add(), right=right):
            return of(left) + of(right)
        case cst.List(elements=[first, *_] as elements) if tracer.number(ref.at(first.value)) is not None:
            return len(elements)
        case cst.Call(func=cst.Attribute(attr=cst.Name(value="join")), args=[argument]):
            return _joined(tracer, ref.at(argument.value), depth + 1)
        case cst.Call(func=cst.Name(value="list"), args=[cst.Arg(value=values)]):
            return _count(tracer, ref.at(values))
        case cst.FormattedString(parts=parts):
            texts = (part.value for part in parts if isinstance(part, cst.FormattedStringText))
            fields = (part.expression for part in parts if isinstance(part, cst.FormattedStringExpression))
            return len("".join(texts)) / _CHARACTERS_PER_TOKEN + sum(max(1, of(field)) for field in fields)
    text = py.string_of(ref.node) or ""
    return max(len(text) / _CHARACTERS_PER_TOKEN, len(text.split()))


def _joined(tracer: Tracer, ref: Ref, depth: int) -> float:
    end = tracer.follow(ref)[0]
    match end.node:
        case cst.ListComp(elt=item, for_in=loop) | cst.GeneratorExp(elt=item, for_in=loop):
            return max(1, _tokens(tracer, end.at(item), depth)) * _count(tracer, end.at(loop.iter))
        case cst.BinaryOperation(left=cst.List(elements=elements), operator=cst.Multiply(), right=times):
            each = sum(_tokens(tracer, end.at(element.value), depth) for element in elements)
            return each * (tracer.number(end.at(times)) or 0)
    return 0


def _count(tracer: Tracer, ref: Ref) -> float:
    if not isinstance(ref.node, cst.Call) or py.name_of(ref.node) != "range":
        return 0
    bounds = [tracer.number(ref.at(bound)) or 0 for bound in py.positional(ref.node)[:2]]
    return max(bounds, default=0) - (bounds[0] if len(bounds) > 1 else 0)
