"""An investigation as JSON, for `investigate --json` and the API. These keys are public."""

from datetime import datetime

from pydantic import BaseModel, field_serializer

from memsheriff.model.investigation import Triage
from memsheriff.model.lifecycle import Phase, Resolution
from memsheriff.model.reasons import Refusal
from memsheriff.model.series import FindingState
from memsheriff.report.case import Case
from memsheriff.report.verdict import headline
from memsheriff.text.document import plain
from memsheriff_bisect import Culprit, Verdict
from memsheriff_bisect.drift import Shape
from memsheriff_probes.facts import Cause


class FailureSummary(BaseModel):
    job: str
    job_id: str
    build: int
    test: str | None
    cause: Cause
    signature: str
    triage: Triage
    reason: str


class ShiftSummary(BaseModel):
    series: int
    step: str
    metric: str
    test: str | None
    model: str | None
    engine: int | None
    rank: int
    shape: Shape
    before: float
    after: float
    state: FindingState

    @field_serializer("before", "after")
    def _whole(self, level: float) -> int:
        return round(level)


class Summary(BaseModel):
    id: int
    project: str
    jobs: list[str]
    triage: Triage
    reason: str
    verdict: Verdict
    culprits: list[Culprit]
    range: list[str]
    headline: str
    failures: list[FailureSummary]
    moves: list[ShiftSummary]
    runs: int
    probe_runs: int
    gpu_minutes: float
    open: bool
    phase: Phase
    resolution: Resolution | None
    opened_at: datetime
    refusal: Refusal | None
    error: str | None
    pull_request: str | None


def summarise(case: Case, build: int | None = None) -> Summary:
    """With `build`, the class is that of this build's failure, which may be a later one."""
    investigation = case.investigation
    failures = [
        FailureSummary(
            **vars(triaged) | {"job": job.name, "reason": str(triaged.reason)}, job_id=job.id, build=job.build
        )
        for triaged, job in case.failures
        if not triaged.triage.is_shift
    ]
    own = next(
        (f for f in failures if f.build == build and investigation.triage is Triage.REGRESSION), investigation
    )
    return Summary(
        id=investigation.id,
        project=investigation.project,
        jobs=list(
            dict.fromkeys([*(job.name for _, job in case.failures), *(m.series.name for m in case.shifts)])
        ),
        triage=own.triage,
        reason=str(own.reason),
        verdict=investigation.decision.verdict,
        culprits=list(investigation.decision.culprits),
        range=list(investigation.decision.range),
        headline=plain(headline(case)),
        failures=failures,
        moves=[ShiftSummary.model_validate(vars(m.series) | vars(m.finding)) for m in case.shifts],
        runs=case.reruns,
        probe_runs=case.probes,
        gpu_minutes=round(case.gpu_minutes, 1),
        open=investigation.is_open,
        phase=investigation.state.phase,
        resolution=investigation.state.resolution,
        opened_at=investigation.opened_at,
        refusal=investigation.refusal,
        error=investigation.error,
        pull_request=investigation.proposal.url if investigation.proposal else None,
    )
