"""The comment on a pull request whose readings were compared before its merge."""

from collections.abc import Iterator, Mapping

from memsheriff.model.ci import Build
from memsheriff.model.premerge import PullCheck, PullShift
from memsheriff.model.series import StoredSeries
from memsheriff.report.drift import MOST_ROWS, series_table
from memsheriff.report.drift_words import change
from memsheriff.report.notes import SIGNATURE
from memsheriff.text.document import Block, Code, Document, Link, Paragraph, Text, phrase, say, with_code
from memsheriff.text.figures import amount, count, sourced


def no_comparison(why: str, check: PullCheck, series: Mapping[int, StoredSeries]) -> Document:
    shifts = _worst_first(check, series)
    earlier = (Paragraph("An earlier build showed this:"), *_moved(check, shifts, series)) if shifts else ()
    return (say("**Nothing to compare:** {}", with_code(why)), *earlier, SIGNATURE)


def _worst_first(check: PullCheck, series: Mapping[int, StoredSeries]) -> list[PullShift]:
    known = (shift for shift in check.shifts if shift.series in series)
    return sorted(
        known, key=lambda s: (not s.is_worse, series[s.series].precedence, -abs(s.delta / (s.before or 1)))
    )


def check_comment(
    check: PullCheck, build: Build, base: str, series: Mapping[int, StoredSeries], unread: int
) -> Document:
    shifts = _worst_first(check, series)
    if not check.compared:
        why = "has no reading for which the branch has enough history, on the same hardware and settings."
        return no_comparison(f"Build {build.number} {why}", check, series)
    title = "No memory reading moved beyond its noise."
    if shifts:
        more = "more" if shifts[0].is_worse else "less"
        title = f"With this pull request, CI needs {more} memory."
        if not any(shift.is_exact for shift in shifts):
            title = f"CI needs {more} memory than in the branch's last run, perhaps for an earlier commit."
    own = phrase("{} on {}", Link(f"build {build.number}", build.url), Code(build.commit[:10]))
    scope = phrase("{} of {}, with the merge base {}", count(check.compared, "reading"), own, Code(base[:10]))
    left = f" To spare the rate limit, {count(unread, 'job')} went unread." if unread else ""
    table = _moved(check, shifts, series) if shifts else ()
    return (say("**{}** Compared: {}.{}", title, scope, left), *table, SIGNATURE)


def _moved(check: PullCheck, shifts: list[PullShift], series: Mapping[int, StoredSeries]) -> Iterator[Block]:
    def cells(shift: PullShift) -> tuple[Text, ...]:
        is_size = series[shift.series].is_size
        before = sourced(amount(shift.before, is_size), shift.base_line, shift.base_url)
        after = sourced(amount(shift.after, is_size), shift.line, shift.url)
        return (
            (before, "" if shift.is_exact else " †"),
            (after, "" if shift.build == check.build else f", in build {shift.build}"),
            change(shift.before, shift.after, is_size),
        )

    yield from series_table("Merge base", "This pull request", [(series[s.series], cells(s)) for s in shifts])
    if not all(shift.is_exact for shift in shifts[:MOST_ROWS]):
        yield Paragraph(
            "† The job did not run on the merge base. This is its last run before, "
            "so a commit in between may be the cause."
        )
    if check.accepted == check.shifts:
        yield say("**Accepted** by {}.", Code(check.accepted_by or ""))
    elif shifts[0].is_worse:
        yield say("If that is the price of the change, a maintainer can say `/memsheriff accept`.")
