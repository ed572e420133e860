"""A fix is held to its word, and nothing is called closed, fixed or guilty that is not."""

import re

import pytest

from driver import GPU, step
from logs import BROKEN, GREEN, RED
from memsheriff.sandbox.faults import Fault
from scripted import played

NEARLY_SURE = re.compile(r"9\d\.\d%")


def name_a_fix(bot, site, investigation=1):
    fix = bot.github.open("Cap it")
    site.act(f"/investigations/{investigation}", "dismiss", ground="fixed", fix=fix.number).raise_for_status()
    bot.sweep()
    return fix


def states(site):
    return {one["id"]: " ".join(one["states"]) for one in site.api("/investigations")["investigations"]}


def hit_rate(site):
    return site.api("/overview")["record"]["hit_rate"]


def test_a_named_fix_is_awaited_by_every_job_of_its_culprit_until_it_is_abandoned(bot, site):
    steps = (GPU, step("other"))
    bot.story.commit(other=GREEN)
    bot.story.regression(GREEN, RED, steps, other=BROKEN)
    bot.sweep()
    (draft,) = bot.github.opened
    fix = name_a_fix(bot, site)

    assert states(site) == {1: "fixing closed", 2: "fixing closed"}
    for number in (draft.number, fix.number):
        assert site.api("/investigations", q=f"#{number}")["total"] == 2
    for page in map(site.text, ("/", "/investigations/1")):
        assert f"Waits for #{fix.number}" in page
        assert not any(claim in page for claim in ("Review the draft", "Nothing is red", "is closed"))

    bot.github.close(fix)
    bot.sweep()

    assert states(site) == {1: "waiting red closed", 2: "red closed"}
    assert f"Review the draft revert #{draft.number}" in site.text("/")
    assert site.api("/investigations", q=f"Draft #{draft.number}")["total"] == 2
    assert "has been closed unmerged" in site.text("/investigations/1")


@pytest.mark.parametrize("fix_ran", [True, False])
def test_a_named_fix_that_does_not_cure_the_job_makes_it_red_again(bot, site, fix_ran):
    draft = bot.drafted()
    fix = name_a_fix(bot, site)
    landed = bot.github.accept(fix)
    bot.sweep()
    assert (states(site), draft.state) == ({1: "fixing closed"}, "closed")
    reruns = site.api("/investigations/1")["runs"]

    bot.story.build(landed, run=fix_ran)
    bot.story.ran()
    bot.sweep()

    assert (states(site), hit_rate(site)) == ({1: "waiting red closed"}, None)
    assert site.api("/investigations/1")["runs"] == reruns + (not fix_ran)
    assert f"It has failed again since #{fix.number}" in site.text("/")
    assert (draft.state, "Fixed" in bot.told(bot.culprit)) == ("open", False)
    assert (
        site.act("/investigations/1", "dismiss", ground="fixed", fix=fix.number).json()["rule"] == "not_a_fix"
    )

    bot.story.ran(gpu=GREEN)
    bot.sweep()
    assert (states(site), hit_rate(site)) == ({1: "closed"}, 1)


@pytest.mark.parametrize("whose", ["named", "ours"])
def test_a_new_culprit_with_the_same_error_gets_its_own_investigation(bot, site, whose):
    draft = bot.drafted()
    landed = (
        bot.github.accept(name_a_fix(bot, site), {"logs/gpu": GREEN})
        if whose == "named"
        else bot.github.accept(draft)
    )
    bot.story.build(landed, run=False)
    bot.story.gated(2)
    culprit, _ = bot.story.gated(2, gpu=RED)
    bot.story.build()

    for _ in range(3):  # which see the merge, run the job on it, and search the new failure
        bot.sweep()

    new, old = site.api("/investigations")["investigations"]
    assert (new["verdict"], new["culprits"][0]["sha"], new["is_red"]) == ("confirmed", culprit, True)
    assert (old["resolution"], old["states"]) == ("fixed" if whose == "named" else "merged", ["closed"])
    assert hit_rate(site) == 1


def test_our_own_merged_draft_is_no_hit_if_the_job_still_fails(bot, site):
    draft = bot.drafted()
    bot.story.build(bot.github.accept(draft, {"logs/gpu": RED}))

    for _ in range(2):
        bot.sweep()

    assert (states(site), hit_rate(site), bot.rule) == ({1: "waiting red closed"}, None, "fix_failed")
    assert len(bot.github.opened) == 1


def test_a_fix_is_not_awaited_for_ever(bot, site):
    bot.drafted()
    name_a_fix(bot, site)
    bot.story.clock.skip(days=31)
    bot.story.ran()

    bot.sweep()

    assert (states(site), bot.rule) == ({1: "waiting red closed"}, "expired")


@pytest.mark.parametrize("status", [403, 422])
def test_a_draft_that_github_will_not_close_is_not_called_closed(bot, site, status):
    draft = bot.drafted()
    bot.github.traffic.faults.append(refusal := Fault("PATCH .*/pulls", status, times=100))
    site.act("/investigations/1", "dismiss")
    bot.sweep()

    assert states(site) == {1: "waiting set_aside closed"}
    for text in (site.text("/"), site.text("/investigations/1"), bot.comment(draft.number, "closed")):
        assert "GitHub refused to close it" in text
        assert "is closed" not in text

    refusal.times = 0
    bot.sweep()
    assert (draft.state, states(site)) == ("closed", {1: "set_aside closed"})
    assert "refused" not in bot.comment(draft.number, "closed") + site.text("/investigations/1")


def test_status_knows_that_a_draft_was_reopened(bot):
    draft = bot.drafted()
    bot.github.close(draft)
    bot.sweep()
    draft.state = "open"
    assert "closed" not in bot.say(draft.number, "/memsheriff status")

    bot.say(draft.number, "/memsheriff flake")
    draft.state = "open"
    assert "is still open.** A person has reopened it" in bot.say(draft.number, "/memsheriff status")


@pytest.mark.parametrize("by", ["a person", "a retry"])
def test_a_flake_keeps_no_culprit(bot, site, by):
    _, red = bot.story.regression(GREEN, RED)
    bot.sweep()
    assert NEARLY_SURE.search(site.text("/investigations/1"))

    if by == "a person":
        site.act("/investigations/1", "dismiss", ground="flake")
    else:
        bot.story.pipeline.execute = lambda *_: played(GREEN)
        bot.story.retry(red)
    bot.sweep()

    detail = site.api("/investigations/1")
    assert (detail["resolution"], detail["verdict"], detail["culprits"]) == ("flake", "no_culprit", [])
    assert not any(commit["chance"] for commit in detail["strip"]["commits"])
    assert not NEARLY_SURE.search(site.text("/investigations/1"))


def test_a_retry_gives_an_old_investigation_and_its_blame_a_new_life(bot):
    draft = bot.drafted()
    bot.github.close(draft)
    bot.story.clock.skip(days=31)
    bot.sweep()
    assert bot.rule == "expired"

    assert "expired" not in bot.say(draft.number, "/memsheriff retry")
    bot.sweep()
    assert bot.investigation.state.phase == "handed_over"

    draft.state = "open"
    bot.sweep()
    assert bot.investigation.state.phase == "in_review"
