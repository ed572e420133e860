"""The five incidents, each from its red build to what the maintainers get to read."""

import re
from dataclasses import replace

import pytest

from maintainer import reads_as
from memsheriff.drift.backfill import backfill
from memsheriff.investigate.advance import advance
from memsheriff.sandbox.scenario import build_history, project_settings, start_nightly
from memsheriff.sandbox.threads import SCENARIOS


@pytest.fixture
def short_day(monkeypatch):
    """Eight commits, one decoy among them, where the demo has thirty. Gives the culprit's place."""
    monkeypatch.setattr("memsheriff.sandbox.scenario.COMMITS", 8)
    return 3


def settings_of(scenario, python):
    settings = project_settings(scenario)
    if python:
        settings["probe"][0]["python"] = python
    return settings


def play(story, thread, place, python=None, prepare=lambda red: None, **changes):
    scenario = replace(SCENARIOS[thread], **changes)
    story.configure(**settings_of(scenario, python))
    culprit = build_history(story.world, scenario, place)
    red = start_nightly(story.world, scenario)
    story.pipeline.wait()
    prepare(red)

    investigation = story.only(red, "--act")

    assert (investigation["verdict"], [c["sha"] for c in investigation["culprits"]]) == (
        "confirmed",
        [culprit],
    )
    assert investigation["runs"] == 2 < investigation["probe_runs"]
    (draft,) = story.github.opened
    return draft


def test_54352_a_grown_capture_size_is_capped_and_every_figure_is_on_the_line_it_names(story):
    def slow_down_one_job(red):  # so that the other is bisected
        red["jobs"][2].update(started_at="2000-01-01T00:00:00Z", finished_at="2000-01-01T00:09:00Z")

    draft = play(story, "54352", 18, prepare=slow_down_one_job)

    assert draft.title == "Cap max_cudagraph_capture_size at 512"
    figures = re.findall(r"\[`?([\d,.]+)(?: GiB)?`?\]\([^)]*#([\w-]+)\) <sub>L(\d+)</sub>", draft.body)
    assert len(figures) > 50
    for number, job, line in figures:
        text = story.pipeline.logs[job].split(b"\n")[int(line) - 1].decode()
        assert number.replace(",", "") in text.replace(",", "")
    reads_as("capture_size", re.sub(r"`python[\d.]* -S", "`python -S", draft.body))


def test_37584_a_bug_fix_that_needs_more_cache_stays_and_the_test_is_fitted(story, short_day):
    draft = play(story, "37584", short_day)

    assert "max_model_len" in draft.title
    assert "Stop-gap" not in draft.title
    assert "**Validated** in " in draft.body
    assert "| KV cache needed | 2.00 GiB | 4.00 GiB |" in draft.body
    assert story.git.changed_files(draft.head) == ["tests/test_hybrid.py"]


def test_37584_without_a_probe_a_small_shift_does_not_explain_the_shortfall(story):
    scenario = SCENARIOS["37584"]
    story.configure(**project_settings(scenario) | {"probe": [], "mode": "bisect"})
    culprit = build_history(story.world, scenario, 18)
    red = start_nightly(story.world, scenario)
    story.pipeline.wait()

    found = story.only(red, "--act")

    assert (found["verdict"], [c["sha"] for c in found["culprits"]]) == ("confirmed", [culprit])


def test_25290_halving_the_workspace_is_rejected_by_the_sweep(story, short_day, warm_python):
    draft = play(story, "25290", short_day, warm_python)

    assert draft.title.startswith('Revert "[Attention] Give every sequence')
    (rejected,) = re.findall(r"\*\*Passed over:\*\* `Partly revert.*", draft.body)
    assert all(word in rejected for word in ("validation_failed", "max_num_seqs=1024", "block_size=128"))
    assert "**Validated** in " in draft.body


def test_17438_the_line_and_the_knob_are_named_and_one_line_is_undone(story, short_day, warm_python):
    # With one more value of each knob, where an open sweep makes sixty measurements on every commit.
    draft = play(story, "17438", short_day, warm_python, sweep=("num_tokens=262144", "num_seqs=128"))

    assert "`tmp_out` now grows with num\\_tokens; it grew with num\\_seqs" in draft.body
    assert "`miniserve/paged.py:12`" in draft.body
    assert "Last touched by" in draft.body
    assert story.git.text("diff", "--numstat", f"{draft.head}^", draft.head) == "1\t1\tminiserve/paged.py"
    assert story.git.text("branch", "--list", "memsheriff/measure-*") == ""


def test_14467_removed_padding_is_named_and_credited(story, bot, short_day, warm_python):
    scenario = SCENARIOS["14467"]
    bot.restart(**settings_of(scenario, warm_python))
    better = build_history(story.world, scenario, short_day)
    start_nightly(story.world, scenario)
    story.pipeline.wait()
    backfill(bot.context, days=1)

    while advance(bot.context, 1):
        story.world.probes.wait()
        story.pipeline.wait()

    (comment,) = story.github.comments
    assert (bot.investigation.triage, bot.investigation.decision.range) == ("improvement", (better,))
    assert "saves memory" in comment.body
    assert re.search(r"`inputs` \(`miniserve/ragged.py:\d+`\) pads `max_num_tokens` to 16,384", comment.body)
    assert story.github.opened == []
