"""The top of a report: the verdict, how the failure comes about, and who is hurt."""

import re

from memsheriff.model.commits import Commit
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.report.case import Case
from memsheriff.report.drift_words import drift_explanation, drift_headline
from memsheriff.report.root_cause import metric_name
from memsheriff.text.document import Code, Link, Strong, Text, joined, with_code
from memsheriff.text.figures import CAUSES, count, figure, setting_value, short_test, sourced
from memsheriff_bisect import Verdict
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
_NOT_SHIPPED = re.compile(
    r"(?:^|/)(?:tests?|testing|benchmarks?|examples?|docs?|ci|\.buildkite|\.github)/|(?:^|/)(?:test_[^/]*|conftest\.py)$"
    r"|\.(?:md|rst)$"
)


def is_shipped(path: str) -> bool:
    return not _NOT_SHIPPED.search(path)


def commit_link(investigation: Investigation, sha: str) -> Text:
    return Link(Code(sha[:10]), investigation.web_url and f"{investigation.web_url}/commit/{sha}")


def commit_name(investigation: Investigation, commit: Commit) -> Text:
    number = commit.pull_request
    subject = Code(commit.subject.removesuffix(f" (#{number})"))
    link = Link(f"#{number}", investigation.web_url and f"{investigation.web_url}/pull/{number}")
    return joined([commit_link(investigation, commit.sha), *([link] if number else []), subject], " ")


def headline(case: Case) -> Text:
    investigation = case.investigation
    decision, primary = investigation.decision, case.reds[0].source
    job = Link(Code(primary.job.name), primary.job.url)
    others = len({red.source.job.step for red in case.reds}) - 1
    more = f" (and {count(others, 'more job')} alike)" if others else ""
    names = joined(
        (commit_name(investigation, investigation.commit(c.sha)) for c in decision.culprits), " and "
    )
    if investigation.triage.is_shift:
        return drift_headline(case, names)
    if decision.culprits:
        if decision.verdict is Verdict.CONFIRMED:
            return (
                Strong("Confirmed:"),
                " ",
                names,
                " together" if len(decision.culprits) > 1 else "",
                " broke ",
                job,
                more,
                ".",
            )
        return (Strong("Suspect, not proved:"), " ", names, " may have broken ", job, more, ".")
    if investigation.triage is not Triage.REGRESSION:
        return (Strong(f"{TRIAGES[investigation.triage]}:"), " ", job, more, " failed, and nobody is blamed.")
    if decision.verdict is Verdict.NO_CULPRIT:
        return (Strong("No culprit:"), " ", job, more, " fails, but no commit is to blame.")
    return (
        Strong("Not proved yet:"),
        " ",
        job,
        more,
        f" began to fail within {count(len(decision.range), 'commit')}.",
    )


def explanation(case: Case) -> Text:
    """The second line."""
    investigation = case.investigation
    if investigation.triage.is_shift:
        return drift_explanation(case)
    if investigation.decision.verdict is not Verdict.CONFIRMED:
        return with_code(investigation.decision.reason)
    failure, pair = case.reds[0].subjects[0].failure, _culprits_pair(case)
    victim: Text = Code(short_test(failure.test)) if failure.test else "the job"
    effect = (victim, f" {CAUSES[failure.cause]}.")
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
        setting = pair.settings[0]
        before = sourced(Code(setting_value(setting.before)), pair.before.start.line, green)
        after = sourced(Code(setting_value(setting.after)), pair.after.start.line, red)
        return ("It changes ", Code(setting.name), " from ", before, " to ", after)
    if change := change or clearest(c for c in pair.changes if c.metric != "kv_cache_tokens"):
        verb = "It raises " if change.delta > 0 else "It lowers "
        return (
            verb,
            metric_name(change.metric),
            " from ",
            figure(change.before, green),
            " to ",
            figure(change.after, red),
        )
    return None


def _who_is_hurt(case: Case, pair: Pair | None) -> Text:
    shipped = [path for path in case.investigation.culprit_files if is_shipped(path)]
    if not case.investigation.culprit_files:
        return ""
    if not shipped:
        return (Strong("Only CI is hurt:"), " it changes nothing but tests, CI files or docs.")
    touches_tests = any("test" in path for path in case.investigation.culprit_files if path not in shipped)
    settings = pair.settings if pair else []
    # Without the test's arguments in the log, only the files show that the test did not ask for the change.
    knows_arguments = bool(pair and pair.after.start and pair.after.start.requested)
    if any(setting.is_default for setting in settings) and (knows_arguments or not touches_tests):
        return (Strong("Users are hurt too:"), " this is a default, not something that the test asked for.")
    if (
        pair
        and not settings
        and clearest(pair.changes)
        and case.reds[0].subjects[0].failure.cause.ran_out_of_memory
    ):
        return (Strong("Users are hurt too:"), " the same settings now use memory differently.")
    return (
        Strong("Users may be hurt:"),
        " it changes shipped code, but the logs do not show how far that reaches.",
    )
