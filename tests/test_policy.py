"""The rules that keep a draft from being opened, and which of them a maintainer may overrule."""

from dataclasses import replace

import pytest

from driver import step
from logs import BROKEN, GREEN
from maintainer import reads_as
from memsheriff.drafts import candidates, signs
from memsheriff.investigate import failure
from memsheriff.model.commits import Commit
from memsheriff.model.fixes import Fix, Fixes
from memsheriff_bisect import Culprit


@pytest.fixture
def offer_fixes(monkeypatch):
    """Puts patches, by their strategies' names, ahead of the revert."""

    def offer(**patches):
        words = "Cap the capture size", "`512` fits."
        found = tuple(Fix(name, *words, patch=patch) for name, patch in patches.items())
        monkeypatch.setattr(candidates, "propose_fixes", lambda *_: Fixes(found))

    return offer


CAP = "--- /dev/null\n+++ b/cap.py\n@@ -0,0 +1 @@\n+CAP = 512\n"
OUTDATED = "--- a/job.py\n+++ b/job.py\n@@ -1 +1 @@\n-gone\n+new\n"


@pytest.mark.parametrize(
    ("rule", "culprit", "project"),
    [
        (
            "dependency_bump",
            {"title": "Update torch to 2.13", "files": {"requirements/cuda.txt": "torch"}},
            {},
        ),
        ("is_a_revert", {"title": '[Core] Revert "Shrink the capture"'}, {}),
        ("opted_out", {"labels": ("No-Auto-Revert",)}, {}),
        ("opted_out", {"body": "Needed for the release.\r\nNo-Auto-Revert: true"}, {}),
        ("old_commit", {}, {"max_revert_age_days": 0}),
    ],
)
def test_a_revert_that_needs_judgement_waits_for_a_maintainers_word(bot, rule, culprit, project):
    bot.restart(**project)
    pull = bot.break_the_job(**culprit)

    bot.sweep()

    assert (bot.rule, bot.investigation.is_open, bot.github.opened) == (rule, False, [])
    assert f"by the rule `{rule}`" in bot.told(pull)
    assert bot.story.git.text("branch", "--format=%(refname:short)") == "main"

    reply = bot.say(pull.number, "/memsheriff revert")

    (draft,) = bot.github.opened
    assert f"`maintainer` asked for a revert, which overrules:\n\n- `{rule}`" in draft.body
    assert f"#{draft.number}" in reply
    assert f"#{draft.number}" in bot.told(pull) and "Stopped" not in bot.told(pull)


def test_dependents_are_listed_and_stop_the_revert_until_someone_asks(bot):
    pull = bot.break_the_job(files={"limit.py": "LIMIT = 2\n"})
    stacked = [bot.story.commit(files={"limit.py": f"LIMIT = {n}\n"}) for n in (3, 2)]

    bot.sweep()

    assert (bot.rule, bot.github.opened) == ("dependents", [])
    assert all(sha in bot.told(pull).partition("Dependents")[2] for sha in stacked)
    reads_as("refused_revert", bot.told(pull))
    bot.say(pull.number, "/memsheriff revert")
    assert len(bot.github.opened) == 1


def test_nobody_overrules_a_conflict(bot):
    pull = bot.break_the_job(files={"limit.py": "LIMIT = 2\n"})
    bot.story.commit(files={"limit.py": "LIMIT = 3\n"})
    bot.sweep()

    assert "**Stopped** by the rule `conflict`" in bot.say(pull.number, "/memsheriff revert")
    assert bot.github.opened == []


def test_a_change_that_is_gone_already_gets_neither_a_draft_nor_a_comment(bot):
    bot.break_the_job()
    bot.story.commit(gpu=GREEN)

    bot.sweep()

    assert (bot.rule, bot.github.traffic.writes) == ("already_reverted", [])


