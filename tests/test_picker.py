"""Getting a run on a pipeline like vLLM's: the picker, holes in the history, and a busy nightly."""

from dataclasses import replace

import pytest
import yaml

from driver import GPU, job_of, step
from logs import BROKEN, GREEN, RED, fails, pytest_log
from memsheriff.edges.git.pipeline_files import declared_steps
from memsheriff.ingest.builds import poll
from memsheriff.investigate.advance import advance
from memsheriff.sandbox.faults import Fault
from memsheriff.triage.intake import triage_waiting

IMAGE = step("image", optional=False)
TESTS = replace(GPU, depends_on=("image",))
STEPS = (IMAGE, TESTS, step("spare"))


def files(*steps):
    declared = [{"key": s.key, "label": s.label, "depends_on": list(s.depends_on)} for s in steps]
    return {".buildkite/areas/all.yaml": yaml.safe_dump({"steps": declared}), "logs/image": "built"}


@pytest.fixture
def story(story):
    story.pipeline.has_picker = True
    story.configure(mode="bisect")
    return story


def green(story, steps=STEPS):
    story.build(story.commit(files=files(*steps), gpu=GREEN, spare=GREEN), steps)


def picks(story):
    return [b["meta_data"]["more-jobs-uploaded"] for b in story.pipeline.builds if b.get("meta_data")]


def bad_picks(story):
    uploads = (job for b in story.pipeline.builds for job in b["jobs"] if "upload-more" in job["step_key"])
    return [job for job in uploads if job["state"] == "failed"]


def blamed(investigation):
    return investigation["verdict"], [culprit["sha"] for culprit in investigation["culprits"]]


@pytest.mark.parametrize("declares", [True, False], ids=["declared in the repository", "declared elsewhere"])
def test_a_range_with_block_steps_and_then_the_picker_is_bisected(story, declares):
    story.pipeline.has_picker = False
    story.build(story.commit(files=files(*STEPS) if declares else files(), gpu=GREEN, spare=GREEN), STEPS)
    story.gated(2, STEPS)
    story.pipeline.has_picker = True
    culprit, *_ = story.gated(3, STEPS, gpu=RED)

    investigation = story.only(story.build(steps=STEPS), "--act")

    assert blamed(investigation) == ("confirmed", [culprit])
    assert set(picks(story)) == {"gpu"}
    assert not bad_picks(story)


def test_it_takes_the_next_round_after_a_person_and_looks_before_it_resends(story):
    green(story)
    story.gated(1, STEPS)
    (culprit,) = story.gated(1, STEPS, gpu=RED)
    build = story.pipeline.builds[-1]
    story.pipeline.unblock(build, job_of(build, "run-more-jobs"), {"more-jobs": "spare"})
    red = story.ran(STEPS)
    story.buildkite.traffic.faults.append(Fault("/unblock$", after_acting=True))

    assert story.cli("investigate", red["web_url"], "--act").status == 3

    assert blamed(story.only(red, "--act")) == ("confirmed", [culprit])
    assert build["meta_data"] == {
        "more-jobs": "spare",
        "more-jobs-2": "gpu",
        "more-jobs-uploaded": "gpu\nspare",
    }
    assert not bad_picks(story)


def test_a_step_that_a_person_picks_at_the_same_moment_is_not_picked_again(story):
    green(story)
    story.gated(1, STEPS)
    (culprit,) = story.gated(1, STEPS, gpu=RED)
    build = story.pipeline.builds[-1]
    red = story.ran(STEPS)

    def person_picks():
        story.pipeline.unblock(build, job_of(build, "run-more-jobs"), {"more-jobs": "spare, gpu"})

    story.buildkite.traffic.faults.append(
        Fault(f"{build['number']}/jobs/.*/unblock$", 400, then=person_picks)
    )

    assert blamed(story.only(red, "--act")) == ("confirmed", [culprit])
    assert "more-jobs-2" not in build["meta_data"]
    assert not bad_picks(story)


