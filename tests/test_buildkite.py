"""Buildkite as it really is: renamed pipelines, scopes, and builds that never end."""

from itertools import chain

import pytest

from driver import GPU
from memsheriff.model.errors import DeniedError, OutsideError, RejectedError
from memsheriff.sandbox.world import PIPELINE


def test_a_renamed_pipeline_is_still_read_and_a_write_is_not_taken_for_refused(story, bot):
    number = story.build(story.commit(), run=False)["number"]
    story.buildkite.former_names["sandbox/former"] = PIPELINE
    gate = bot.context.buildkite.build("sandbox/former", number).jobs[0]

    with pytest.raises(OutsideError, match="has been renamed") as raised:
        bot.context.buildkite.unblock("sandbox/former", gate)

    assert not isinstance(raised.value, RejectedError)
    story.buildkite.scopes.remove("write_builds")
    with pytest.raises(DeniedError, match="check the scopes"):
        bot.context.buildkite.unblock(PIPELINE, gate)


def test_builds_that_run_for_ever_cost_a_bounded_number_of_requests(story, bot):
    sha = story.commit()
    for _ in range(200):  # as behind a block step with `blocked_state: running`
        newest = story.pipeline.add_build(sha, [GPU])
        newest.update(state="running", finished_at=None)

    listed = list(chain(*bot.context.buildkite.builds(PIPELINE, "main", unfinished=True)))

    assert (listed[0].number, len(story.buildkite.traffic.seen)) == (newest["number"], 1)
    newest["state"] = "waiting"
    assert not bot.context.buildkite.build(PIPELINE, newest["number"]).is_over
