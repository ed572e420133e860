"""The top of a report: the verdict, how the failure comes about, and who is hurt."""

from memsheriff.model.commits import Commit
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.report.case import Case
from memsheriff.report.drift_words import drift_explanation, drift_headline
from memsheriff.text.document import Code, Document, Link, Paragraph, Text, joined, phrase, with_code
from memsheriff.text.figures import CAUSES, count, figure, metric_name, name_of_test, setting
from memsheriff_bisect import Verdict
from memsheriff_bisect.suspects.files import is_shipped
from memsheriff_probes.comparison import Pair, pair_of
from memsheriff_probes.facts import SETTING_METRICS
from memsheriff_probes.series import clearest

TRIAGES = {
    Triage.REGRESSION: "Regression",
    Triage.FLAKE: "Flake",
    Triage.INFRASTRUCTURE: "Infrastructure",
    Triage.LEFTOVER_MEMORY: "Memory left by an earlier test",
    Triage.ALREADY_FAILING: "Already failing",
    Triage.ALREADY_FIXED: "Already fixed",
    Triage.NEW_TEST: "New test with no baseline",
    Triage.UNKNOWN: "Unknown",
    Triage.DRIFT: "Drift",
    Triage.IMPROVEMENT: "Improvement",
}


def commit_link(investigation: Investigation, sha: str) -> Text:
    return Link(Code(sha[:10]), investigation.web_url and f"{investigation.web_url}/commit/{sha}")


def commit_line(investigation: Investigation, commit: Commit) -> Text:
    """As code, the number in a subject does not put a notice on a bystander's pull request."""
    return (commit_link(investigation, commit.sha), " ", Code(commit.subject))


def commit_name(investigation: Investigation, commit: Commit) -> Text:
    number = commit.pull_request
    subject = Code(commit.subject.removesuffix(f" (#{number})"))
    link = Link(f"#{number}", investigation.web_url and f"{investigation.web_url}/pull/{number}")
    return joined([commit_link(investigation, commit.sha), *([link] if number else []), subject], " ")


def culprit_names(investigation: Investigation) -> Text:
    commits = (investigation.commit(culprit.sha) for culprit in investigation.decision.culprits)
    return joined((commit_name(investigation, commit) for commit in commits), " and ")


def verdict_blocks(case: Case) -> Document:
    return Paragraph(headline(case)), Paragraph(explanation(case))


def headline(case: Case) -> Text:
    investigation, primary = case.investigation, case.reds[0].source
    decision, names = investigation.decision, culprit_names(investigation)
    steps = {*(red.source.job.step for red in case.reds), *(shift.series.step for shift in case.shifts)}
    job = (primary.link, f" (and {count(len(steps) - 1, 'more job')} alike)" if len(steps) > 1 else "")
    if investigation.triage.is_shift:
        return drift_headline(case, names, job)
    if investigation.confirmed:
        return phrase(
            "**Confirmed:** {}{} broke {}.", names, " together" if len(decision.culprits) > 1 else "", job
        )
    if decision.culprits:
        return phrase("**Suspect, not proved:** {} may have broken {}.", names, job)
    if investigation.triage is not Triage.REGRESSION:
        return phrase("**{}:** {} failed, and nobody is blamed.", TRIAGES[investigation.triage], job)
    if decision.verdict is Verdict.NO_CULPRIT:
        return phrase("**No culprit:** {} fails, but no commit is to blame.", job)
    return phrase(
        "**Not proved yet:** {} began to fail within {}.", job, count(len(decision.range), "commit")
    )


def explanation(case: Case) -> Text:
    """The second line."""
    investigation = case.investigation
    if investigation.triage.is_shift:
        return drift_explanation(case)
    if investigation.decision.verdict is not Verdict.CONFIRMED:
        return with_code(investigation.decision.reason)
    failure, pair = case.reds[0].subjects[0].failure, _culprits_pair(case)
    effect = phrase("{} {}.", name_of_test(failure.test, "the job"), CAUSES[failure.cause])
    change = _what_it_changes(case, pair) if pair else None
    if len(investigation.decision.culprits) > 1:
        return ("Each took a part of the headroom, and with all of them ", effect)
    return ((change, ", and ") if change else "With it, ", effect, " ", _who_is_hurt(case, pair))


def _culprits_pair(case: Case) -> Pair | None:
    """The failing engine start on the culprit and on its parent, so no other commit has a part in it."""
    if not (case.last_good and case.first_bad):
        return None
    failure = case.reds[0].subjects[0].seen_in(case.first_bad.job, case.first_bad.log).failure
    return pair_of(failure, case.last_good.facts, case.first_bad.facts)


def _what_it_changes(case: Case, pair: Pair) -> Text | None:
    assert case.last_good and case.first_bad, "a pair has two logs"
    green, red = case.last_good.job.url, case.first_bad.job.url
    change = clearest(c for c in pair.changes if c.metric in SETTING_METRICS)
    if not change and pair.settings and pair.before.start and pair.after.start:
        first = pair.settings[0]
        before = setting(first.before, pair.before.start.line, green)
        after = setting(first.after, pair.after.start.line, red)
        return phrase("It changes {} from {} to {}", Code(first.name), before, after)
    if change := change or clearest(c for c in pair.changes if c.metric != "kv_cache_tokens"):
        verb, name = "raises" if change.delta > 0 else "lowers", metric_name(change.metric)
        return phrase(
            "It {} {} from {} to {}", verb, name, figure(change.before, green), figure(change.after, red)
        )
    return None


def _who_is_hurt(case: Case, pair: Pair | None) -> Text:
    shipped = [path for path in case.investigation.culprit_files if is_shipped(path)]
    if not case.investigation.culprit_files:
        return ""
    if not shipped:
        return phrase("**Only CI is hurt:** it changes nothing but tests, CI files or docs.")
    touches_tests = any("test" in path for path in case.investigation.culprit_files if path not in shipped)
    settings = pair.settings if pair else []
    # Without the test's arguments in the log, only the files show that the test did not ask for the change.
    knows_arguments = bool(pair and pair.after.start and pair.after.start.requested)
    if any(one.is_default for one in settings) and (knows_arguments or not touches_tests):
        return phrase("**Users are hurt too:** this is a default, not something that the test asked for.")
    ran_out = case.reds[0].subjects[0].failure.cause.ran_out_of_memory
    if pair and not settings and clearest(pair.changes) and ran_out:
        return phrase("**Users are hurt too:** the same settings now use memory differently.")
    return phrase(
        "**Users may be hurt:** it changes shipped code, but the logs do not show how far that reaches."
    )
