"""Finds the file that a log or an import means."""

import re
from collections.abc import Iterable

from memsheriff.edges.git.workbench import Workbench


def ending_alike(paths: Iterable[str], logged: str) -> list[str]:
    """A log names a file from the job's folder, which can be inside the repository or above it."""
    logged = re.sub(r"^(?:\.{1,2}/)+", "", logged)
    paths = list(paths)
    inside = [path for path in paths if f"/{path}".endswith(f"/{logged}")]
    return inside or sorted((path for path in paths if logged.endswith(f"/{path}")), key=len)[-1:]


def files_with(bench: Workbench, patterns: Iterable[str], *suffixes: str) -> list[str]:
    """The text files in which every one of some extended regular expressions is found."""
    asked = [f"-e{pattern}" for pattern in patterns]
    _, listed = bench.scratch.run("grep", "-lIzE", "--all-match", *asked, bench.commit, tolerate=[1, 128])
    paths = (row.partition(":")[2] for row in listed.decode(errors="surrogateescape").split("\0"))
    return [path for path in paths if path.endswith(suffixes)]


def nearest(paths: Iterable[str], to: str) -> list[str]:
    """Those that share the most folders with a file."""

    def shared(path: str) -> int:
        pairs = zip(path.split("/"), to.split("/")[:-1], strict=False)
        return next((depth for depth, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))

    depths = {path: shared(path) for path in paths}
    return [path for path, depth in depths.items() if depth == max(depths.values())]
