"""One thing that is slow, late or broken loses nothing and holds up nothing else."""



from driver import GPU, job_of, step
from logs import BROKEN, GREEN, RED
from memsheriff.advance import advance
from memsheriff.ingest.builds import poll
from memsheriff.triage.intake import triage_waiting


def test_a_failure_is_noticed_though_we_open_a_gate_in_its_build_before_we_hear_of_it(bot):
    story, steps = bot.story, (GPU, step("other"))
    story.ran(steps, gpu=GREEN, other=GREEN)
    parent = story.build(story.commit(other=BROKEN), steps, run=False)
    story.ran(gpu=RED)
    poll(bot.watch)
    triage_waiting(bot.watch)
    story.pipeline.unblock(parent, job_of(parent, "block-other"))
    story.pipeline.wait()

    while advance(bot.watch, 1):
        story.pipeline.wait()
    poll(bot.watch)
    triage_waiting(bot.watch)

    assert job_of(parent)["state"] == "passed"
    assert bot.watch.investigations.lead(2).job == job_of(parent, "other")["id"]
