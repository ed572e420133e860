"""Ends that a maintainer types are claims, and only runs that contradict a proof withdraw it."""

import pytest

from logs import GREEN


@pytest.fixture
def drafted(bot):
    """The draft, and the last six commits, of which the fourth is the culprit."""
    story = bot.story
    story.ran(gpu=GREEN)
    draft = bot.drafted()
    story.ran()
    return draft, story.git.text("rev-list", "--reverse", "--first-parent", "-6", "main").split()


@pytest.mark.parametrize(("good", "bad", "wrong"), [(4, 5, 4), (0, 1, 1)], ids=["good is bad", "bad is good"])
def test_a_wrong_end_is_named_and_the_draft_and_comment_stand(bot, drafted, good, bad, wrong):
    draft, shas = drafted
    told, runs = bot.told(bot.culprit), len(bot.story.requests_to_run)

    bot.say(draft.number, f"/memsheriff bisect {shas[good]}..{shas[bad]}")
    bot.sweep()

    assert (bot.rule, bot.investigation.decision.wrong_end) == ("wrong_end", shas[wrong])
    assert len(bot.story.requests_to_run) - runs <= 4
    assert (draft.state, bot.told(bot.culprit), bot.resolutions) == ("open", told, {})

    bot.say(draft.number, f"/memsheriff bisect {shas[1]}..{shas[5]}")
    bot.sweep()
    assert (bot.investigation.confirmed, bot.investigation.state.phase) == ([bot.culprit.sha], "in_review")


def test_a_draft_that_we_closed_comes_back_with_its_culprit(bot):
    draft = bot.drafted()
    bot.say(draft.number, "/memsheriff flake")
    bot.sweep()
    assert (draft.state, "Blame withdrawn" in bot.told(bot.culprit)) == ("closed", True)

    bot.say(draft.number, "/memsheriff bisect")
    bot.sweep()

    assert (bot.github.opened, draft.state, bot.investigation.state.phase) == ([draft], "open", "in_review")
    assert "Reopened" in bot.comment(draft.number, "closed")
    assert "withdrawn" not in bot.told(bot.culprit)
