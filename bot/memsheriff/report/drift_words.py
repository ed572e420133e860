"""The top of a report on a reading that moved while its job passed."""

from memsheriff.model.investigation import Triage
from memsheriff.model.reasons import Reason, Why
from memsheriff.model.series import Shift
from memsheriff.report.case import Case
from memsheriff.text.document import Code, Text, phrase, with_code
from memsheriff.text.figures import METRICS, count, level, short_test
from memsheriff.text.inert import quoted
from memsheriff_bisect import Verdict
from memsheriff_bisect.drift import Shape


def change(before: float, after: float, is_size: bool) -> str:
    share = f" ({(after - before) / abs(before):+.1%})".replace("-", "−") if before else ""
    return ("+" if after > before else "") + level(after - before, is_size) + share


def movement_reason(shift: Shift) -> Reason:
    finding, series = shift.finding, shift.series
    codes = (
        (Why.ROSE_GRADUALLY, Why.FELL_GRADUALLY) if finding.shape is Shape.GRADUAL else (Why.ROSE, Why.FELL)
    )
    metric = METRICS.get(series.metric) or quoted(series.metric)
    before, after = level(finding.before, series.is_size), level(finding.after, series.is_size)
    return codes[finding.delta < 0](metric=metric, before=before, after=after)


def drift_headline(case: Case, names: Text, job: Text) -> Text:
    decision, is_better = case.investigation.decision, case.investigation.triage is Triage.IMPROVEMENT
    verb, how = ("save", "less") if is_better else ("cost", "more")
    if decision.verdict is Verdict.CONFIRMED:
        verb += "s" if len(decision.culprits) == 1 else ""
        return phrase(
            "**{}:** {} {} memory in {}.", "Improvement" if is_better else "Confirmed", names, verb, job
        )
    if decision.culprits:
        return phrase("**Suspect, not proved:** {} may {} memory in {}.", names, verb, job)
    if decision.verdict is Verdict.NO_CULPRIT:
        return phrase("**No culprit:** a reading of {} moved, but no commit is the cause.", job)
    commits, title = count(len(decision.range), "commit"), "Improvement" if is_better else "Drift"
    if case.primary_shift and case.primary_shift.finding.shape is Shape.GRADUAL:
        return phrase(
            "**Gradual drift:** {} came to need {} memory, little by little over {}.", job, how, commits
        )
    return phrase("**{}:** {} began to need {} memory within {}.", title, job, how, commits)


def drift_explanation(case: Case) -> Text:
    investigation, shift = case.investigation, case.primary_shift
    is_proved = investigation.decision.verdict is Verdict.CONFIRMED
    reason = "" if is_proved else (" ", with_code(investigation.decision.reason))
    if not shift:
        return (with_code(str(investigation.reason)), reason)
    test = (" in ", Code(short_test(shift.series.test))) if shift.series.test else ""
    is_quiet = investigation.triage is Triage.DRIFT and case.reds[0].source.job.passed
    movement = with_code(str(movement_reason(shift)).removesuffix("."))
    return (movement, test, ", and the job still passes." if is_quiet else ".", reason)
