"""Runs one file's tests, and prints what `pytest -v -s` would. The sandbox cannot count on pytest."""

import os
import runpy
import sys
import traceback
from pathlib import Path


def main(file: str) -> int:
    sys.path[:0] = [str(Path.cwd()), str(Path("ci/card").resolve())]
    if not os.environ["CARD"].startswith("TPU"):
        print(f"GPU 0: {os.environ['CARD']} (UUID: simulated)")
    print(f"+++ :test_tube: Command (1/1): python ci/run.py {file}")
    print(" test session starts ".center(80, "="))
    failed = {}
    for name, test in runpy.run_path(file).items():
        if name.startswith("test_"):
            print(f"{file}::{name} ", end="")
            try:
                test()
            except Exception as error:  # noqa: BLE001
                if "Engine core" not in str(error):  # the engine has logged its own
                    traceback.print_exception(error, file=sys.stdout)
                failed[name] = f"{type(error).__name__}: {error}"
            print("\x1b[31mFAILED\x1b[0m" if name in failed else "\x1b[32mPASSED\x1b[0m")
    print(" short test summary info ".center(80, "="))
    for name, message in failed.items():
        print(f"\x1b[31mFAILED\x1b[0m {file}::\x1b[1m{name}\x1b[0m - {message}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
