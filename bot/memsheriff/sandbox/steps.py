"""A step of the stand-in's pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    key: str | None
    label: str
    arguments: tuple[str, ...]  # for the agent
    environment: Mapping[str, str] = field(default_factory=dict)
    queue: str = "gpu"
    optional: bool = True  # behind a block step or the picker, unless the build asks for it
    gate: str = "block-{key}"
    soft_fail: bool = False
    permit_on_passed: bool = False
    parallelism: int | None = None
    minutes: float = 0  # that a finished job claims to have taken, on top of its true time
    depends_on: tuple[str, ...] = ()  # keys of steps that are listed before it
    command: str = ""  # only shown by the API, where it makes up most of a real build's size
