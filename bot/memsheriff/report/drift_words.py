"""The top of a report on a reading that moved while its job passed."""

from memsheriff.model.investigation import Triage
from memsheriff.model.reasons import Reason, Why
from memsheriff.model.series import Shift, StoredSeries
from memsheriff.report.case import Case
from memsheriff.text.document import Code, Link, Strong, Text, with_code
from memsheriff.text.figures import METRICS, amount, count, short_test
from memsheriff.text.inert import quoted
from memsheriff_bisect import Verdict
from memsheriff_bisect.drift import Shape


def level(value: float, series: StoredSeries) -> str:
    """A level is a mean, which has more digits than any log."""
    if not series.is_size:
        return amount(round(value), False)
    return amount(round(value / 2**30, 2) * 2**30 if abs(value) >= 2**30 / 10 else round(value), True)


def change(before: float, after: float, series: StoredSeries) -> str:
    share = f" ({(after - before) / abs(before):+.1%})".replace("-", "−") if before else ""
    return ("+" if after > before else "") + level(after - before, series) + share


def movement_reason(shift: Shift) -> Reason:
    finding, series = shift.finding, shift.series
    codes = (
        (Why.ROSE_GRADUALLY, Why.FELL_GRADUALLY) if finding.shape is Shape.GRADUAL else (Why.ROSE, Why.FELL)
    )
    metric = METRICS.get(series.metric) or quoted(series.metric)
    before, after = level(finding.before, series), level(finding.after, series)
    return codes[finding.delta < 0](metric=metric, before=before, after=after)


def drift_headline(case: Case, names: Text) -> Text:
    """`names` are those of the culprits."""
    investigation, primary = case.investigation, case.reds[0].source.job
    decision, is_better = investigation.decision, investigation.triage is Triage.IMPROVEMENT
    others = len({shift.series.step for shift in case.shifts} - {primary.step})
    job = (
        Link(Code(primary.name), primary.url),
        f" (and {count(others, 'more job')} alike)" if others else "",
    )
    verb = "saves" if is_better else "costs"
    if decision.verdict is Verdict.CONFIRMED:
        title = "Improvement:" if is_better else "Confirmed:"
        return (
            Strong(title),
            " ",
            names,
            f" {verb[:-1] if len(decision.culprits) > 1 else verb} memory in ",
            job,
            ".",
        )
    if decision.culprits:
        return (Strong("Suspect, not proved:"), " ", names, f" may {verb[:-1]} memory in ", job, ".")
    if decision.verdict is Verdict.NO_CULPRIT:
        return (Strong("No culprit:"), " a reading of ", job, " moved, but no commit is the cause.")
    commits, how = count(len(decision.range), "commit"), "less" if is_better else "more"
    if case.primary_shift and case.primary_shift.finding.shape is Shape.GRADUAL:
        return (Strong("Creep:"), " ", job, f" came to need {how} memory, little by little over {commits}.")
    return (
        Strong("Improvement:" if is_better else "Drift:"),
        " ",
        job,
        f" began to need {how} memory within {commits}.",
    )


def drift_explanation(case: Case) -> Text:
    investigation, shift = case.investigation, case.primary_shift
    is_proved = investigation.decision.verdict is Verdict.CONFIRMED
    reason = "" if is_proved else (" ", with_code(investigation.decision.reason))
    if not shift:
        return (with_code(str(investigation.reason)), reason)
    test = (" in ", Code(short_test(shift.series.test))) if shift.series.test else ""
    is_quiet = investigation.triage is Triage.DRIFT and case.reds[0].source.job.passed
    return (
        with_code(str(movement_reason(shift)).removesuffix(".")),
        test,
        ", and the job still passes." if is_quiet else ".",
        reason,
    )
