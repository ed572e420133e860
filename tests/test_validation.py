"""Proposals are tried on their own branch before anyone is asked to read them."""

import json
from contextlib import closing

from driver import GPU, step
from logs import BROKEN, GREEN, RED
from memsheriff.model.reasons import Why
from memsheriff.sandbox.faults import Fault
from memsheriff.store.database import Database
from memsheriff.store.lifecycle import timeline_of

# The job reads the setting, so a patch to it has its effect.
JOB = """
import runpy
size = runpy.run_path('config.py')['MAX_CUDAGRAPH_CAPTURE_SIZE']
log = open('logs/red' if size > 512 else 'logs/gpu').read()
print(log)
raise SystemExit('FAILED' in log)
"""
STEPS = (type(GPU)("gpu", "Job gpu", ("run.py",)), step("other"))


def raised_constant(story, **more):
    story.commit(
        files={"run.py": JOB, "config.py": "MAX_CUDAGRAPH_CAPTURE_SIZE = 512\n"}, red=RED, other=GREEN
    )
    files = {"config.py": "MAX_CUDAGRAPH_CAPTURE_SIZE = 2048\n", "feature.py": "ENABLED = True\n", **more}
    return story.short_regression(GREEN, GREEN, STEPS, files=files)[1]


def validations(story):
    return [build for build in story.pipeline.builds if build["branch"].startswith("memsheriff/")]


def test_only_the_failing_job_runs_on_the_fixs_branch_and_fills_the_after_column(story):
    story.configure(mode="propose", one_step="vllm")

    story.only(raised_constant(story), "--act")

    (draft,), (build,) = story.github.opened, validations(story)
    assert (build["branch"], build["commit"]) == (draft.head, story.github.head_of(draft))
    assert json.loads(build["env"]["VLLM_CI_ONLY_STEP_KEYS"]) == ["gpu"]
    assert story.git.changed_files(story.github.head_of(draft)) == ["config.py"]
    assert f"| After, build {build['number']} |" in draft.body
    assert draft.body.startswith("**Confirmed:**")


def test_a_refreshed_draft_no_longer_says_that_it_is_validated(bot):
    bot.restart(one_step="vllm")
    bot.story.only(raised_constant(bot.story), "--act")
    (draft,) = bot.github.opened
    tested = bot.github.head_of(draft)
    draft.body += "\n\nA maintainer's note."
    assert "**Validated** in " in draft.body

    bot.story.commit()
    bot.sweep()

    assert bot.github.head_of(draft) != tested
    assert "**Validated**" not in draft.body
    assert f"**Not validated**. The branch has moved onto a later commit since `{tested[:10]}`" in draft.body
    assert draft.body.endswith("A maintainer's note.")


def test_a_fix_that_fails_gives_way_to_the_revert(story):
    story.configure(mode="propose", one_step="vllm")

    story.only(raised_constant(story, **{"logs/gpu": BROKEN}), "--act")

    (draft,) = story.github.opened
    assert draft.title.startswith("Revert")
    assert "`validation_failed`: `Job gpu` fails in another way with it" in draft.body
    assert [build["state"] for build in validations(story)] == ["failed", "passed"]
    with closing(Database("sqlite:///.memsheriff/memsheriff.db")) as database:
        codes = [entry.reason.code for entry in timeline_of(database, 1) if entry.key]
    assert codes[-2:] == [Why.VALIDATION_RED, Why.VALIDATION_GREEN]


def test_when_even_the_revert_fails_no_draft_is_opened_and_the_author_is_told(story):
    story.configure(mode="propose", one_step="vllm")
    red = raised_constant(story)
    story.gated(steps=STEPS, gpu=RED)

    investigation = story.only(red, "--act")

    assert (investigation["refusal"]["rule"], story.github.opened) == ("validation_failed", [])
    (comment,) = story.github.comments
    assert "still fails with it" in comment.body


def test_a_proposal_that_could_not_be_run_says_so_at_the_top(story):
    story.configure(mode="propose")

    story.only(raised_constant(story), "--act")

    assert story.github.opened[0].body.startswith("**Not validated**. `one_step` is not configured")
    assert validations(story) == []


def test_a_validation_that_is_refused_is_not_taken_for_a_pass(story):
    story.configure(mode="propose", one_step="vllm")
    story.buildkite.traffic.faults.append(Fault("POST .*/builds$", 422))

    story.only(raised_constant(story), "--act")

    assert story.github.opened[0].body.startswith("**Not validated**. `Job gpu` gave no result")


def test_a_second_job_that_the_culprit_broke_is_tried_on_the_same_draft(story):
    story.configure(mode="propose", one_step="vllm")
    red = raised_constant(story, **{"logs/other": BROKEN})

    first, second = story.investigate(red, "--act")

    (draft,) = story.github.opened
    (note,) = [comment.body for comment in story.github.comments if comment.issue == draft.number]
    assert first["pull_request"] == second["pull_request"]
    assert len(validations(story)) == 2
    # The cap mends only one of the jobs, and the revert both. Either search may end first.
    assert note.startswith("**Validated**" if draft.title.startswith("Revert") else "**Failed validation**")


def test_the_failing_build_gets_one_annotation_with_the_verdict(story):
    story.configure(mode="bisect")
    red = raised_constant(story)

    for _ in range(2):
        story.only(red, "--act")

    (((number, _), annotation),) = story.pipeline.annotations.items()
    assert (number, annotation["style"]) == (red["number"], "error")
    assert "**Confirmed:**" in annotation["body"]
    assert len(story.writes) == len(story.requests_to_run) + 1
