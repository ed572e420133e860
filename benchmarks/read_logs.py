"""Times `memsheriff extract --json` beside ripgrep, and measures its memory on awkward input.

Usage: python benchmarks/read_logs.py LOG ANCHORS [ROW...]
"""

import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

MB, GIB = 10**6, 2**30
ROUNDS = 5


def measure(command: list[str], output: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of the whole process. On an idle machine that is its wall time too."""
    # Python keeps its bytecode, as it does in an installed copy.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    with output.open("wb") as sink:
        process = subprocess.Popen(command, stdout=sink, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) > 1:  # ripgrep gives 1 for no match
        sys.exit(f"{command[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MB


def fill(path: Path, piece: Callable[[], bytes], size: int) -> None:
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(piece())


def main(log: Path, anchors: Path, rows: list[int]) -> None:
    real, chance = log.read_bytes(), random.Random(1)

    def varied() -> bytes:
        """No two copies share a size, a pid or a test's name, so that no cache can flatter the reader."""
        text = re.sub(rb"\.\d\d GiB", lambda _: b".%02d GiB" % chance.randrange(100), real)
        number = chance.randrange(10**6)
        return text.replace(b"pid=", b"pid=%d" % number).replace(b"_ep_scaling", b"_ep_%d" % number)

    inputs = [
        ("The log once", lambda: real, len(real)),
        ("The log, repeated", lambda: real, 500 * MB),
        ("The log, repeated", lambda: real, GIB),
        ("Every copy different", varied, 500 * MB),
        ("The log as one endless line", lambda: real.replace(b"\n", b" ").replace(b"\r", b" "), GIB),
        ("One endless progress bar", lambda: b"Loading:  50%|#####     | 1/2 [00:01<00:01]\r" * 10_000, GIB),
    ]
    print("| Input | Size, MB | ripgrep, s | memsheriff, s | Ratio | Peak memory, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        file, output = Path(folder, "input.log"), Path(folder, "output")
        ours = [str(Path(sys.executable).with_name("memsheriff")), "extract", "--json", str(file)]
        peer = ["rg", "-a", "-n", "-j1", "-F", "-f", str(anchors), str(file)]
        for name, piece, size in [inputs[row - 1] for row in rows] or inputs:
            fill(file, piece, size)
            rounds = [
                (measure(peer, output), measure(ours, output)) for _ in range(ROUNDS if size < GIB else 3)
            ]
            theirs, own = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
            peak = max(pair[1][1] for pair in rounds)
            print(
                f"| {name} | {size / MB:,.4g} | {theirs:.2f} | {own:.2f} | {own / theirs:.2f} | {peak:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [int(row) for row in sys.argv[3:]])
