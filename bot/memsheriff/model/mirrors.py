"""Finds the jobs that run a failing job's tests on other hardware."""

import re
from collections.abc import Iterable

from memsheriff.model.ci import Job

_MOST_MIRRORS = 3
_HARDWARE = re.compile(
    r"amd|rocm|nvidia|cuda|intel|xpu|tpu|mirror|[abhlt]\d{1,3}s?|mi\d{3}x?|gb\d{3}|v\d[ep]"
)


def mirrors_of(job: Job, jobs_of_build: Iterable[Job]) -> list[Job]:
    """Passing jobs whose key or name differs only in words for hardware. Their logs show if they are."""
    passed = (other for other in jobs_of_build if other.passed and other.step != job.step)
    alike = (o for o in passed if _words(o.step) == _words(job.step) or _words(o.name) == _words(job.name))
    return list(alike)[:_MOST_MIRRORS]


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", name.lower()) if not _HARDWARE.fullmatch(word)]
