"""Keeps a simulated run from writing its meaningless weights over a real checkpoint."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from memsheriff_probes.probes.inside.imports import Imports


def guard_checkpoints(imports: Imports, note: Callable[[str], None]) -> None:
    own: set[Path] = set()

    def guarded(save: Callable[..., Any], keyword: str) -> Callable[..., Any]:
        @wraps(save)
        def save_unless_there(*args: Any, **kwargs: Any) -> Any:
            target = args[1] if len(args) > 1 else kwargs.get(keyword)
            if isinstance(target, str | os.PathLike):
                path = Path(target).resolve()
                if path not in own and path.is_file() and path.stat().st_size:
                    note("A checkpoint that was there before the run was not overwritten.")
                    return None
                own.add(path)
            note("The checkpoints that it wrote hold no real weights.")
            return save(*args, **kwargs)

        return save_unless_there

    torch.save = guarded(torch.save, "f")
    imports.amend(
        "safetensors.torch",
        lambda module: setattr(module, "save_file", guarded(module.save_file, "filename")),
    )
