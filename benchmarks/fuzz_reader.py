"""Feeds the reader mutated logs for a fixed time, and reports any crash and the slowest input.

Usage: python benchmarks/fuzz_reader.py SECONDS LOG...
"""

import faulthandler
import gzip
import json
import random
import sys
import time
from pathlib import Path

from memsheriff_probes.comparison import compare
from memsheriff_probes.logs import UnreadableLogError, read_log
from memsheriff_probes.logs.formats import CATALOGUE
from memsheriff_probes.shortfall import lost_budget, shortfall

HANG_SECONDS = 20
WORDS = [message.anchor.encode() for message in CATALOGUE]
WORDS += [
    b"a.py::t[",
    b"] PASSED",
    b"FAILED ",
    b"_ test_x _",
    b"E   ",
    b"ValueError: ",
    b"memsheriff: a=",
    b"1e99",
]
WORDS += [
    b"\x1b[",
    b"\x1b_",
    b"\r",
    b"\n",
    b"\xff",
    b"(",
    b"{",
    b"'",
    b" ",
    b"9",
    b"a=",
    b"%|",
    b"(W pid=1) ",
    b"token=",
]


def mutated(chance: random.Random, seeds: list[bytes]) -> bytes:
    seed = chance.choice(seeds)
    start = chance.randrange(max(1, len(seed) - 8000))
    data = bytearray(seed[start : start + 8000])
    for _ in range(chance.randint(1, 8)):
        at = chance.randrange(len(data) + 1)
        near = bytes(data[at : at + chance.randint(1, 12)])
        # Long repeats are what makes a careless regular expression backtrack.
        piece = chance.choice([chance.choice(WORDS), near, chance.choice(seeds)[:600]])
        data[at : at + chance.choice([0, 0, 1, 40])] = (piece * chance.choice([1, 1, 1, 30, 30_000]))[:60_000]
    wrap = chance.choice(
        [bytes] * 8 + [gzip.compress, lambda d: json.dumps({"content": d.decode("latin-1")}).encode()]
    )
    whole = wrap(data)
    return whole[: chance.choice([len(whole), chance.randrange(len(whole) + 1)])]


def main(seconds: float, seeds: list[bytes]) -> None:
    deadline, slowest, runs = time.monotonic() + seconds, (0.0, 0), 0
    earlier = read_log([])
    while time.monotonic() < deadline:
        data = mutated(random.Random(runs := runs + 1), seeds)
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        began = time.process_time()
        try:
            facts = read_log([data])
            for pair in (*compare(earlier, facts).pairs, *compare(facts, facts).pairs):
                json.dumps(repr((pair.settings, shortfall(pair.after), lost_budget(pair))), allow_nan=False)
            earlier = facts
        except UnreadableLogError:
            pass
        except Exception:
            print(f"Input {runs} crashed the reader.", file=sys.stderr)
            raise
        slowest = max(slowest, (time.process_time() - began, runs))
    print(f"{runs:,} inputs, no crash. The slowest, number {slowest[1]}, took {slowest[0]:.2f} s.")


if __name__ == "__main__":
    main(float(sys.argv[1]), [Path(name).read_bytes() for name in sys.argv[2:]])
