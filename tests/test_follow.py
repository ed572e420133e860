"""What happens to a draft, and to the comment on the culprit, after they are written."""

import pytest

from driver import GPU, step
from logs import GREEN, RED
from maintainer import reads_as
from memsheriff.model.errors import OutsideError
from memsheriff.sandbox.faults import Fault


def test_the_branch_follows_the_base_but_not_at_every_commit(bot):
    draft, git = bot.drafted(), bot.story.git
    message = git.text("log", "-1", "--format=%B", draft.head)
    moved = bot.story.commit()

    bot.sweep()
    bot.story.commit()
    bot.sweep()

    assert git.parents(draft.head) == [moved]
    assert git.text("log", "-1", "--format=%B", draft.head) == message
    assert git.text("show", f"{draft.head}:logs/gpu") == GREEN.rstrip()
    assert len(bot.github.comments) == 1


@pytest.mark.parametrize("deed", ["pushes", "amends", "marks it ready"])
def test_a_draft_that_a_person_has_taken_over_is_not_pushed_to(bot, deed):
    draft, git = bot.drafted(), bot.story.git
    if deed == "marks it ready":
        draft.draft = False
    else:
        parent, message = (
            draft.sha + "^" * (deed == "amends"),
            git.text("log", "-1", "--format=%B", draft.sha),
        )
        git.run(
            "branch",
            "-f",
            draft.head,
            git.text("commit-tree", f"{draft.sha}^{{tree}}", "-p", parent, "-m", message),
        )
    theirs = git.resolve(draft.head)
    bot.story.commit()

    bot.sweep()

    assert git.resolve(draft.head) == theirs
    assert "`taken_over`" in bot.told(bot.culprit)


def test_a_draft_that_no_longer_applies_says_why_in_one_comment(bot):
    bot.restart(refresh_minutes=0)
    draft, notes = bot.drafted(files={"limit.py": "LIMIT = 2\n"}), []
    head = draft.sha

    for limit in (3, 2):
        bot.story.commit(files={"limit.py": f"LIMIT = {limit}\n"})
        bot.sweep()
        notes.append(bot.comment(draft.number))

    assert (bot.story.git.resolve(draft.head), draft.state) == (head, "open")
    reads_as("stale_draft", *notes)


def test_54352_the_draft_is_closed_once_anothers_fix_has_landed_and_the_job_is_green(bot):
    draft = bot.drafted()
    bot.story.gated(gpu=GREEN + "capped\n")
    bot.sweep()
    assert draft.state == "open"
    bot.story.build()

    bot.sweep()

    assert (draft.state, bot.resolutions) == ("closed", {"fixed": 1})
    reads_as("fixed_otherwise", bot.comment(draft.number, "closed"), bot.told(bot.culprit))
    requests = len(bot.github.traffic.seen)
    bot.story.fetch_over_http()
    bot.sweep()
    assert len(bot.github.traffic.seen) == requests


def test_it_stays_open_while_any_job_that_the_commit_broke_is_red(bot):
    story, steps = bot.story, (GPU, step("other"))
    story.commit(other=GREEN)
    story.short_regression(GREEN, RED, steps, other=RED)
    bot.sweep()
    (draft,) = bot.github.opened

    story.ran(steps, gpu=GREEN)
    bot.sweep()
    assert draft.state == "open"
    story.ran(steps, other=GREEN)
    bot.sweep()
    assert draft.state == "closed"


def test_a_merge_counts_as_a_hit(bot):
    draft = bot.drafted()
    assert not bot.resolutions
    bot.story.build(bot.github.accept(draft))

    bot.sweep()

    assert bot.resolutions == {"merged": 1}
    assert "**Merged:**" in bot.told(bot.culprit)
    assert bot.comment(draft.number) is None


def test_what_a_maintainer_closed_stays_closed_and_its_outcome_is_still_learnt(bot):
    draft = bot.drafted()
    bot.github.close(draft)
    bot.story.ran()
    bot.sweep()
    assert (bot.investigation.state.phase, bot.resolutions) == ("handed_over", {})

    assert "`closed_before`" in bot.say(draft.number, "/memsheriff revert")
    bot.story.ran(gpu=GREEN)
    bot.sweep()

    assert [(pull.state, bot.story.git.resolve(pull.head)) for pull in bot.github.opened] == [
        ("closed", draft.sha)
    ]
    assert bot.resolutions == {"fixed": 1}


def test_a_draft_that_a_person_reopens_is_not_closed_again_and_a_deleted_comment_stays_deleted(bot):
    draft = bot.drafted()
    bot.github.comments.clear()
    bot.say(draft.number, "/memsheriff flake")
    draft.state = "open"

    bot.say(draft.number, "/memsheriff flake")

    assert (draft.state, bot.told(bot.culprit)) == ("open", None)


def test_a_draft_whose_answer_was_lost_is_found_and_closed_though_the_branch_recovers(bot):
    bot.break_the_job()
    bot.github.traffic.faults.append(Fault("POST .*/pulls", after_acting=True))
    with pytest.raises(OutsideError):
        bot.sweep()
    bot.story.ran(gpu=GREEN)

    bot.sweep()

    assert (bot.rule, [pull.state for pull in bot.github.opened]) == ("recovered", ["closed"])


def test_each_write_happens_once_though_its_answer_is_lost(bot):
    draft = bot.drafted()

    def sweep_through(*writes):
        for write in writes:
            bot.github.traffic.faults.append(Fault(write, after_acting=True))
            with pytest.raises(OutsideError):
                bot.sweep()
        bot.sweep()

    before, moved = len(bot.github.traffic.writes), bot.story.commit()
    sweep_through("POST .*receive-pack")
    assert (bot.story.git.parents(draft.head), "taken_over" in bot.told(bot.culprit)) == ([moved], False)
    bot.story.ran(gpu=GREEN)
    sweep_through("POST .*/comments", "PATCH .*/pulls", "PATCH .*/comments")

    assert (draft.state, len(bot.github.traffic.writes) - before) == ("closed", 4)


def test_a_lowered_mode_stops_the_writes_and_not_the_record(bot):
    draft = bot.drafted()
    writes = bot.story.writes
    bot.restart(mode="report")
    bot.story.ran(gpu=GREEN)

    bot.sweep()

    assert (bot.story.writes, bot.resolutions) == (writes, {"fixed": 1})
    bot.restart()
    bot.sweep()
    assert draft.state == "closed"
