"""The Buildkite client against Buildkite's REST API, on the steps of `pipeline.yml`."""

from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path

import pytest
from check_jsonschema.cli import main as check_jsonschema
from click.testing import CliRunner

from memsheriff.edges.buildkite import client
from memsheriff.model.errors import DeniedError, RejectedError

HOUR = timedelta(hours=1)


def job(build, key):
    (found,) = (one for one in build.jobs if one.key == key and not one.retried)
    return found


def refusal(call, *arguments):
    with pytest.raises((RejectedError, DeniedError)) as raised:
        call(*arguments)
    return raised.value.status


def numbers(pages):
    return [build.number for build in chain(*pages)]


def test_the_scratch_pipeline_fits_buildkites_schema():
    arguments = ["--builtin-schema", "vendor.buildkite", str(Path(__file__).parent / "pipeline.yml")]

    assert CliRunner().invoke(check_jsonschema, arguments).exit_code == 0


def test_a_build_keeps_what_it_was_given_and_tells_how_each_job_ended(pipeline):
    build = pipeline.run(CONTRACT_WORD="heron")
    passes, fails, tolerated = (job(build, key) for key in ("passes", "fails", "tolerated"))

    assert (build.commit, build.branch, build.state) == (pipeline.commit, pipeline.branch, "failed")
    assert build.variables["CONTRACT_WORD"] == "heron"
    assert (passes.name, passes.passed, passes.exit_status) == ("Passes", True, 0)
    assert build.created_at <= passes.started_at <= passes.finished_at
    assert (fails.failed_hard, fails.exit_status, fails.lost_its_agent) == (True, 3, False)
    assert (tolerated.ran, tolerated.passed, tolerated.failed_hard) == (True, False, False)
    assert b"The word is heron" in pipeline.log(passes)
    assert b"exited with status 3" in pipeline.log(fails)
    assert all(pipeline.client.source(pipeline.name, build.number))
    assert refusal(pipeline.client.build, pipeline.name, build.number + 1_000_000) == 404


def test_exit_status_125_arrives_as_minus_one_with_its_log(pipeline):
    ended = job(pipeline.run(), "exits-125")

    assert (ended.exit_status, ended.signal_reason) == (-1, "process_run_error")
    assert b"Last words" in pipeline.log(ended)


def test_lists_are_paged_filtered_newest_first_and_without_jobs(pipeline, monkeypatch):
    monkeypatch.setattr(client, "_PAGE", 2)
    made, now = [pipeline.run().number for _ in range(3)][::-1], datetime.now(UTC)

    pages = pipeline.pages()

    assert [[build.number for build in page] for page in pages] == [made[:2], made[2:]]
    assert not any(build.jobs for build in chain(*pages))
    assert (
        numbers(pipeline.pages(commit=pipeline.commit, finished_from=now - HOUR, created_to=now + HOUR))
        == made
    )
    for none in ({"commit": "0" * 40}, {"finished_from": now + HOUR}, {"created_to": now - HOUR}):
        assert numbers(pipeline.pages(**none)) == []
    assert numbers(pipeline.pages(unfinished=True)) == []


def test_only_the_failed_jobs_or_those_of_one_step_can_be_fetched(pipeline, monkeypatch):
    monkeypatch.setattr(client, "_PAGE", 2)
    buildkite, build = pipeline.client, pipeline.run()

    failed = buildkite.build(pipeline.name, build.number, only_failed=True).jobs
    shards = buildkite.jobs_of_step(pipeline.name, build, "shards")

    assert {one.key for one in failed} == {"fails", "exits-125", "tolerated"}
    assert sorted((one.shard, one.step) for one in shards) == [(shard, "shards") for shard in range(3)]
    assert buildkite.jobs_of_step(pipeline.name, build, "no-such-step") == []


def test_a_block_step_holds_its_job_until_it_is_unblocked_which_reopens_the_build(pipeline):
    buildkite, build = pipeline.client, pipeline.run()
    block, held = job(build, "block-held"), job(build, "held")
    assert (block.unblockable, held.is_held) == (True, True)
    assert refusal(buildkite.unblock, pipeline.name, held) == 400

    buildkite.unblock(pipeline.name, block)

    after = pipeline.until(lambda: job(now := pipeline.ended(build), "held").passed and now)
    assert not job(after, "block-held").unblockable
    assert job(after, "upload-more-jobs").is_held
    assert refusal(buildkite.unblock, pipeline.name, block) in (400, 422)


def test_an_input_steps_fields_become_the_builds_meta_data(pipeline):
    build = pipeline.run()

    pipeline.client.unblock(pipeline.name, job(build, "run-more-jobs"), {"more-jobs": "one\ntwo"})

    after = pipeline.until(lambda: job(now := pipeline.ended(build), "upload-more-jobs").passed and now)
    assert (build.picked, after.picked) == (set(), {"one", "two"})


def test_a_job_is_retried_once_and_after_a_pass_only_where_its_step_permits(pipeline):
    buildkite, build = pipeline.client, pipeline.run()

    for key in ("fails", "repeatable"):
        buildkite.retry(pipeline.name, job(build, key))

    after = pipeline.ended(build)
    for key in ("fails", "repeatable"):
        attempts = {one.id: one.retried for one in buildkite.jobs_of_step(pipeline.name, build, key)}
        assert attempts == {job(build, key).id: True, job(after, key).id: False}
        assert attempts.keys() < {one.id for one in after.jobs}
    for key in ("fails", "passes"):
        assert refusal(buildkite.retry, pipeline.name, job(build, key)) == 400


def test_a_build_is_found_by_the_tag_in_its_meta_data(pipeline):
    buildkite, now, tag = pipeline.client, datetime.now(UTC), pipeline.branch
    build = pipeline.run(tag=tag)
    pipeline.run(tag="another")

    found = buildkite.tagged(pipeline.name, tag, now - HOUR)

    assert (found.number, found.tag, len(found.jobs)) == (build.number, tag, len(build.jobs))
    assert buildkite.tagged(pipeline.name, f"{tag}-not", now - HOUR) is None
    assert buildkite.tagged(pipeline.name, tag, now + HOUR) is None


def test_a_running_build_is_cancelled_once_and_then_starts_no_job(pipeline):
    buildkite, build = pipeline.client, pipeline.start(CONTRACT_SECONDS="600")
    pipeline.until(lambda: numbers(pipeline.pages(unfinished=True)) == [build.number])

    assert buildkite.cancel(pipeline.name, build.number).is_canceled

    after = pipeline.ended(build)
    assert not job(after, "passes").ran
    assert refusal(buildkite.cancel, pipeline.name, build.number) == 422
    assert refusal(buildkite.unblock, pipeline.name, job(after, "block-held")) == 422
    assert refusal(buildkite.retry, pipeline.name, job(after, "passes")) == 422


def test_an_annotation_replaces_that_of_its_context(pipeline):
    build = pipeline.run()

    for context, style, text in [("a", "info", "First"), ("b", "info", "Other"), ("a", "error", "Second")]:
        pipeline.client.annotate(pipeline.name, build.number, context, style, text)

    kept = pipeline.annotations(build)
    assert {context: one["style"] for context, one in kept.items()} == {"a": "error", "b": "info"}
    assert "Second" in kept["a"]["body_html"] and "First" not in kept["a"]["body_html"]
