"""The comment on a pull request whose readings were compared before its merge."""

from collections.abc import Iterator, Mapping

from memsheriff.model.ci import Build
from memsheriff.model.premerge import PullCheck, PullShift
from memsheriff.model.series import StoredSeries
from memsheriff.report.drift import MOST_ROWS, series_name
from memsheriff.report.drift_words import change
from memsheriff.report.notes import SIGNATURE
from memsheriff.report.root_cause import metric_name
from memsheriff.text.document import Block, Code, Document, Link, Paragraph, Strong, Table, Text, with_code
from memsheriff.text.figures import amount, count, sourced


def no_comparison(why: str, check: PullCheck, series: Mapping[int, StoredSeries]) -> Document:
    shifts = _worst_first(check, series)
    earlier = (Paragraph("An earlier build showed this:"), *_moved(check, shifts, series)) if shifts else ()
    return (Paragraph((Strong("Nothing to compare:"), " ", with_code(why))), *earlier, SIGNATURE)


def _worst_first(check: PullCheck, series: Mapping[int, StoredSeries]) -> list[PullShift]:
    return sorted(
        (shift for shift in check.shifts if shift.series in series),
        key=lambda shift: (
            not shift.is_worse,
            series[shift.series].precedence,
            -abs(shift.delta / (shift.before or 1)),
        ),
    )


def check_comment(
    check: PullCheck, build: Build, base: str, series: Mapping[int, StoredSeries], unread: int
) -> Document:
    shifts = _worst_first(check, series)
    own = Link(f"build {build.number}", build.url)
    if not check.compared:
        why = "has no reading for which the branch has enough history, on the same hardware and settings."
        return no_comparison(f"Build {build.number} {why}", check, series)
    title = "No memory reading moved beyond its noise."
    if shifts:
        more = "more" if shifts[0].is_worse else "less"
        title = f"With this pull request, CI needs {more} memory."
        if not any(shift.is_exact for shift in shifts):
            title = f"CI needs {more} memory than in the branch's last run, perhaps for an earlier commit."
    scope = (
        f" Compared: {count(check.compared, 'reading')} of ",
        own,
        " on ",
        Code(build.commit[:10]),
        ", with the merge base ",
        Code(base[:10]),
        ".",
    )
    left = f" To spare the rate limit, {count(unread, 'job')} went unread." if unread else ""
    return (
        Paragraph((Strong(title), scope, left)),
        *(_moved(check, shifts, series) if shifts else ()),
        SIGNATURE,
    )


def _moved(check: PullCheck, shifts: list[PullShift], series: Mapping[int, StoredSeries]) -> Iterator[Block]:
    def row(shift: PullShift) -> tuple[Text, ...]:
        one = series[shift.series]
        return (
            series_name(one),
            metric_name(one.metric),
            (
                sourced(amount(shift.before, one.is_size), shift.base_line, shift.base_url),
                "" if shift.is_exact else " †",
            ),
            (
                sourced(amount(shift.after, one.is_size), shift.line, shift.url),
                "" if shift.build == check.build else f", in build {shift.build}",
            ),
            change(shift.before, shift.after, one),
        )

    shown = shifts[:MOST_ROWS]
    yield Table(
        ("Series", "Reading", "Merge base", "This pull request", "Change"),
        tuple(map(row, shown)),
        frozenset({2, 3, 4}),
    )
    if len(shifts) > len(shown):
        yield Paragraph(f"And {len(shifts) - len(shown):,} more.")
    if not all(shift.is_exact for shift in shown):
        yield Paragraph(
            "† The job did not run on the merge base. This is its last run before, "
            "so a commit in between may be the cause."
        )
    if check.accepted == check.shifts:
        yield Paragraph((Strong("Accepted"), " by ", Code(check.accepted_by or ""), "."))
    elif shifts[0].is_worse:
        yield Paragraph(
            with_code("If that is the price of the change, a maintainer can say `/memsheriff accept`.")
        )
