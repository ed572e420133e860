"""Finds an engine's command line in a pipeline file or a shell script."""

import re
from collections.abc import Iterator
from functools import partial

from memsheriff.edges.git.workbench import Workbench
from memsheriff.patches.source import places
from memsheriff.patches.source.edits import Span, Splice, before_on_line, indent_at, newline_of
from memsheriff.patches.source.failing_test import script_in
from memsheriff.patches.source.paths import ending_alike, files_with
from memsheriff.patches.source.places import FLAG, Holder, Launch, Reach

_FILES = (".sh", ".bash", ".yaml", ".yml")
_PIECES = (  # of a word
    r"""'\{[^']*\}'|"\{(?:\\.|[^"\\])*\}\"""",  # JSON, which may go over several lines
    r""""[^"\n]*"|'[^'\n]*'|`[^`\n]*`""",
    r"\$\((?:[^()\n]|\([^()\n]*\))*\)",
    r"""\\[^\r\n]|[^\s"'`&;|<>#()\\]""",
)
_WORD = f"(?>{'|'.join(_PIECES)})+"
# From a program's name to the last of its arguments, over continued lines. `2>&1` is no argument.
_COMMAND = re.compile(rf"(?<![\w./-])(?:python[\d.]*|vllm|torchrun)(?:(?:[ \t]|\\\r?\n)+(?!\d?>){_WORD})+")
# What may follow a whole command. A quote there ends the string that the command stands in.
_END = re.compile(r"""[ \t]*(?:\\\r?\n[ \t]*)?(?:$|\r|[&;|<>#)]|\d>|["'`](?:[\s;&|),]|$))""", re.MULTILINE)
_TAKES_ENGINE_FLAGS = re.compile(r"EngineArgs|make_arg_parser|LLM\(\*\*")
_STARTS_AN_ENGINE = re.compile(r"^vllm serve|api_server|launch_server|--model[ =]")
_IS_A_CLIENT = re.compile(r"bench serve|benchmark_serving|lm_eval|-m pytest")
_VARIABLE = re.compile(r"\$+(?:\{[^}]*\}|\w+|@)")
_LONGEST = 2000  # characters of a command


def launches_of(bench: Workbench, logged: str) -> list[Launch]:
    """The places where a job's command is written, or else the engines in the shell script that it runs."""
    logged = logged[:_LONGEST]
    found = []
    for wanted in filter(starts_an_engine, map(_plain, _COMMAND.findall(logged))):
        subject = next((word for word in wanted.split()[1:] if not word.startswith("-")), "")
        for path in files_with(bench, [re.escape(subject).replace("\\-", "-")], *_FILES):
            found += [(path, span, text) for span, text in _commands(bench, path) if _can_be(text, wanted)]
    found = [each for each in found if "$" not in each[2]] or found
    for script in () if found else re.findall(r"[\w./-]+\.sh\b", logged):
        paths = ending_alike(bench.files, script)
        found += [(path, *each) for path in paths if len(paths) == 1 for each in _commands(bench, path)]
    launches = (_launch(bench, path, span) for path, span, _ in found)
    return [launch for launch in launches if launch]


def starts_an_engine(command: str) -> bool:
    is_marked = any(map(places.is_engine_word, FLAG.findall(command))) or _STARTS_AN_ENGINE.search(command)
    return bool(is_marked) and not _IS_A_CLIENT.search(command)


def _commands(bench: Workbench, path: str) -> Iterator[tuple[Span, str]]:
    text = bench.read(path) or ""
    for found in _COMMAND.finditer(text):
        is_only_shown = re.search(r"(?:^|\s)#|\becho\b", before_on_line(text, found.start()))
        if not is_only_shown and starts_an_engine(command := _plain(found[0])):
            yield found.span(), command


def _plain(command: str) -> str:
    """As the shell's own trace prints it."""
    return " ".join(re.sub(r"""["'\\]""", "", command).split())


def _can_be(written: str, logged: str) -> bool:
    """A variable stands for any text. The rest has to hold more than the program's name."""
    first, *others = parts = _VARIABLE.split(written)
    if not others:
        return written == logged
    rest = logged.removeprefix(first)
    for part in map(str.strip, others):
        if part not in rest:
            return False
        rest = rest.partition(part)[2] if part else rest
    return logged.startswith(first) and any(FLAG.search(part) for part in parts)


def _launch(bench: Workbench, path: str, span: Span) -> Launch | None:
    """None for a program that has no engine's setting, and would not take one."""
    text = bench.read(path) or ""
    command = text[slice(*span)]
    knobs, takes_more = list(places.knobs_in_text(text, span)), _takes_flags(bench, command)
    if not knobs and not takes_more:
        return None
    holder = Holder(path, hash((path, span)), Reach.TEST, 0, partial(_add, text, span))
    return Launch(
        [places.slot_in_text(knob, path, text, value, Reach.TEST) for knob, value in knobs],
        [holder] if takes_more and _END.match(text, span[1]) else [],
        {flag.replace("-", "_") for flag in FLAG.findall(command)},
        set(_plain(command).split()),
    )


def _takes_flags(bench: Workbench, command: str) -> bool:
    """Whether it is vLLM's own program, or a script that hands its flags to vLLM."""
    if not (script := script_in(command)):
        return "vllm" in command
    if paths := ending_alike(bench.files, script.removeprefix("./")):
        return all(_TAKES_ENGINE_FLAGS.search(bench.read(path) or "") for path in paths)
    return any(map(places.is_engine_word, FLAG.findall(command)))


def _add(text: str, span: Span, knob: str, value: str) -> list[Splice]:
    command, end = text[slice(*span)], span[1]
    gap = f" \\{newline_of(text)}{indent_at(text, end)}" if "\n" in command else " "
    return [Splice(end, end, f"{gap}{places.flag_for(knob, command)} {value}")]
