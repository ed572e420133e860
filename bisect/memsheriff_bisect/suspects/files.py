"""What a path says about its file."""

import re
from enum import Enum, auto
from functools import lru_cache


class Kind(Enum):
    CODE = auto()
    TEST = auto()  # and whatever else only runs when asked for: examples, benchmarks and tools
    DEPENDENCY = auto()
    CI = auto()
    PROSE = auto()


_KINDS = (
    (Kind.PROSE, r"^docs?/|\.(?:md|rst|png|jpe?g|svg|gif|pdf)$|(?:^|/)(?:LICENSE|CODEOWNERS|\.gitignore)$"),
    (Kind.CI, r"^\.|^(?:(?:ci|buildkite)/[^.]*|pipeline|buildkite)\.(?:ya?ml|sh|json)$|^Jenkinsfile"),
    (
        Kind.TEST,
        r"(?:^|/)(?:(?:tests?|testing|e2e|examples)/|test_[^/]*$|conftest\.py$)|_test\.py$"
        r"|^(?:example|benchmarks?|tools|scripts)/",  # deeper down, such a folder is part of a package
    ),
    (
        Kind.DEPENDENCY,
        r"(?:^|/)(?:(?:requirements|constraints)[^.]*\.(?:txt|in)$|Dockerfile)|^(?:docker|cmake)/|\.lock$"
        r"|(?:^|/)(?:pyproject\.toml|setup\.py|setup\.cfg|CMakeLists\.txt|environment\.ya?ml)$",
    ),
    (Kind.CI, r"^(?:ci|buildkite)/"),  # all else in there
)
_PATTERNS = [(kind, re.compile(pattern)) for kind, pattern in _KINDS]
_TOOLS = re.compile(r"^(?:tools|scripts)/")
_DATA = re.compile(r"(?:^|/)(?!Dockerfile$|Makefile$)[^./]*$|\.(?:log|out|csv|tsv|jsonl|snap|txt|lock)$")


@lru_cache(maxsize=1 << 13)
def kind_of(path: str) -> Kind:
    return next((kind for kind, pattern in _PATTERNS if pattern.search(path)), Kind.CODE)


def is_shipped(path: str) -> bool:
    """Whether a change to it can reach users. A tool seldom breaks a test, but users may run it."""
    return kind_of(_TOOLS.sub("", path)) in (Kind.CODE, Kind.DEPENDENCY)


def is_shipped_source(path: str) -> bool:
    """Where a default can be written. A number in recorded output, a data file or a lock file is none."""
    return is_shipped(path) and not _DATA.search(path)


def is_same_file(path: str, logged: str) -> bool:
    """A log gives a path from the machine's root or from the job's folder, not from the repository's."""
    logged = logged.rpartition("../")[2].removeprefix("./").lstrip("/")
    return bool(logged) and (f"/{path}".endswith(f"/{logged}") or logged.endswith(f"/{path}"))
