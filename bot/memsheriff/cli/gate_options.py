"""The options that make a command a gate."""

from typing import TYPE_CHECKING, Annotated

import typer

from memsheriff.model.errors import BadInputError

if TYPE_CHECKING:
    from memsheriff_probes.gate import Rules

FailOver = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE|PERCENT",
        help="Exit 1 if memory got worse by more than this, such as 512MiB or 5%, or was not measured.",
    ),
]
WorseWhen = Annotated[
    list[str] | None,
    typer.Option(metavar="METRIC=WAY", help="Which way a metric gets worse: higher, lower or neither."),
]
Renamed = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW", help="A test, probe or metric that was renamed. It is still judged."),
]
Removed = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A test, probe or metric that may be gone. * stands for any text."),
]


def gate_rules(
    fail_over: str | None, worse: list[str] | None, renamed: list[str] | None, removed: list[str] | None
) -> "Rules | None":
    """None if no gate is asked for."""
    from memsheriff_probes.gate import Rules
    from memsheriff_probes.harm import Worse
    from memsheriff_probes.limit import GateError, parse_limit
    from memsheriff_probes.renames import Renames

    if fail_over is None:
        if worse or renamed or removed:
            raise BadInputError("--worse, --renamed and --removed need --fail-over")
        return None
    directions = {}
    for entry in worse or ():
        metric, _, way = entry.partition("=")
        if not metric or way.upper() not in Worse.__members__:
            raise BadInputError(f"--worse: {entry[:80]!r} is not METRIC=higher, lower or neither")
        directions[metric] = Worse[way.upper()]
    try:
        return Rules(parse_limit(fail_over), directions, Renames(tuple(renamed or ()), tuple(removed or ())))
    except GateError as error:
        raise BadInputError(str(error)) from error
