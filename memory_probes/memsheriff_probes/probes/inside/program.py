"""Runs a Python program in this process, as its own interpreter would."""

import atexit
import runpy
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType

from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.programs import with_knobs
from memsheriff_probes.probes.request import Probe, Program
from memsheriff_probes.probes.result import Knobs


class ExitStatusError(Exception):
    pass


class RunningProgram:
    def __init__(self, probe: Probe, program: Program) -> None:
        self._program = program
        self.project = Project(str(probe.project_root))
        self.defaults: Knobs = {}

    def load(self) -> None:
        """A program has nothing that is done once for all its runs."""

    def call(self, knobs: Knobs) -> None:
        try:
            _run(*with_knobs(self._program, knobs))
        except SystemExit as ending:
            if ending.code:
                how = f"status {ending.code:d}" if isinstance(ending.code, int) else ending.code
                error = ExitStatusError(f"the program exited with {how}")
                raise error.with_traceback(ending.__traceback__) from ending.__context__
        except Exception:
            traceback.print_exc()  # as Python would
            raise
        # The process ends without Python's own shutdown.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()


def _run(first: str, *rest: str) -> None:
    if first == "-m":
        sys.argv[:] = rest
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv[:] = ["-c", *rest[1:]]
        sys.path.insert(0, "")
        main = sys.modules["__main__"] = ModuleType("__main__")
        exec(compile(rest[0], "<string>", "exec", dont_inherit=True), vars(main))
    else:
        sys.argv[:] = [first, *rest]
        sys.path.insert(0, str(Path(first).resolve().parent))
        runpy.run_path(str(Path(first).resolve()), run_name="__main__")