@pytest.mark.parametrize(
    ("rule", "title", "body", "lands"),
    [
        ("existing_revert", 'Revert "Widen the capture"', "", False),
        ("existing_fix", "Cap the capture size", "The regression came with #{}.", False),
        ("existing_fix", "[Bugfix] Cap the capture size of #{}", "", True),
        (None, "Log the capture size", "Builds on #{}.", False),
    ],
)
def test_someone_elses_fix_or_revert_comes_first(bot, rule, title, body, lands):
    pull = bot.break_the_job()
    theirs = bot.github.open(title.format(pull.number), body.format(pull.number))
    name = bot.github.accept(theirs)[:10] if lands else f"#{theirs.number}"

    bot.sweep()

    assert (bot.rule, len(bot.github.opened)) == (rule, 0 if rule else 1)
    assert (name in bot.told(pull)) == bool(rule)


def test_a_fix_after_which_the_job_still_failed_does_not_count(bot):
    pull = bot.break_the_job()
    bot.story.build(bot.story.commit(f"Fix the OOM of #{pull.number}"))

    bot.sweep()

    assert len(bot.github.opened) == 1


def test_a_suspect_is_reverted_only_on_request_and_the_draft_says_so(bot):
    bot.restart(max_runs=0)
    pull = bot.break_the_job()
    for job in (job for build in bot.story.pipeline.builds for job in build["jobs"]):
        job["unblockable"] = False
    bot.story.build(bot.story.git.resolve(f"{pull.sha}^"))["jobs"][-1]["started_at"] = "2020-01-01T00:00:00Z"
    bot.sweep()
    assert (bot.investigation.decision.verdict, bot.github.traffic.writes) == ("suspect", [])

    bot.say(pull.number, "/memsheriff revert")

    (draft,) = bot.github.opened
    assert draft.body.split("\n\n")[1].startswith("**Suspect, not proved:**")
    assert "- `not_confirmed`" in draft.body
    assert bot.resolutions == {}


def test_with_several_culprits_each_author_hears_and_none_is_reverted(bot, monkeypatch):
    bot.restart(mode="bisect")
    pull = bot.break_the_job()
    bot.sweep()
    bot.restart()
    other, found = bot.github.pulls[pull.number - 1], bot.investigation
    both = replace(found.decision, culprits=(*found.decision.culprits, Culprit(other.sha, 0.99, -1.0)))

    monkeypatch.setattr(failure, "decide_by_failure", lambda *_: both)
    bot.sweep()

    assert (bot.rule, bot.github.opened) == ("several_culprits", [])
    assert "`several_culprits`" in bot.told(pull) and "`several_culprits`" in bot.told(other)


def test_37584_the_revert_of_a_bug_fix_warns_of_the_bug(bot):
    draft = bot.drafted(
        "[Bugfix] Pad the batch", body="Fixes #36001, fixes other/project#2. <!-- as in: closes #1 -->"
    )

    reads_as("revert_of_a_bug_fix", draft.body.partition("\n\n###")[0])
    assert "/issues/36001" in draft.body


def test_the_daily_cap_holds_the_next_draft_back_but_not_its_comment(bot):
    story, other = bot.story, (step("other"),)
    bot.restart(max_drafts_per_day=1)
    bot.drafted()
    story.ran(other, other=GREEN)
    story.gated(1, other)
    second = story.commit(other=BROKEN)
    story.build(steps=other)
    story.ran(other)

    bot.sweep()
    requests = len(bot.github.traffic.seen)
    bot.sweep()

    waiting = bot.context.investigations.get(2)
    assert (waiting.refusal.rule, waiting.is_open, len(bot.github.opened)) == ("daily_cap", True, 1)
    assert "`daily_cap`" in bot.comment(waiting.commit(second).pull_request)
    assert not any(line.endswith("/pulls") for line, _ in bot.github.traffic.seen[requests:])
    bot.restart(max_drafts_per_day=2)
    bot.sweep()
    assert len(bot.github.opened) == 2


def test_a_forward_fix_is_free_of_the_rules_for_reverts(bot, offer_fixes):
    offer_fixes(partial_revert=OUTDATED, cap_default=CAP)
    bot.restart(max_revert_age_days=0, author="CI Bot <ci@example.org>")

    draft = bot.drafted("[Bugfix] Pad the batch", labels=("no-auto-revert",))

    assert (draft.title, draft.head) == ("Cap the capture size", f"memsheriff/fix-{bot.culprit.sha[:12]}")
    assert bot.story.git.changed_files(draft.sha) == ["cap.py"]
    assert bot.story.git.text("log", "-1", "--format=%B", draft.sha).endswith(
        "Signed-off-by: CI Bot <ci@example.org>"
    )
    reads_as("forward_fix", draft.body.partition("\n\n###")[0], bot.told(bot.culprit))


