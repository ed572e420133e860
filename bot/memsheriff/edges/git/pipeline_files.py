"""The steps that a commit's `.buildkite` folder declares, keyed as vLLM's generator keys them."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from memsheriff.edges.git.repository import Repository
from memsheriff.model.ci import DeclaredStep

_DEEPEST = 100
_FOLDER = ".buildkite"
_GENERATOR_SETTINGS = f"{_FOLDER}/ci_config.yaml"  # its `job_dirs` leave out the files of other pipelines


def declared_steps(repository: Repository, commit: str) -> Mapping[str, DeclaredStep]:
    """By key. Empty for a pipeline that is not defined in the repository."""
    return _of_commit(repository.path, commit)


@lru_cache(maxsize=4096)
def _of_commit(path: Path, commit: str) -> Mapping[str, DeclaredStep]:
    files = Repository(path).files(commit, _FOLDER).items()
    return _of_files(path, tuple((name, one.blob) for name, one in files if name.endswith((".yml", ".yaml"))))


@lru_cache(maxsize=64)
def _of_files(path: Path, files: tuple[tuple[str, str], ...]) -> Mapping[str, DeclaredStep]:
    """`files` are names and blobs. Few commits change any, so most share one result."""
    settings = next((_document(path, blob) for name, blob in files if name == _GENERATOR_SETTINGS), {})
    folders = tuple(f"{folder.rstrip('/')}/" for folder in _strings(settings.get("job_dirs"))) or (_FOLDER,)
    documents = (_document(path, blob) for name, blob in files if name.startswith(folders))
    return {step.key: step for document in documents for step in _steps(document)}


@lru_cache(maxsize=1024)
def _document(path: Path, blob: str) -> dict[str, Any]:
    """A file that cannot be read declares nothing, so none of its steps is ever asked for."""
    _, text = Repository(path).run("cat-file", "blob", blob)
    try:
        document = None if _is_too_deep(text) else yaml.load(text, yaml.CSafeLoader)
    except (yaml.YAMLError, ValueError):
        return {}
    return document if isinstance(document, dict) else {"steps": document}


def _is_too_deep(text: bytes) -> bool:
    """The loader recurses in C, where running out of stack ends the process. The parser does not."""
    steps = (
        isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        for event in yaml.parse(text, yaml.CSafeLoader)
    )
    return any(depth > _DEEPEST for depth in accumulate(steps))


def _steps(document: dict[str, Any]) -> Iterator[DeclaredStep]:
    for group in (document, *_tables(document.get("steps"))):
        for step in _tables(group.get("steps")):
            label = str(step.get("label") or "")
            key = str(step.get("key") or re.sub(r"[ ,+:./]", "-", re.sub(r"[()%]", "", label.lower())))
            if not key:
                continue
            yield DeclaredStep(key, label, _strings(step.get("depends_on", group.get("depends_on"))))
            mirrors = step.get("mirror")
            for vendor, mirror in mirrors.items() if isinstance(mirrors, dict) else ():
                if isinstance(mirror, dict):
                    yield DeclaredStep(f"{vendor}-{key}", label, _strings(mirror.get("depends_on")))


def _tables(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _strings(value: object) -> tuple[str, ...]:
    return tuple(item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))
