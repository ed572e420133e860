from driver import GPU, step
from logs import gib
from maintainer import reads_as
from memsheriff.ingest.builds import poll
from memsheriff.sandbox.history import plant
from memsheriff.service.early_warning import warn_early
from warning import SHORT, WIDER, Branch, green, logs_read, series, sweep


def test_a_hedged_comment_is_corrected_when_its_merge_base_is_read(bot):
    def warn():
        poll(bot.context)
        warn_early(bot.context)

    bot.restart(extra=SHORT)
    branch = Branch(bot.story)
    branch.land(6, gpu=green())
    clean, spoiled = branch.land(ran=False), branch.land(ran=False)
    guilty, innocent = bot.github.open("Widen the capture"), bot.github.open("Reword a message")
    branch.push(guilty, clean, gpu=WIDER)
    branch.push(innocent, spoiled, gpu=WIDER)
    warn()
    for pull in (guilty, innocent):
        assert "perhaps for an earlier commit" in bot.comment(pull.number, "check")
    bot.say(guilty.number, "/memsheriff accept")
    warn()

    bot.say(guilty.number, "/memsheriff pause")
    read = len(logs_read(bot.story))
    for base, log in ((clean, green()), (spoiled, WIDER)):
        plant(bot.story.pipeline, base, branch.steps, {"gpu": log})
    innocent.state = "closed"
    warn()
    assert "perhaps" in bot.comment(innocent.number, "check")
    bot.say(guilty.number, "/memsheriff resume")
    warn()

    comment = bot.comment(guilty.number, "check")
    assert "With this pull request, CI needs more memory" in comment
    assert "†" not in comment
    assert "**Accepted**" in comment
    assert "No memory reading moved" in bot.comment(innocent.number, "check")
    assert len(logs_read(bot.story)) == read + 2
    writes = len(bot.story.writes)
    warn()
    assert len(bot.story.writes) == writes


def test_a_pull_request_keeps_one_comment_while_its_readings_differ_from_its_merge_base(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story, (GPU, step("other")))
    branch.land(6, gpu=green(), other=green())
    base = branch.land()
    quiet, pull = bot.github.open("Reword a message"), bot.github.open("Widen the capture")
    branch.push(quiet, base, gpu=green(5.99))
    branch.push(pull, base, gpu=WIDER + green(1, test="tests/test_a.py::test_[@everyone]"))
    sweep(bot)
    moved = bot.comment(pull.number)
    assert not bot.comment(quiet.number)
    assert {one.value for one in series(bot, metric="kv_cache_available")} == {gib(6)}

    branch.push(pull, base, other=green())
    sweep(bot)
    assert "needs more memory" in bot.comment(pull.number), "the step that moved did not run again"
    branch.push(pull, base, gpu=green())
    sweep(bot)
    corrected, read = bot.comment(pull.number), len(logs_read(bot.story))
    sweep(bot)
    assert len(logs_read(bot.story)) == read

    unbuilt = bot.github.open("Not built yet")
    replies = [bot.say(one.number, "/memsheriff check") for one in (quiet, unbuilt)]
    sweep(bot)
    answers = [bot.comment(one.number, "check") for one in (quiet, unbuilt)]
    reads_as(
        "before_merge", moved, corrected, replies[0], *answers, bot.say(quiet.number, "/memsheriff accept")
    )

    branch.push(pull, base, gpu=WIDER)
    sweep(bot)
    bot.say(pull.number, "/memsheriff accept")
    sweep(bot)
    assert "**Accepted** by `maintainer`" in bot.comment(pull.number, "check")
    branch.land(2, ran=False)
    bot.story.world.origin.commit(f"{pull.title} (#{pull.number})", {"logs/gpu": WIDER})
    branch.land(gpu=WIDER)
    sweep(bot)
    assert (bot.rule, bot.story.buildkite.traffic.writes) == ("accepted", [])


def test_a_pull_request_against_another_branch_is_not_compared_with_this_one(bot):
    bot.restart(extra=SHORT)
    branch = Branch(bot.story)
    branch.land(6, gpu=green())
    pull = bot.github.open("Backport a fix")
    pull.base = "release"
    branch.push(pull, branch.land(), gpu=WIDER)

    sweep(bot)

    assert bot.comment(pull.number) is None
