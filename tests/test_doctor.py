import socket

import pytest

from driver import ACCESS_TOKEN, eventually
from logs import GREEN
from maintainer import install_app
from memsheriff.config import Project
from memsheriff.doctor.pipeline_settings import PipelineSettings, check_settings
from memsheriff.sandbox.faults import Fault
from memsheriff.sandbox.world import PIPELINE, REPOSITORY

VALIDATES = {"mode": "propose", "one_step": "vllm"}
SKIPS = ["skip_builds_for_existing_commits", "skip_pull_request_builds_for_existing_commits"]
ENDS = ["cancel_running_branch_builds", "skip_queued_branch_builds"]
ALL_ON = dict.fromkeys(["publish_commit_status", "build_branches", *SKIPS, *ENDS], True)


@pytest.fixture
def story(story):
    story.fetch_over_http()
    return story


def pipeline_with(**settings):
    """Each setting where Buildkite has it."""
    own = {name: settings.pop(name) for name in list(settings) if name.startswith((*ENDS, "branch_"))}
    return own | {"provider": {"id": "github", "settings": settings}}


def clashes(project, **settings):
    project = Project(pipeline=PIPELINE, repository=REPOSITORY, **project)
    checks = check_settings(project, PipelineSettings(**pipeline_with(**settings)))
    return {check.name.split()[-1]: check.detail for check in checks if check.health != "ok"}


@pytest.fixture
def scopes(story):
    return story.buildkite.scopes


def troubles(story, health="problem", part="detail"):
    return {c["name"]: c[part] for c in story.cli.json("doctor")["checks"] if c["health"] == health}


def test_a_good_set_up_passes_and_the_page_agrees(story, scopes, monkeypatch):
    story.configure(mode="propose")
    scopes.append("read_pipelines")
    story.pipeline.settings = pipeline_with(build_branches=True, branch_configuration="!memsheriff/*")
    build = story.ran(gpu=GREEN)
    service = story.serve(monkeypatch)
    assert "None has been accepted" in troubles(story, "warning")["Buildkite webhook"]
    service.deliver(story.event(build))
    eventually(lambda: not troubles(story, "warning"))

    result = story.cli.json("doctor", "--exit-code")
    page = eventually(lambda: not (setup := service.get("/api/v1/setup").json())["is_checking"] and setup)

    assert result["ok"]
    assert page["checks"] == result["checks"]
    assert {"Buildkite token", "Pipeline", "Pipeline settings", "GitHub token", "Clone", "Push"} < {
        c["name"] for c in page["checks"]
    }
    text = story.cli.text("doctor")
    assert f"build {build['number']}" in text
    assert "Every check passes" in text
    assert not any(secret in text for secret in (ACCESS_TOKEN, story.buildkite.token, story.github.token))
    assert story.writes == []


def test_the_scopes_are_held_against_the_mode(story, scopes):
    assert "write_builds" in troubles(story, "warning")["Buildkite token"]

    scopes.remove("write_builds")
    assert troubles(story) == {}

    story.configure(mode="bisect")
    assert troubles(story) == {"Buildkite token": "It lacks `write_builds`."}
    assert (story.cli("doctor").status, story.cli("doctor", "--exit-code").status) == (0, 1)


@pytest.mark.parametrize(
    ("setting", "value", "check", "cause"),
    [
        ("BUILDKITE_TOKEN", "", "Buildkite token", "None is set"),
        ("BUILDKITE_TOKEN", "expired", "Buildkite token", "does not accept"),
        ("GITHUB_TOKEN", "", "GitHub token", "needs one"),
        ("GITHUB_TOKEN", "expired", "GitHub token", "401"),
    ],
)
def test_a_missing_or_wrong_token_is_a_problem(story, monkeypatch, setting, value, check, cause):
    story.configure(mode="propose")
    monkeypatch.setenv(f"MEMSHERIFF_{setting}", value)

    assert cause in troubles(story)[check]


def test_a_misspelt_pipeline_or_repository_is_named(story):
    story.configure(pipeline="sandbox/typo", repository="sandbox/typo")

    assert troubles(story).keys() == {"Pipeline", "GitHub token", "Clone"}


def test_an_app_that_may_not_push_is_a_problem(story, monkeypatch):
    story.configure(mode="propose")
    install_app(story, monkeypatch)
    assert troubles(story) == {}

    story.github.access.permissions["contents"] = "read"

    assert "cannot be pushed to" in troubles(story)["Push"]


