from memsheriff.drift.tend import tend
from memsheriff.ingest.builds import poll
from memsheriff.sandbox.history import plant
from warning import SHORT, WIDER, Branch, green, logs_read


def test_a_hedged_comment_is_corrected_when_its_merge_base_is_read(bot):
    def sweep():
        poll(bot.watch)
        tend(bot.watch)

    bot.restart(extra=SHORT)
    branch = Branch(bot.story)
    branch.land(6, gpu=green())
    clean, spoiled = branch.land(ran=False), branch.land(ran=False)
    guilty, innocent = bot.github.open("Widen the capture"), bot.github.open("Reword a message")
    branch.push(guilty, clean, gpu=WIDER)
    branch.push(innocent, spoiled, gpu=WIDER)
    sweep()
    for pull in (guilty, innocent):
        assert "perhaps for an earlier commit" in bot.comment(pull.number, "check")
    bot.say(guilty.number, "/memsheriff accept")
    sweep()

    bot.say(guilty.number, "/memsheriff pause")
    read = len(logs_read(bot.story))
    for base, log in ((clean, green()), (spoiled, WIDER)):
        plant(bot.story.pipeline, base, branch.steps, {"gpu": log})
    innocent.state = "closed"
    sweep()
    assert "perhaps" in bot.comment(innocent.number, "check")
    bot.say(guilty.number, "/memsheriff resume")
    sweep()

    comment = bot.comment(guilty.number, "check")
    assert "With this pull request, CI needs more memory" in comment
    assert "†" not in comment
    assert "**Accepted**" in comment
    assert "No memory reading moved" in bot.comment(innocent.number, "check")
    assert len(logs_read(bot.story)) == read + 2
    writes = len(bot.story.writes)
    sweep()
    assert len(bot.story.writes) == writes
