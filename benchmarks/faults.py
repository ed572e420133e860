"""Whole investigations under faults. Run it under .ci/with-postgres, or with --sqlite.

It exits 1, and keeps the processes' logs, if an event is lost, a pull request or comment is there twice,
a budget is overrun, a culprit is wrong, a task meets a bug, or the work never ends.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).absolute().parents[1] / "tests"))

from chaos import Outcome, run_round
from fleet import Launcher


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the first round")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--each", type=int, default=25, help="investigations at once")
    parser.add_argument("--patience", type=float, default=900, help="seconds for a round")
    parser.add_argument(
        "--kills", type=int, choices=range(1, 9), help="kinds of write to kill after; all by default"
    )
    parser.add_argument("--sqlite", action="store_true")
    options = parser.parse_args()
    if not (options.sqlite or os.environ.get("TEST_POSTGRES_RESTART")):
        parser.error("run it under .ci/with-postgres, or give --sqlite")
    total, began = Outcome(), time.monotonic()
    os.environ["no_proxy"] = "127.0.0.1"
    with closing(Launcher()) as launcher:
        for seed in range(options.seed, options.seed + options.rounds):
            with chdir(folder := tempfile.mkdtemp(prefix="memsheriff-faults-")):
                os.environ["TMPDIR"] = folder  # a killed process leaves its scratch folders behind
                one = run_round(
                    launcher,
                    seed,
                    options.each,
                    on_postgresql=not options.sqlite,
                    patience=options.patience,
                    kills=options.kills,
                )
            total.counts.update(one.counts)
            total.faults.update(one.faults)
            total.violations += [f"seed {seed}, logs in {folder}: {problem}" for problem in one.violations]
            if not one.violations:
                shutil.rmtree(folder)
            print(
                json.dumps({"seed": seed, "seconds": round(time.monotonic() - began), **vars(total)}),
                flush=True,
            )
    return int(bool(total.violations))


if __name__ == "__main__":
    sys.exit(main())
