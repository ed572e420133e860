"""Keeps a simulated run's meaningless weights from replacing a real checkpoint, or being taken for one."""

import os
import sys
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from memsheriff_probes.probes.inside.function import CannotTestError
from memsheriff_probes.probes.inside.imports import Imports

_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".distcp", ".bin", ".tar")


class Checkpoints:
    def __init__(self, imports: Imports, note: Callable[[str], None]) -> None:
        self._note = note
        self._written: set[Path] = set()
        torch.save = self._saving(torch.save, "f")
        imports.amend(
            "safetensors.torch",
            lambda module: setattr(module, "save_file", self._saving(module.save_file, "filename")),
        )
        for name in ("rename", "replace"):
            setattr(os, name, self._moving(getattr(os, name)))
        self.begin_run()
        sys.addaudithook(self._refuse_harm)

    def begin_run(self) -> None:
        self._began = time.time()
        self._opened: set[Path] = set()

    def remove(self) -> None:
        """Those that the run has written, from which the next one could resume."""
        while self._written:
            self._written.pop().unlink(missing_ok=True)

    def _refuse_harm(self, event: str, arguments: tuple[Any, ...]) -> None:
        """The run ends where the code itself would truncate, delete or move an earlier checkpoint."""
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_removal = event == "os.remove" and arguments[1] in (None, -1)  # and not one inside `rmtree`
        if not (is_write or is_removal or event in ("os.rename", "shutil.rmtree")):
            return
        named = arguments[: 2 if event == "os.rename" else 1]
        paths = [Path(os.fsdecode(each)).absolute() for each in named if not isinstance(each, int)]
        for path in paths[0].rglob("*") if event == "shutil.rmtree" and paths else paths:
            if path.suffix not in _SUFFIXES or path in self._opened:
                continue
            if path.is_file() and path.resolve() not in self._written and path.stat().st_ctime < self._began:
                raise CannotTestError(
                    f"the code would overwrite or remove {path.name}; give it an output folder of its own"
                )
            self._opened.add(path)

    def _claim(self, target: Any) -> bool:
        """False if the file is not ours to write."""
        path = Path(os.fsdecode(target)).resolve()
        if path not in self._written and path.is_file() and path.stat().st_size:
            self._note("A checkpoint that was there before the run was not overwritten.")
            return False
        if path.is_file() or not path.exists():  # and not a device, such as /dev/null
            self._written.add(path)
        return True

    def _saving(self, save: Callable[..., Any], keyword: str) -> Callable[..., Any]:
        @wraps(save)
        def save_unless_there(*args: Any, **kwargs: Any) -> Any:
            target = args[1] if len(args) > 1 else kwargs.get(keyword)
            if not isinstance(target, str | os.PathLike):
                if (
                    isinstance(name := getattr(target, "name", None), str)
                    and Path(name).absolute() in self._opened
                ):
                    self._written.add(Path(name).resolve())
            elif self._claim(target):
                self._note("The checkpoints that it wrote held no real weights, and were removed.")
            else:
                return None
            return save(*args, **kwargs)

        return save_unless_there

    def _moving(self, move: Callable[..., None]) -> Callable[..., None]:
        """Careful code saves under another name first."""

        def move_unless_there(src: Any, dst: Any, **folders: Any) -> None:
            is_checkpoint = self._written and Path(os.fsdecode(src)).resolve() in self._written
            if not is_checkpoint or self._claim(dst):
                move(src, dst, **folders)

        return move_unless_there
