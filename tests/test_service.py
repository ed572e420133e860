import signal
from queue import Queue

import pytest
import sqlalchemy as sa

from driver import ACCESS_TOKEN, eventually, job_of
from logs import GREEN, RED, fails, pytest_log
from memsheriff.investigate.advance import advance
from memsheriff.sandbox.faults import Fault, is_write


def test_the_poll_carries_an_investigation_through_without_one_webhook(story, monkeypatch):
    story.configure(mode="propose")
    service = story.serve(monkeypatch, webhooks=False)
    culprit, _ = story.short_regression()

    (investigation,) = service.finished()

    assert [found["sha"] for found in investigation["culprits"]] == [culprit]
    assert len(story.github.opened) == 1


def test_our_own_failing_reruns_open_no_investigation(story, monkeypatch):
    story.configure(mode="bisect")
    story.ran(gpu=GREEN)
    story.gated()
    culprit, _ = story.gated(2, gpu=RED)
    red = story.build()
    service = story.serve(monkeypatch)
    eventually(lambda: [found for found in service.investigations() if found["verdict"] == "confirmed"])

    later = story.ran()

    eventually(lambda: len(service.investigations()[-1]["failures"]) > 1)
    (investigation,) = service.investigations()
    assert job_of(next(b for b in story.pipeline.builds if b["commit"] == culprit))["state"] == "failed"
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


def test_a_service_killed_at_every_write_still_does_each_once(story, launch, monkeypatch):
    story.configure(mode="propose", poll_seconds=0.3)  # a task that has killed a worker waits for some polls
    story.short_regression()
    started, punished = Queue(), set()

    def kill_at_a_new_write(line):
        """The write takes effect, and its sender never hears so."""
        if not is_write(line) or line in punished:
            return None
        punished.add(line)
        return Fault(line, None, then=lambda: started.get(timeout=90).kill())

    story.buildkite.traffic.by_chance = story.github.traffic.by_chance = kill_at_a_new_write
    while not (story.github.comments and story.pipeline.annotations):
        started.put(worker := launch("worker", data_dir=None))
        assert worker.wait() == -signal.SIGKILL
    story.buildkite.traffic.by_chance = story.github.traffic.by_chance = lambda _line: None

    (investigation,) = story.serve(monkeypatch).finished()

    assert investigation["verdict"] == "confirmed"
    assert {"unblock", "git-receive-pack", "pulls", "comments"} < {
        line.rpartition("/")[2] for line in punished
    }
    once = [write for write in story.writes if not write.endswith("/annotations")]  # those replace each other
    assert len(once) == len(set(once))
    assert len(story.pipeline.annotations) == 1
    assert len(story.github.opened) == len(story.github.comments) == 1


def test_a_refusal_stays_in_sight_from_one_step_to_the_next(bot, site):
    bot.restart(mode="report")
    bot.story.short_regression()
    bot.sweep()
    seen = []

    def look(*_):
        seen.append(site.api("/investigations/1")["refusal"])

    # Just before each commit, a reader sees what the one before it left.
    sa.event.listen(bot.context.database.engine, "commit", look)
    advance(bot.context, 1)
    look()

    assert len(seen) > 1
    assert {refusal and refusal["rule"] for refusal in seen} == {"mode"}


def test_pages_and_api_need_the_token_even_on_loopback(story, monkeypatch):
    story.configure(poll_seconds=600)
    story.short_regression()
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


def test_markup_in_a_log_or_a_subject_shows_as_text(bot, site):
    hostile = "<script>alert(1)</script>"
    bot.restart(mode="report")
    bot.story.short_regression(GREEN, pytest_log(fails(summary=f"ValueError: {hostile}")), title=hostile)
    bot.sweep()

    page = site.get("/investigations/1").text

    assert page.count("&lt;script&gt;") > 1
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
    _, old = story.short_regression()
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
