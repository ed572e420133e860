"""Takes a command line apart into an interpreter and the Python program that it runs."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from memsheriff_probes.probes.request import BadProbeError, Program
from memsheriff_probes.probes.result import Knobs

_INTERPRETER = re.compile(r"python[\d.]*t?")
# Installers write the second form where the interpreter's path is too long for the first.
_SHEBANG = re.compile(r"""#!(?:/bin/sh\n'''exec' ['"]?|\S*/env +| *)([^\n'"]*?python[\d.]*t?)(?=['"\s])""")
_FLAGS_WITH_A_VALUE = ("-W", "-X")
_LAUNCHER_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_LAUNCHER_SWITCHES = ("--standalone", "--use-env", "--run-path", "--virtual-local-rank", "-m", "--module")


def parse_command(words: Sequence[str], python: str | None = None) -> tuple[str, Program]:
    """The interpreter and the program. `python` wins over the command's own interpreter."""
    first, *rest = words
    found = shutil.which(first)
    if _INTERPRETER.fullmatch(Path(first).name):
        if not (python or found):
            raise BadProbeError(f"{first} is not a program; name the project's interpreter")
        return python or first, _after_interpreter(rest)
    if first in ("pytest", "torchrun") and python:
        return python, _after_interpreter(
            ["-m", "pytest" if first == "pytest" else _LAUNCHER_MODULES[0], *rest]
        )
    if not found:
        raise BadProbeError(f"{first} is not a program; give one probe, or -- python SCRIPT, or -- pytest")
    with Path(found).open("rb") as file:
        shebang = _SHEBANG.match(file.read(1024).decode(errors="replace"))
    if not shebang:
        raise BadProbeError(f"{first} is not a Python program; give the Python command that it would run")
    return python or shebang[1], _launched(rest) if Path(first).name == "torchrun" else Program(
        (found, *rest)
    )


def check_knobs(program: Program, knobs: Knobs) -> None:
    for knob in knobs:
        if not any(f"{{{knob}}}" in word for word in program.arguments):
            raise BadProbeError(f"the command has no knob {knob}; write {{{knob}}} where its value belongs")


def with_knobs(program: Program, knobs: Knobs) -> list[str]:
    words = list(program.arguments)
    for knob, value in knobs.items():
        words = [word.replace(f"{{{knob}}}", str(value)) for word in words]
    return words


def _after_interpreter(words: list[str]) -> Program:
    flags: list[str] = []
    while words and words[0].startswith("-") and not words[0].startswith(("-m", "-c")) and words[0] != "-":
        count = 2 if words[0] in _FLAGS_WITH_A_VALUE else 1
        flags, words = flags + words[:count], words[count:]
    if words and len(words[0]) > 2 and words[0].startswith("-"):  # as in -mpytest
        words = [words[0][:2], words[0][2:], *words[1:]]
    if words[:1] == ["-m"] and words[1:] and words[1] in _LAUNCHER_MODULES:
        return replace(_launched(words[2:]), flags=tuple(flags))
    return Program(_runnable(words), tuple(flags))


def _runnable(words: Sequence[str]) -> tuple[str, ...]:
    if not words or list(words) in (["-m"], ["-c"]) or words[0] == "-":
        raise BadProbeError("the command names nothing to run; give a script, -m MODULE or -c CODE")
    if not (words[0].startswith("-") or Path(words[0]).exists()):
        raise BadProbeError(f"{words[0]}: no such file")
    return tuple(words)


def _launched(words: list[str]) -> Program:
    """What `torchrun` starts as its first rank."""
    options = {}
    while words and words[0].startswith("-"):
        name, equals, value = words[0].partition("=")
        name, words = name.replace("_", "-"), words[1:]
        if not equals and name not in _LAUNCHER_SWITCHES and words:
            value, words = words[0], words[1:]
        options[name] = value
    here, nodes = options.get("--nproc-per-node", "1"), options.get("--nnodes", "1").partition(":")[0]
    if not (here.isdecimal() and nodes.isdecimal() and int(here) * int(nodes)):
        raise BadProbeError("give torchrun's --nproc-per-node and --nnodes as positive numbers")
    environment = {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK"), "0"),
        "WORLD_SIZE": str(int(here) * int(nodes)),
        "LOCAL_WORLD_SIZE": here,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": "none",
    }
    is_module = "-m" in options or "--module" in options
    return Program(_runnable(["-m", *words] if is_module else words), environment=environment)
