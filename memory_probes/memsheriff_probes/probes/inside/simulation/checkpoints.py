"""Keeps a simulated run's meaningless weights from replacing a real checkpoint, or being taken for one."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from memsheriff_probes.probes.inside.imports import Imports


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

    def remove(self) -> None:
        """Those that the run has written, from which the next one could resume."""
        while self._written:
            self._written.pop().unlink(missing_ok=True)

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
                self._note("It saved weights that are not real to a file that it had opened itself.")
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
