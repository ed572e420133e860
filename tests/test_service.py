import pytest

from driver import ACCESS_TOKEN, eventually
from logs import GREEN, RED, fails, pytest_log
from memsheriff.sandbox.faults import Fault


def test_the_poll_carries_an_investigation_through_without_one_webhook(story, monkeypatch):
    story.configure(mode="propose")
    service = story.serve(monkeypatch, webhooks=False)
    culprit, _ = story.regression(GREEN, RED)

    (investigation,) = service.finished()

    assert [found["sha"] for found in investigation["culprits"]] == [culprit]
    assert len(story.github.opened) == 1


def test_our_own_failing_reruns_open_no_investigation(story, monkeypatch):
    story.configure(mode="bisect")
    _, red = story.regression(GREEN, RED)
    service = story.serve(monkeypatch)
    eventually(lambda: [found for found in service.investigations() if found["verdict"] == "confirmed"])

    later = story.ran()

    eventually(lambda: len(service.investigations()[-1]["failures"]) > 1)
    (investigation,) = service.investigations()
    assert [failure["build"] for failure in investigation["failures"]] == [red["number"], later["number"]]


def test_an_event_taken_while_buildkite_is_down_outlives_a_kill(story, monkeypatch):
    story.ran(gpu=GREEN)
    red = story.ran(gpu=RED)
    story.buildkite.traffic.faults.append(outage := Fault("", times=10**6))
    service = story.serve(monkeypatch)
    assert service.deliver(story.event(red)).status_code == 202
    service.kill()

    outage.request = r"/builds$"  # the poll stays down, so that only the stored event leads to the build
    service = story.serve(monkeypatch)
    eventually(
        lambda: (
            (f"GET /v2/organizations/sandbox/pipelines/ci/builds/{red['number']}", 200)
            in story.buildkite.traffic.seen
        )
    )
    outage.times = 0

    assert eventually(service.investigations)[0]["triage"] == "regression"


def test_a_service_killed_after_every_write_still_does_each_once(story, monkeypatch):
    story.configure(mode="propose", lease_seconds=3)
    story.ran(gpu=GREEN)
    story.gated()
    story.gated(gpu=RED)
    story.build()
    while not story.github.comments:
        before, service = len(story.writes), story.serve(monkeypatch)
        eventually(lambda before=before: len(story.writes) > before)
        service.kill()

    (investigation,) = story.serve(monkeypatch).finished()

    assert investigation["verdict"] == "confirmed"
    once = [write for write in story.writes if not write.endswith("/annotations")]  # those replace each other
    assert len(once) == len(set(once))
    assert len(story.pipeline.annotations) == 1
    assert len(story.github.opened) == len(story.github.comments) == 1


def test_a_refusal_stays_in_sight_from_one_step_to_the_next(story, monkeypatch):
    story.configure(poll_seconds=0.1)
    story.regression(GREEN, RED)
    service = story.serve(monkeypatch)
    eventually(lambda: [found for found in service.investigations() if found["refusal"]])

    seen = [service.investigations()[0]["refusal"] for _ in range(150)]

    assert {refusal and refusal["rule"] for refusal in seen} == {"mode"}


def test_pages_and_api_need_the_token_even_on_loopback(story, monkeypatch):
    story.regression(GREEN, RED)
    service = story.serve(monkeypatch)
    eventually(service.investigations)
    paths = ["/", "/investigations/1", "/api/v1/investigations", "/api/v1/investigations/1"]

    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "memsheriff=9999999999.00"}):
        assert [service.http.get(path, headers=headers).status_code for path in paths] == [401] * 4
    assert service.http.get("/healthz").status_code == 200
    assert service.http.post("/sign-in", data={"token": "wrong"}).status_code == 401

    signed_in = service.http.post("/sign-in", data={"token": ACCESS_TOKEN, "next": "//elsewhere.example"})
    assert signed_in.headers["Location"] == "/"
    assert ACCESS_TOKEN not in signed_in.headers["Set-Cookie"]
    assert [service.http.get(path).status_code for path in paths] == [200] * 4
    assert 'href="/investigations/1"' in service.http.get("/").text
    assert [service.http.get(f"/investigations/{name}").status_code for name in (2, "x", 10**30)] == [404] * 3


def test_with_no_access_token_nothing_can_be_read(story, monkeypatch):
    monkeypatch.setattr("driver.ACCESS_TOKEN", "")
    service = story.serve(monkeypatch)

    assert service.http.get("/api/v1/investigations", headers={"Authorization": "Bearer"}).status_code == 401
    assert service.http.post("/sign-in", data={"token": ""}).status_code == 401
    assert "MEMSHERIFF_ACCESS_TOKEN" in service.http.get("/").text


def test_markup_in_a_log_or_a_subject_shows_as_text(story, monkeypatch):
    hostile = "<script>alert(1)</script>"
    story.regression(GREEN, pytest_log(fails(summary=f"ValueError: {hostile}")), title=hostile)
    service = story.serve(monkeypatch)

    page = eventually(
        lambda: (text := service.get("/investigations/1").text).count("&lt;script&gt;") > 1 and text
    )

    assert hostile not in page


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("nonsense", "MEMSHERIFF_DATABASE_URL"),
        ("sqlite:///no/such/folder.db", "folder.db"),
    ],
)
def test_a_database_that_cannot_be_used_is_named(story, monkeypatch, url, complaint):
    build = story.ran(gpu=GREEN)
    monkeypatch.setenv("MEMSHERIFF_DATABASE_URL", url)

    assert complaint in story.cli("investigate", build["web_url"]).err


def test_the_service_does_not_act_on_an_old_build_that_someone_only_looked_at(story, monkeypatch):
    story.configure(mode="propose")
    _, old = story.regression(GREEN, RED)
    story.gated(30)
    for build in story.pipeline.builds[:-30]:
        build["finished_at"] = "2020-01-01T00:00:00Z"
    story.only(old)
    polls = len(story.buildkite.traffic.seen)
    service = story.serve(monkeypatch)
    eventually(lambda: len(story.buildkite.traffic.seen) > polls + 10)
    assert story.writes == []

    service.deliver(story.event(old))

    assert service.finished()[0]["pull_request"]