def test_a_renamed_step_is_picked_by_the_key_that_each_commit_knows(story):
    old = (IMAGE, step("old", log="gpu", label="Job gpu"))
    green(story, old)
    story.gated(1, old)
    culprit, _ = story.gated(2, old, gpu=RED)
    story.gated(2, STEPS, files=files(*STEPS))

    investigation = story.only(story.build(steps=STEPS), "--act")

    assert blamed(investigation) == ("confirmed", [culprit])
    assert "old" in picks(story)
    assert not bad_picks(story)


def test_a_step_that_was_left_out_is_not_taken_for_a_renamed_one(story):
    steps = (IMAGE, TESTS, step("other-flags", log="spare", optional=False))  # which runs the same test
    green(story, steps)
    story.gated(1, steps)
    culprit, _ = story.gated(2, steps, gpu=RED)

    investigation = story.only(story.build(steps=(IMAGE, TESTS)), "--act")

    assert blamed(investigation) == ("confirmed", [culprit])


def test_a_pick_that_would_upload_a_release_is_never_made(story):
    steps = (IMAGE, step("publish-wheel", log="image"), replace(GPU, depends_on=("publish-wheel",)))
    green(story, steps)
    story.gated(2, steps, gpu=RED)

    investigation = story.only(story.build(steps=steps), "--act")

    assert (investigation["refusal"]["rule"], picks(story)) == ("nothing_to_run", [])


def test_a_commit_that_changes_only_docs_takes_its_parents_result(story):
    green(story)
    story.gated(1, STEPS)
    (docs,) = story.gated(1, (), files={"docs/usage.md": "More words."})
    culprit, _ = story.gated(2, STEPS, gpu=RED)
    red = story.build(steps=STEPS)

    assert blamed(story.only(red, "--act")) == ("confirmed", [culprit])
    assert f"its parent's result stands: [`{docs[:10]}`]" in story.report(red)


@pytest.mark.parametrize("hole", ["canceled", "image failed", "no steps"])
def test_a_hole_beside_the_culprit_ends_in_an_honest_range(story, hole):
    green(story)
    story.gated(1, STEPS)
    broken = {"image": "exit 1"} if hole == "image failed" else {"files": {"engine.py": "pass"}}
    (parent,) = story.gated(1, () if hole == "no steps" else STEPS, **broken)
    build = story.pipeline.builds[-1]
    if hole == "canceled":
        story.pipeline.cancel(build)
    culprit, _ = story.gated(2, STEPS, gpu=RED, image="built")

    investigation = story.only(story.build(steps=STEPS), "--act")

    assert investigation["verdict"] != "confirmed"
    assert investigation["range"] == [parent, culprit]
    assert not [write for write in story.requests_to_run if f"/{build['number']}/" in write]


def test_the_limit_is_named_when_the_baseline_lies_beyond_it(story):
    story.configure(lookback_commits=2)
    green(story)
    story.gated(3, STEPS, gpu=RED)

    investigation = story.only(story.build(steps=STEPS))

    assert investigation["triage"] == "unknown"
    assert "2 commits before it, and `lookback_commits`" in investigation["reason"]


def busy_nightly(story):
    """The job that runs out of memory is the last, by name and by place."""
    others = [step(f"a{number}") for number in range(3)]
    steps = (*others, GPU)
    story.ran(steps, gpu=GREEN, **{other.key: GREEN for other in others})
    story.gated(
        1, steps, **{o.key: pytest_log(fails(summary=f"KeyError: '{o.key}'")) for o in others[1:]}, a0=BROKEN
    )
    story.gated(2, steps, gpu=RED)
    return story.build(steps=steps)


def test_the_memory_failure_of_a_busy_nightly_gets_the_first_run_and_keeps_its_place(story, bot):
    bot.restart(mode="bisect", runs_at_once=1)
    busy_nightly(story)

    bot.sweep()
    assert set(picks(story)) == {"gpu"}
    assert len(bot.context.investigations.newest(9)) == 1

    bot.sweep()
    assert any("a0" in keys for keys in picks(story))
    assert not bad_picks(story)