def test_an_unreachable_or_failing_service_is_not_blamed_on_a_token_or_a_name(story, monkeypatch):
    story.configure(mode="propose")
    story.github.traffic.faults.append(Fault("GET /user", 429))
    assert "Check again" in troubles(story, "warning", "advice")["GitHub"]

    for traffic in (story.github.traffic, story.buildkite.traffic):
        traffic.faults.append(Fault("GET", 503, times=100))
    advice = troubles(story, part="advice")
    assert advice.keys() == {"Pipeline", "GitHub", "Clone", "Push"}
    assert not any("token" in text.lower() or "name" in text for text in advice.values())

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MEMSHERIFF_GITHUB_API_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        advice = troubles(story, part="advice")
    assert advice["GitHub"] == "Check the network, and `MEMSHERIFF_GITHUB_API_URL`."


def test_a_check_that_was_only_rate_limited_has_not_passed(story):
    story.buildkite.traffic.faults.append(Fault("GET", 429, times=100))

    done = story.cli("doctor", "--exit-code")

    assert (done.status, "2 checks could not be made" in done.out, troubles(story)) == (1, True, {})


def test_a_renamed_pipeline_or_repository_is_a_problem(story):
    story.commit()
    story.github.former_name, story.buildkite.former_names = "sandbox/former", {"sandbox/former": PIPELINE}
    story.configure(pipeline="sandbox/former", repository="sandbox/former")

    found = troubles(story)

    assert found.keys() == {"Pipeline", "Repository"}
    assert f"`{PIPELINE}`" in found["Pipeline"] and f"`{REPOSITORY}`" in found["Repository"]


@pytest.mark.parametrize(
    ("project", "expected"),
    [
        ({"mode": "report", "runners": ["build"], "one_step": "vllm"}, []),
        ({"mode": "bisect", "one_step": "vllm"}, []),
        ({"mode": "bisect", "runners": ["build"], "one_step": "vllm"}, ["publish_commit_status"]),
        ({"mode": "propose"}, ["build_branches"]),
        ({"mode": "propose", "fork": "bot/fork"}, []),
        (VALIDATES, list(ALL_ON)),
        (VALIDATES | {"fork": "bot/fork"}, ["publish_commit_status", *SKIPS, *ENDS]),
    ],
)
def test_a_pipelines_setting_counts_only_where_it_meets_our_builds_or_branches(project, expected):
    assert list(clashes(project, **ALL_ON)) == expected
    assert clashes(project, **dict.fromkeys(ALL_ON, False)) == {}


@pytest.mark.parametrize(
    ("pattern", "admits_ours"),
    [
        (None, True),
        ("", True),
        ("!main", True),
        ("main mem*", True),
        ("!memsheriff/revert-*", True),
        ("!memsheriff", True),
        ("main release/*", False),
        ("!main !memsheriff/*", False),
        ("* !memsheriff/*", False),
    ],
)
@pytest.mark.parametrize("setting", ["build_branches", *ENDS])
def test_a_branch_filter_that_keeps_our_branches_out_settles_it(setting, pattern, admits_ours):
    its_filter = f"{setting}_filter" if setting in ENDS else "branch_configuration"

    assert (setting in clashes(VALIDATES, **{setting: True, its_filter: pattern})) == admits_ours


def test_pushes_start_no_build_without_their_trigger_and_a_condition_is_not_judged():
    condition = {"filter_enabled": True, "filter_condition": "build.branch == 'main'"}

    assert clashes(VALIDATES, build_branches=True, trigger_mode="none") == {}
    assert "not checked" in clashes(VALIDATES, build_branches=True, **condition)["build_branches"]


def test_settings_that_cannot_be_read_are_not_passed(story, scopes):
    assert "Pipeline settings" not in troubles(story, "warning")

    story.configure(**VALIDATES)
    assert "`read_pipelines`" in troubles(story, "warning", "advice")["Pipeline settings"]

    scopes.append("read_pipelines")
    assert "not checked" in troubles(story, "warning")["Pipeline settings"]

    story.pipeline.settings = pipeline_with(skip_queued_branch_builds=True)
    advice = troubles(story, "warning", "advice")["Pipeline setting skip_queued_branch_builds"]
    assert advice == "Add `!memsheriff/*` to `skip_queued_branch_builds_filter`."
