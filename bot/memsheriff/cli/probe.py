"""`memsheriff probe`."""

import os
import sys
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, Full, show
from memsheriff.model.errors import BadInputError
from memsheriff_probes.probes.cards import CARDS
from memsheriff_probes.probes.request import TIMEOUT, BadProbeError, Mode


def probe(
    target: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND | FILE.py:FUNCTION",
            help="python SCRIPT or pytest. Or vllm-config, vllm-engine, or a snapshot's .pickle.",
        ),
    ] = None,
    mode: Annotated[Mode, typer.Option(help="auto uses a GPU if there is one.")] = Mode.AUTO,
    card: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=f"To simulate, or to cap a GPU to: {', '.join(CARDS)}, or NAME:24GiB."
        ),
    ] = None,
    python: Annotated[str | None, typer.Option(metavar="P", help="The project's interpreter.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="K=V", help="A knob's value.")
    ] = None,
    sweeps: Annotated[
        list[str] | None,
        typer.Option("--sweep", metavar="K", help="Vary this knob. K=1,2,4 names the values."),
    ] = None,
    neighbours: Annotated[
        bool, typer.Option("--neighbours", help="Try the knobs at their edges, alone and in pairs.")
    ] = False,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="End the run after step N of an optimizer.")
    ] = None,
    picture: Annotated[str | None, typer.Option(metavar="FILE.html", help="Draw memory over time.")] = None,
    snapshot: Annotated[
        str | None, typer.Option(metavar="FILE.pickle", help="Write a snapshot for PyTorch's viewer.")
    ] = None,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if memory runs out.")] = False,
    log: Annotated[str | None, typer.Option(help="A failing log, to take engine arguments from.")] = None,
    model: Annotated[str | None, typer.Option(help="The model of a built-in probe.")] = None,
    root: Annotated[str | None, typer.Option(help="The project's root; else the repository here.")] = None,
    baseline: Annotated[str | None, typer.Option(help="An earlier run's output, to compare with.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for a measurement, and for each sweep.")] = TIMEOUT,
    host_memory: Annotated[
        float | None, typer.Option(help="GiB that the probe may take; else half of what is available.")
    ] = None,
    bundle: Annotated[
        str | None,
        typer.Option(metavar="FILE.pyz", help="Only write this command as one file for any Python."),
    ] = None,
    set_up: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Only make a built-in probe's Python environment.")
    ] = None,
    release: Annotated[
        str | None, typer.Option(metavar="VERSION", help="For --set-up: a release, and not the checkout.")
    ] = None,
    as_json: AsJson = False,
    full: Full = False,
) -> None:
    """Measure a program's GPU memory, on a card or without one, and name the lines that take it.

    Exit status 125 means that the probe could not test.
    """
    from memsheriff.report.probes import comparison_blocks, result_blocks
    from memsheriff_probes.logs.source import UnreadableLogError, plain_bytes
    from memsheriff_probes.probes import command
    from memsheriff_probes.probes.transcript import log_lines, result_lines

    options = command.Options(
        target, mode, card, python, settings or (), sweeps or (), neighbours,
        log, model, root, baseline, timeout, host_memory, steps, picture, snapshot,
    )  # fmt: skip
    try:
        if bundle:
            command.write_bundle(bundle)
            return
        if set_up or release:
            command.set_up(target, set_up, root, release)
            return
        result, earlier = command.execute(options, plain_bytes)
    except BadProbeError as error:
        raise BadInputError(str(error)) from error
    except UnreadableLogError as error:
        raise BadInputError(f"{log or baseline} {error}") from error
    if as_json:
        command.print_json(result, earlier)
    else:
        show(result_blocks(result) + (comparison_blocks(earlier, result) if earlier else ()), full=full)
        is_logged = not sys.stdout.isatty() or "BUILDKITE" in os.environ  # whose jobs have a terminal
        print("", *log_lines(result), *(result_lines(result) if is_logged else ()), sep="\n")
    raise typer.Exit(command.exit_status(result, exit_code))
