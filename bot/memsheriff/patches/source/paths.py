"""What a path says about its file."""

import re
from collections.abc import Iterable

_TEST = re.compile(
    r"(?:^|/)(?:tests?|testing|e2e|\.buildkite|\.github)/|(?:^|/)(?:test_[^/]*|[^/]*_test|conftest)\.py$"
)
_PROSE = re.compile(r"(?:^|/)(?:docs?|examples?|benchmarks?)/|\.(?:md|rst|txt|png|svg|jpe?g|lock)$")
_DATA = re.compile(r"(?:^|/)(?!Dockerfile$|Makefile$)[^./]*$|\.(?:log|out|csv|tsv|jsonl|snap)$")


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def is_product(path: str) -> bool:
    return not is_test(path) and not _PROSE.search(path)


def is_code(path: str) -> bool:
    """A number in recorded output or in a data file is a result, and no default."""
    return not _DATA.search(path)


def ending_alike(paths: Iterable[str], logged: str) -> list[str]:
    """A log names a file from the job's folder, which can be inside the repository or above it."""
    logged = re.sub(r"^(?:\.{1,2}/)+", "", logged)
    paths = list(paths)
    inside = [path for path in paths if f"/{path}".endswith(f"/{logged}")]
    return inside or sorted((path for path in paths if logged.endswith(f"/{path}")), key=len)[-1:]


def nearest(paths: Iterable[str], to: str) -> list[str]:
    """Those that share the most folders with a file."""

    def shared(path: str) -> int:
        pairs = zip(path.split("/"), to.split("/")[:-1], strict=False)
        return next((depth for depth, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))

    depths = {path: shared(path) for path in paths}
    return [path for path, depth in depths.items() if depth == max(depths.values())]
