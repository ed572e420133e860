"""The command line. Each command imports what it needs when it runs, so that `extract` starts fast."""

import gc
import io
import os
import signal
import sys
import threading
from functools import cache
from importlib import import_module
from typing import Any

import typer

from memsheriff.edges.privacy import close_to_other_processes
from memsheriff.model.errors import BadInputError, MemsheriffError

# In the order of the help. Each is the function of that name, in the file of that name.
_COMMANDS = (
    "check probe demo serve worker doctor investigate backfill extract compare suspects bisect revert fix"
)
_LAST_SECONDS = 2


@cache
def application() -> typer.Typer:
    app = typer.Typer(
        help="Finds the commit that made a GPU project's CI run out of memory, proves it, "
        "and drafts the fix.",
        epilog="Start with: memsheriff demo",
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_options,
    )
    for name in _COMMANDS.split():
        app.command()(_command(name))
    return app


def _command(name: str) -> Any:
    return getattr(import_module(f"memsheriff.cli.{name}"), name)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("memsheriff"))
        raise typer.Exit


def _options(
    _version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main() -> None:
    close_to_other_processes()
    # These unwind the stack, which removes scratch worktrees and ends child processes.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout = _forgiving(sys.stdout)
    gc.set_threshold(20_000)  # a long log makes many small objects that all stay alive
    status = run(sys.argv[1:] or ["--help"])
    if sys.argv[1:2] in (["serve"], ["worker"]):
        # A task that outlasts the drain is safe to kill, and Python would wait for it without end.
        last_resort = threading.Timer(_LAST_SECONDS, os._exit, [status])
        last_resort.daemon = True
        last_resort.start()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    try:
        return int(_dispatch(arguments) or 0)
    except typer.TyperException as error:
        return _fail(error.format_message(), 2)
    except MemsheriffError as error:
        return _fail(str(error), 2 if isinstance(error, BadInputError) else 3)
    except (KeyboardInterrupt, typer.Abort):
        return 130


def _dispatch(arguments: list[str]) -> Any:
    match arguments:
        # Scripts call this once for each log, and building Typer's parser takes longer than most logs do.
        case ["extract", "--json", log] | ["extract", log, "--json"] if log == "-" or not log.startswith("-"):
            return _command("extract")(log, as_json=True)
    return application()(arguments, prog_name="memsheriff", standalone_mode=False)


class _Pipe(io.FileIO):
    def write(self, data: Any, /) -> int:
        """The reader, such as head, may leave early. The exit status must still be the command's own."""
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _forgiving(output: "io.TextIOWrapper[Any]") -> "io.TextIOWrapper[Any]":
    return io.TextIOWrapper(
        io.BufferedWriter(_Pipe(output.fileno(), "w", closefd=False)),
        output.encoding,
        errors="replace",  # a terminal that is not UTF-8 lacks the reports' signs
        line_buffering=output.line_buffering or output.write_through,
    )


def _fail(message: str, status: int) -> int:
    print(f"memsheriff: {' '.join(message.split())}", file=sys.stderr)
    return status