@pytest.mark.parametrize("setting", [{"causes": ["kv_cache_short"]}, {"steps": ["Job g*"]}], ids=str)
def test_only_the_selected_failures_are_bisected(story, setting):
    story.configure(mode="bisect", **setting)

    first, *others = story.investigate(busy_nightly(story), "--act")

    assert (first["verdict"], set(picks(story))) == ("confirmed", {"gpu"})
    assert {other["refusal"]["rule"] for other in others} == set(setting)


def test_only_the_jobs_that_are_needed_are_fetched(story):
    size = 100_000
    steps = (*STEPS[:2], step("large", log="image", optional=False, command="x" * size))
    green(story, steps)
    story.gated(12, steps, gpu=RED)
    red = story.build(steps=steps)
    story.configure(mode="report")

    story.only(red)

    assert story.buildkite.traffic.bytes_sent < 4 * size


def test_gpu_minutes_count_each_card(story):
    steps = (replace(GPU, minutes=10),)
    second_card = "GPU 1: NVIDIA L4 (UUID: GPU-2)\n====="
    story.ran(steps, gpu=GREEN.replace("=====", second_card, 1))
    story.gated(2, steps, gpu=RED.replace("=====", second_card, 1))

    investigation = story.only(story.build(steps=steps), "--act")

    assert investigation["gpu_minutes"] == pytest.approx(20 * investigation["runs"], rel=0.05)
    assert investigation["runs"]


def test_the_steps_that_a_commit_declares(origin):
    area = """
    depends_on: [image]
    steps:
      - {label: "Kernels (2 GPUs): a/b %N", mirror: {amd: {depends_on: [image-amd]}}}
      - {group: Nested, steps: [{key: inner, label: Inner, depends_on: other}]}
      - wait
    """
    commit = origin.commit(
        "Declare steps",
        {
            ".buildkite/ci_config.yaml": "job_dirs: [.buildkite/areas]",
            ".buildkite/areas/one.yaml": area,
            ".buildkite/areas/broken.yaml": "steps: [",
            ".buildkite/release.yaml": "steps: [{key: of-another-pipeline}]",
        },
    )

    assert {key: found.depends_on for key, found in declared_steps(origin.git, commit).items()} == {
        "kernels-2-gpus--a-b-n": ("image",),
        "amd-kernels-2-gpus--a-b-n": ("image-amd",),
        "inner": ("other",),
    }


def test_a_memory_job_that_no_day_could_hold_needs_a_person_and_blocks_no_other(story, bot):
    bot.restart(mode="bisect")
    steps = (replace(step("small"), minutes=5), replace(GPU, minutes=1500))
    story.ran(steps, gpu=GREEN, small=GREEN)
    story.gated(1, steps)
    culprit, *_ = story.gated(1, steps, small=BROKEN)
    story.gated(2, steps, gpu=RED)
    story.build(steps=steps)

    bot.sweep()
    bot.sweep()

    memory, other = map(bot.context.investigations.get, (1, 2))
    assert (memory.state.blocker.hold, other.culprit) == ("setting", culprit)


def test_a_round_whose_upload_never_starts_is_given_up(story, bot):
    bot.restart(mode="bisect")
    green(story)
    story.gated(1, STEPS)
    story.gated(1, STEPS, gpu=RED)
    story.ran(STEPS)
    story.pipeline.agent_is_free.clear()
    for build in story.pipeline.builds[1:3]:
        story.pipeline.unblock(build, job_of(build, "run-more-jobs"), {"more-jobs": "spare"})
    poll(bot.context)
    triage_waiting(bot.context)

    def runs_after(**time):
        story.clock.skip(**time)
        advance(bot.context, 1)
        return [(run.action, run.state) for run in bot.context.runs.of(1)]

    try:
        assert runs_after(minutes=1) == []
        assert runs_after(days=1)[0] == ("pick", "refused")
    finally:
        story.pipeline.agent_is_free.set()
