"""What led up to a failure in its log. Logs are not stored, so only the error is quoted in full."""

from itertools import groupby

from pydantic import BaseModel

from memsheriff.report.case import Red
from memsheriff.report.root_cause import side_of
from memsheriff.text.figures import METRICS, amount

_MOST_LINES = 8


class LogLine(BaseModel):
    line: int | None
    text: str
    is_error: bool = False  # any other line says what was read from it


class LogExcerpt(BaseModel):
    job: str
    job_id: str
    url: str | None
    lines: list[LogLine]


def excerpt_of(red: Red) -> LogExcerpt:
    failure, job = red.subjects[0].failure, red.source.job
    side = side_of(red.source.facts, failure)
    earlier = sorted(
        (r for r in side.readings if failure.line and r.line < failure.line), key=lambda r: r.line
    )
    lines = [
        LogLine(
            line=line,
            text=", ".join(
                f"{METRICS.get(r.metric, r.metric)} {amount(r.value, r.is_size)}" for r in readings
            ),
        )
        for line, readings in groupby(earlier, key=lambda reading: reading.line)
    ]
    error = LogLine(line=failure.line, text=failure.text, is_error=True)
    return LogExcerpt(job=job.name, job_id=job.id, url=job.url, lines=[*lines[-_MOST_LINES:], error])
