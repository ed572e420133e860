"""Options, input and output that several commands share."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from memsheriff.model.errors import BadInputError
from memsheriff.text.document import Document
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.logs import Message, UnreadableLogError, read_file

if TYPE_CHECKING:
    from memsheriff.config import Config, Settings

log = logging.getLogger(__name__)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Full = Annotated[bool, typer.Option("--full", help="Unfold the long parts.")]
Repo = Annotated[Path, typer.Option(help="The git repository. It is only read.")]
AsMarkdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, to paste into GitHub.")]
Timeout = Annotated[float, typer.Option(min=0.1, help="Seconds after which a run is ended.")]
KeepEnv = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Pass this variable on, though it looks like a secret."),
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")]


def print_json(value: object) -> None:
    print(json.dumps(value))


def show(document: Document, *, full: bool = True, markdown: bool = False) -> None:
    from memsheriff.text.markdown import to_markdown
    from memsheriff.text.terminal import print_document

    if markdown:
        print(to_markdown(document))
    else:
        print_document(document, unfold=full)


def show_progress() -> None:
    """Progress goes to standard error, which leaves standard output to the result."""
    logging.basicConfig(level=logging.WARNING, format="%(message)s", stream=sys.stderr)
    logging.getLogger("memsheriff").setLevel(logging.INFO)


def say_what_is_withheld(keep_env: list[str] | None) -> None:
    from memsheriff.edges.process import withheld

    if hidden := [name for name in withheld(keep_env or ()) if not name.startswith("MEMSHERIFF_")]:
        log.info("Withheld from the command, unless named with --keep-env: %s", ", ".join(hidden))


def configuration(*, required: bool = True) -> tuple["Settings", "Config"]:
    from memsheriff.config import load_config, load_settings

    settings = load_settings()
    return settings, load_config(settings, required=required)


def own_patterns() -> tuple[Message, ...]:
    # Loading a configuration takes longer than reading most logs, so first see if there is one.
    if not (os.environ.get("MEMSHERIFF_CONFIG") or Path("memsheriff.toml").exists()):
        return ()
    return configuration(required=False)[1].messages


def read_log_file(name: str, patterns: tuple[Message, ...]) -> LogFacts:
    with open_log(name) as file:
        return read_file(file, patterns)


@contextmanager
def open_log(name: str) -> Iterator[BinaryIO]:
    """`-` is standard input. Whatever stops the reading becomes an error that names the log."""
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            yield file
    except IsADirectoryError as error:
        raise BadInputError(f"{name} is a folder, not a log") from error
    except OSError as error:
        if name.startswith(("http://", "https://")):
            raise BadInputError(
                f"{name} is an address; download the log, or give a build's address to `investigate`"
            ) from error
        raise BadInputError(f"{name}: {error.strerror}") from error
    except UnreadableLogError as error:
        raise BadInputError(f"{'standard input' if name == '-' else name} {error}") from error