def test_asking_for_a_fix_replaces_the_revert_once_there_is_one(bot, offer_fixes):
    revert = bot.drafted()
    assert "by the rule `no_fix`" in bot.say(revert.number, "/memsheriff fix")
    assert revert.state == "open"
    offer_fixes(cap_default=CAP)

    bot.say(revert.number, "/memsheriff fix")

    _, fix = bot.github.opened
    assert (revert.state, fix.state) == ("closed", "open")
    assert f"by the fix in [#{fix.number}]" in bot.comment(revert.number, "closed")
    assert "`closed_before`" in bot.say(fix.number, "/memsheriff revert")
    assert ([pull.state for pull in bot.github.opened], bot.resolutions) == (["closed", "open"], {})


@pytest.mark.parametrize(
    ("subject", "files", "is_bump", "is_revert"),
    [
        ("[CI] Bump `hub` from v1.10 to v1.22", ["requirements/test/cuda.txt", "tests/a.py"], True, False),
        ("Move to the new kernels", ["cmake/external_projects/attention.cmake"], True, False),
        ("[CI] Bump the timeout to 150 min", [".buildkite/tests.yaml"], False, False),
        ("Add a sampler", ["setup.py", "pkg/sampler.py"], False, False),
        ("[ROCm]: Revert the fallback", ["a.py"], False, True),
        ("[Revert][Bugfix] Restore the loader", ["a.py"], False, True),
        ("Fix a crash when reverting a request", ["a.py"], False, False),
        ("[] " * 80, ["a.py"], False, False),
    ],
)
def test_bumps_and_reverts_are_told_by_subject_and_files(subject, files, is_bump, is_revert):
    assert (signs.is_dependency_bump(subject, files), signs.is_revert(subject)) == (is_bump, is_revert)


def test_a_longer_number_or_a_templates_hint_is_no_fix_of_ours():
    culprit = Commit("a" * 40, "Widen (#12)")

    assert signs.fixes_it("Fix the OOM", "See #12", culprit, 12)
    assert not signs.fixes_it("Fix the OOM", "See #123 <!-- such as: fixes #12 -->", culprit, 12)


@pytest.mark.parametrize(
    ("title", "body", "is_ours"),
    [
        ('Revert "Widen"', "", True),
        ('Revert "Widen" (#12)', "", True),
        ('Revert "Widen (#12)" (#30)', f"This reverts commit {'b' * 40}.", True),  # the unsquashed commit
        ("Revert the wider capture", "Reverts org/project#12", True),
        ("Revert the wider capture", "It came with #12.", True),
        ("Revert #11 and #12", "", True),
        ("Undo two changes", f"This reverts commit {'b' * 40}.\nThis reverts commit aaaaaaaa.", True),
        ('Revert "Widen"', f"This reverts commit {'b' * 40}.", False),
        ('Revert "Widen"', "Reverts org/project#20", False),
        ('Revert "Widen (#20)"', "", False),
        ('Revert "Widen" (#20)', "Ruled out: #12.", False),  # our own draft for another culprit
        ('Revert "Widen"', "The culprit is `bbbbbbbbbb`.", False),
        ('Revert "Widen the batch"', "", False),
        ('Revert "Log it"', "Reverts #20, which clashes with #12.", False),
        ('Revert "Revert "Widen" (#12)"', "", False),
        ('Reapply "Widen (#12)"', f"This reverts commit {'b' * 40}.", False),
    ],
)
def test_a_revert_is_of_what_it_names_and_goes_by_the_subject_only_if_it_names_nothing(title, body, is_ours):
    assert signs.reverts_it(title, body, Commit("a" * 40, "Widen (#12)"), 12) == is_ours


def test_a_reverts_title_may_be_cut_inside_its_number():
    subject = "Widen the capture for every speculative decoding method"
    title = f'Revert "{subject} (#12…'

    found = [signs.reverts_it(title, "", Commit("a" * 40, f"{subject} (#{n})"), n) for n in (1234, 1334)]

    assert found == [True, False]
