import pytest

from driver import ACCESS_TOKEN, eventually
from logs import GREEN
from maintainer import install_app
from memsheriff.sandbox.faults import Fault


@pytest.fixture
def scopes(story):
    return story.buildkite.scopes


def troubles(story, health="problem"):
    return {c["name"]: c["detail"] for c in story.cli.json("doctor")["checks"] if c["health"] == health}


def test_a_good_set_up_passes_and_the_page_agrees(story, monkeypatch):
    story.configure(mode="propose")
    build = story.ran(gpu=GREEN)
    service = story.serve(monkeypatch)
    assert "None has been accepted" in troubles(story, "warning")["Buildkite webhook"]
    service.deliver(story.event(build))
    eventually(lambda: not troubles(story, "warning"))

    result = story.cli.json("doctor", "--exit-code")
    page = eventually(lambda: not (setup := service.get("/api/v1/setup").json())["is_checking"] and setup)

    assert result["ok"]
    assert page["checks"] == result["checks"]
    assert {"Buildkite token", "Pipeline", "GitHub token", "Clone", "Push"} < {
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

    story.github.traffic.faults.append(Fault("info/refs", status=403, times=100))

    assert "cannot be pushed to" in troubles(story)["Push"]
