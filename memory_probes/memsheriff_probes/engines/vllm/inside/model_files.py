"""Finds a model's `config.json`. Nothing else of a model is ever fetched: no code and no weights."""

import importlib
import json
import shutil
import tempfile
from pathlib import Path

from memsheriff_probes.probes.inside.function import CannotTestError
from memsheriff_probes.probes.request import BadProbeError

CONFIG = "config.json"


def folder_of(model: str) -> Path:
    """`model` is a folder, a `config.json` under any name, or a name on the hub."""
    path = Path(model)
    if path.is_dir():
        if not (path / CONFIG).is_file():
            raise BadProbeError(f"{model} holds no {CONFIG}")
        return _checked(path.resolve())
    if not path.is_file() and (model.startswith((".", "/")) or model.endswith(".json")):
        raise BadProbeError(f"--model {model}: no such file or folder")
    folder = Path(tempfile.mkdtemp())  # inside the folder that the parent removes
    shutil.copyfile(path if path.is_file() else _from_hub(model), folder / CONFIG)
    return _checked(folder)


def _from_hub(name: str) -> str:
    hub = importlib.import_module("huggingface_hub")
    try:
        return str(hub.hf_hub_download(name, CONFIG))
    except Exception as error:  # noqa: BLE001  the client raises errors of several libraries
        raise CannotTestError(f"the {CONFIG} of {name} cannot be fetched: {str(error)[:300]}") from None


def _checked(folder: Path) -> Path:
    try:
        json.loads((folder / CONFIG).read_bytes())
    except ValueError as error:
        raise BadProbeError(f"the model's {CONFIG} is not JSON: {error}") from None
    return folder
