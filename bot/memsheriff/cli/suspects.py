"""`memsheriff suspects`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from memsheriff.cli.common import AsJson, Full, Repo, open_log, own_patterns, print_json, read_log_file, show
from memsheriff.model.errors import BadInputError
from memsheriff_bisect.suspects.printed import distinct_lines, new_phrases
from memsheriff_probes.comparison import compare
from memsheriff_probes.facts import Failure, LogFacts
from memsheriff_probes.logs.errors import excerpt
from memsheriff_probes.logs.framing import clean, unframe
from memsheriff_probes.logs.scan import CHUNK
from memsheriff_probes.logs.source import plain_bytes

_LAST_LINES = 30
_LAST_BYTES = 1 << 16
_CHATTER = ("DEBUG", "INFO", "WARNING")


def suspects(
    good: Annotated[str, typer.Option(help="A commit on which the job passed.")],
    bad: Annotated[str, typer.Option(help="A later commit on which it failed.")],
    log: Annotated[
        str, typer.Option(metavar="RED_LOG", help="The failing log, or an excerpt; - is standard input.")
    ],
    repo: Repo = Path(),
    job: Annotated[str | None, typer.Option(metavar="NAME", help="The failing job's name.")] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="GREEN_LOG", help="A passing log, to see what moved.")
    ] = None,
    as_json: AsJson = False,
    full: Full = False,
) -> None:
    """Rank a range's commits by how likely each is to have caused a failure. Runs nothing."""
    from dataclasses import asdict

    from memsheriff.edges.git.repository import Repository
    from memsheriff.report.suspects import suspects_report
    from memsheriff.search.by_command import commit_range
    from memsheriff.search.suspects import rank_suspects

    if log == baseline == "-":
        raise BadInputError("only one of the two logs can be standard input")
    repository = Repository.open(repo)
    shas = commit_range(repository, repository.resolve(good), repository.resolve(bad))
    patterns = own_patterns()
    with _readable_again(log) as name:
        red, lines = read_log_file(name, patterns), _end_of(name)
        green, new = None, frozenset[tuple[str, ...]]()
        if baseline is not None:
            with _readable_again(baseline) as earlier:
                green = read_log_file(earlier, patterns)
                new = new_phrases(distinct_lines(_plain(name)), distinct_lines(_plain(earlier)))
    failure = _new_failure(red, green)
    is_drift = failure is None and green is not None and bool(compare(green, red).changes)
    # All of an excerpt was chosen by somebody. The end of a whole log is a last resort.
    is_telling = len(lines) <= _LAST_LINES if failure else not is_drift
    text = "\n".join(lines[-_LAST_LINES:]) if is_telling else ""
    ranked = rank_suspects(
        repository, shas, failure=failure, job=job, red=red, green=green, text=text, new_phrases=new
    )
    if as_json:
        print_json({"suspects": [asdict(suspect) for suspect in ranked]})
    else:
        report = suspects_report(ranked, repository.commits(shas), failure, is_drift=is_drift)
        show(report, full=full)


def _new_failure(red: LogFacts, green: LogFacts | None) -> Failure | None:
    """A test that failed in the baseline too was not broken in this range."""
    old = {(failure.test, failure.signature) for failure in green.failures} if green else set()
    return min(red.failures, key=lambda failure: (failure.test, failure.signature) in old, default=None)


@contextmanager
def _readable_again(name: str) -> Iterator[str]:
    """The log's name, or a copy's, since a pipe can be read only once."""
    if name != "-" and (os.path.isfile(name) or os.path.isdir(name)):  # noqa: PTH112, PTH113 - Path raises for a name that is too long
        yield name
        return
    with tempfile.NamedTemporaryFile() as copy:
        copy.writelines(_plain(name))
        copy.flush()
        yield copy.name


def _end_of(name: str) -> list[str]:
    """The last of a log's lines that may tell of an error, made safe to show."""
    end, size = b"", 0
    for chunk in _plain(name):
        end, size = (end + chunk[-_LAST_BYTES:])[-_LAST_BYTES:], size + len(chunk)
    # A line that was cut may start with half a secret, which no pattern knows.
    whole = end.splitlines()[size > len(end) :]
    records = (unframe(clean(raw)) for raw in whole)
    return [line for body, _, level in records if level not in _CHATTER and (line := excerpt(body))]


def _plain(name: str) -> Iterator[bytes]:
    with open_log(name) as file:
        yield from plain_bytes(iter(partial(file.read, CHUNK), b""))
