"""Keeps a local run, and gives it again for as long as nothing that it is known to depend on has changed."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

import memsheriff_probes
from memsheriff.edges.imports import ABSOLUTE_PATH
from memsheriff.model.check import is_whole
from memsheriff.model.local_runs import LocalRun
from memsheriff.runners.local import LocalRunner
from memsheriff_probes.probes import cache

_KIND = "runs"
_LARGEST_DIGESTED = 32 << 20
# They name a job or a shell, and differ each time. A change in any other variable is a reason to run again.
_OF_THE_JOB = re.compile(
    r"(?!BUILDKITE_PARALLEL_)(BUILDKITE|GITHUB|RUNNER|ACTIONS|SSH|TERM|TMUX|XDG_SESSION|SYSTEMD)(_.*)?"
    r"|CI_(JOB|PIPELINE|COMMIT|MERGE_REQUEST|RUNNER|CONCURRENT)_.*"
    r"|_|PWD|OLDPWD|SHLVL|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM"
)


@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass(frozen=True)
class _Kept:
    run: LocalRun
    inputs: dict[str, str]  # by path, the digests of the files that the command names
    outputs: set[str]  # less those that the run itself wrote


_KEPT = TypeAdapter(_Kept)


def kept_run(runner: LocalRunner, commit: str) -> LocalRun | None:
    try:
        kept = _KEPT.validate_json(cache.read(_KIND, _key(runner, commit)) or b"")
    except ValidationError:
        return None
    return kept.run if kept.inputs == _without(_named_files(runner.command), kept.outputs) else None


def run_and_keep(runner: LocalRunner, commit: str) -> LocalRun:
    key, files = _key(runner, commit), _named_files(runner.command)
    run = runner.run(commit)
    if is_whole(run):
        written = {path for path, _ in files.items() ^ _named_files(runner.command).items()}
        cache.write(_KIND, key, _KEPT.dump_json(_Kept(run, _without(files, written), written)))
    return run


def _without(files: dict[str, str], paths: set[str]) -> dict[str, str]:
    return {path: digest for path, digest in files.items() if path not in paths}


def _key(runner: LocalRunner, commit: str) -> str:
    variables = runner.imports.environment
    our_code = sorted(Path(memsheriff_probes.__file__).parent.rglob("*.py"))
    parts = (
        commit,
        list(runner.command),
        list(runner.patterns),
        sorted(item for item in variables.items() if not _OF_THE_JOB.fullmatch(item[0])),
        sorted(_installed_packages(runner.command)),
        list(_cards()),
        list(map(_digest, our_code)),
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _named_paths(command: Sequence[str]) -> set[Path]:
    """A word may be a path with spaces in it, a probe in a file, or a whole shell script."""
    whole = (word.rpartition(".py:")[0] + ".py" if ".py:" in word else word for word in command)
    inside = ABSOLUTE_PATH.findall(" ".join(command))
    names = (*whole, *inside, shutil.which(command[0]) or "")
    return {Path(name) for name in names if name.startswith("/") and os.access(name, os.R_OK)}


def _named_files(command: Sequence[str]) -> dict[str, str]:
    """A folder, such as a model's, stands for the files directly in it."""
    files = (file for path in _named_paths(command) for file in (path, *path.glob("*")))
    return {ascii(file): _digest(file) for file in files if os.access(file, os.R_OK) and file.is_file()}


def _digest(file: Path) -> str:
    if (status := file.stat()).st_size > _LARGEST_DIGESTED:
        return f"{status.st_size} {status.st_mtime_ns}"
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _installed_packages(command: Sequence[str]) -> set[str]:
    """The names and versions, in each Python environment that the command may use."""
    on_the_path = filter(None, map(shutil.which, ("python", "python3", "pytest")))
    programs = {*_named_paths(command), *map(Path, on_the_path), Path(sys.executable)}
    records = "lib/python*/*-packages/*.dist-info"
    return {str(record) for program in programs for record in program.parent.parent.glob(records)}


def _cards() -> Iterator[str]:
    driver = Path("/proc/driver/nvidia")
    for file in (*driver.glob("version"), *sorted(driver.glob("gpus/*/information"))):
        yield file.read_text().partition("\n")[0]
