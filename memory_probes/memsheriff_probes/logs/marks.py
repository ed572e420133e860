"""What a test runner's line says: where a test begins, how it ended, whose report follows."""

from typing import NamedTuple

from memsheriff_probes.facts import Result


class Begins(NamedTuple):
    test: str
    rest: str  # with `-s`, the test's own output follows on the same line


class Ends(NamedTuple):
    result: Result


class Named(NamedTuple):
    """A line of the closing summary, or of pytest-xdist's progress."""

    test: str
    result: Result
    message: str | None
    is_a_workers: bool = False  # so other tests are running at the same time


class Section(NamedTuple):
    """The heading above one failure's traceback and captured output. It omits the file."""

    title: str


class Report(NamedTuple):
    """The same heading in unittest, which names the test in full."""

    test: str


class Banner(NamedTuple):
    opens_session: bool
    sections: Result  # of the tests whose sections may follow; `-rA` prints those that passed too


class Parallel(NamedTuple):
    """pytest-xdist is about to run several tests at once."""


class Tally(NamedTuple):
    """A session's closing line."""

    passed: int
    failed: int
    is_last_line: bool = False  # unittest has no banner to show where the next session begins


class Closes(NamedTuple):
    """The closing line of a session that ran no tests, as with `--collect-only`."""


Mark = Begins | Ends | Named | Section | Report | Banner | Parallel | Tally | Closes
