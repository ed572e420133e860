"""Loads a probe's function, calls it with its knobs, and says how the call ended."""

import importlib.util
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from memsheriff_probes.probes.out_of_memory import shortage
from memsheriff_probes.probes.places import Frame, Project, is_plumbing
from memsheriff_probes.probes.request import BadProbeError, Probe, repository_of
from memsheriff_probes.probes.result import Figure, Knobs, Measurement, Outcome
from memsheriff_probes.shortages import HOST

_MOST_FRAMES = 40
_SIZE_NAME = re.compile(
    r"kv_cache_(?:available|needed)|weights|non_torch|peak_activation|.*_(?:bytes|memory)"
)
_SCALARS = (bool, int, float, str, type(None))


class Gap(NamedTuple):
    reason: str
    stack: list[Frame]  # outermost first


class CannotTestError(Exception):
    """What a real card would have done is not known."""

    raised: ClassVar[list[Gap]] = []  # in this process, since the probed code may catch them

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.raised.append(Gap(reason, running_stack()))


class Function:
    def __init__(self, probe: Probe) -> None:
        file, _, self._name = probe.target.rpartition(":")
        self._file, self._root = Path(file).resolve(), probe.project_root
        self.project = Project(str(self._root), beside=str(repository_of(self._file.parent)))
        self.defaults: Knobs = {}

    def load(self) -> None:
        """Imports the file as a script in the project's root would, so its own imports find that checkout."""
        folders = (self._root, self._root / "src", self._file.parent)
        sys.path[:0] = [str(folder) for folder in folders if folder.is_dir()]
        spec = importlib.util.spec_from_file_location(self._module_name(), self._file)
        assert spec and spec.loader, "the file ends in .py"
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.argv[:] = [str(self._file)]
        spec.loader.exec_module(module)
        function = getattr(module, self._name, None)
        if not callable(function):
            own = [n for n, f in vars(module).items() if inspect.isfunction(f) and f.__module__ == spec.name]
            raise BadProbeError(
                f"{self._file.name} has no function {self._name}; it has: {', '.join(own) or 'none'}"
            )
        if any(is_lazy(function) for is_lazy in (inspect.iscoroutinefunction, inspect.isgeneratorfunction)):
            raise BadProbeError(f"{self._name} would not run when called; make it a plain function")
        self._function: Callable[..., object] = function
        parameters = inspect.signature(function).parameters.values()
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._parameters = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        self.defaults = {
            name: p.default if type(p.default) in _SCALARS and _fits(p.default) else None
            for name, p in self._parameters.items()
        }

    def call(self, knobs: Knobs) -> object:
        arguments: dict[str, Any] = dict(knobs)
        for knob, value in knobs.items():
            default = self.defaults.get(knob)
            if knob not in self._parameters and not self._takes_any:
                raise BadProbeError(
                    f"{self._name} has no knob {knob}; it has: {', '.join(self.defaults) or 'none'}"
                )
            if isinstance(default, int | float) and isinstance(value, str):
                raise BadProbeError(f"{knob} takes a value like {default}, not {value!r}")
            if isinstance(default, str) and isinstance(value, int | float):
                arguments[knob] = str(value)
            elif type(default) is int and isinstance(value, float) and value.is_integer():
                arguments[knob] = int(value)
        for name, parameter in self._parameters.items():
            if parameter.default is parameter.empty and name not in knobs:
                raise BadProbeError(f"{self._name} needs a value for {name}; give it with --set {name}=VALUE")
        return self._function(**arguments)

    def _module_name(self) -> str:
        """A file inside a package may use relative imports."""
        packages: list[str] = []
        for folder in self._file.parents:
            if not (folder / "__init__.py").exists():
                if packages:
                    sys.path.append(str(folder))
                break
            packages.append(folder.name)
        name = ".".join([*reversed(packages), self._file.stem])
        return f"_probe_{name}" if name in sys.modules else name


def _fits(value: object) -> bool:
    return not isinstance(value, int | float) or abs(value) < 2**63


def reported(returned: object) -> tuple[Figure, ...]:
    """A probe may return a dictionary of its own metrics."""
    return tuple(
        Figure(name, value, bool(_SIZE_NAME.fullmatch(name)))
        for name, value in (returned.items() if isinstance(returned, Mapping) else ())
        if isinstance(name, str) and type(value) in (int, float) and _fits(value) and name != "peak_bytes"
    )


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it, since a wrapper often hides the real one."""
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def running_stack() -> list[Frame]:
    """Outermost first."""
    frames = traceback.walk_stack(sys._getframe(1))
    return [Frame(f.f_code.co_filename, line, f.f_code.co_name) for f, line in frames][::-1]


def stack_of(error: BaseException) -> list[Frame]:
    """Outermost first."""
    return [
        Frame(f.f_code.co_filename, line, f.f_code.co_name)
        for f, line in traceback.walk_tb(error.__traceback__)
    ]


def failed(
    error: BaseException, project: Project, is_untestable: Callable[[BaseException], bool]
) -> Measurement:
    """Raises the error again if it is the user's mistake."""
    if isinstance(error, BadProbeError):
        raise error

    def measurement(outcome: Outcome, cause: BaseException) -> Measurement:
        stack = stack_of(error) + (stack_of(cause)[1:] if cause is not error else [])
        frames = tuple(map(project.place, [f for f in stack if not is_plumbing(f.file)][-_MOST_FRAMES:]))
        detail = str(cause).strip()[:2000] or (frames[-1].statement if frames else "")
        reason = detail if isinstance(cause, CannotTestError) else f"{type(cause).__name__}: {detail}"
        oom = shortage(reason, frames) if outcome is Outcome.OUT_OF_MEMORY else None
        return Measurement(outcome, reason, frames, oom)

    for cause in chain(error):
        if shortage(f"{type(cause).__name__}: {cause}"):
            return measurement(Outcome.OUT_OF_MEMORY, cause)
    for cause in chain(error):
        is_surroundings = isinstance(cause, ImportError | OSError | MemoryError | SyntaxError | SystemExit)
        if (
            is_surroundings
            or isinstance(cause, CannotTestError)
            or HOST.search(str(cause))
            or is_untestable(cause)
        ):
            return measurement(Outcome.CANNOT_TEST, cause)
    return measurement(Outcome.FAILED, error)
