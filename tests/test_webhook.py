import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from driver import eventually
from logs import GREEN, RED
from memsheriff.ingest.webhook import MAX_BODY_BYTES, read_hint, signature_matches
from memsheriff.service.receiver import WebhookReceiver


@pytest.fixture
def story(story):
    story.configure(poll_seconds=600)  # so that only a webhook can lead to a build
    return story


def stored_events(condition="true"):
    with sqlite3.connect(".memsheriff/memsheriff.db") as database:
        return database.execute(f"select count(*) from events where {condition}").fetchone()[0]


def test_the_signature_is_buildkites():
    header = "timestamp=1700000000,signature=8862713fa87b0b75cb24eb26d589f228e4e88646a3a524d05080027d299abb44"
    assert signature_matches("test-token", header, b'{"event":"ping"}', now=1700000010)
    assert not signature_matches("test-token", header, b'{"event":"pong"}', now=1700000010)


def test_only_a_delivery_that_proves_the_secret_is_stored(story, monkeypatch):
    body = json.dumps(story.event(story.ran(gpu=GREEN))).encode()
    service = story.serve(monkeypatch)
    refused = [
        {},
        {"X-Buildkite-Token": "wrong"},
        {"X-Buildkite-Token": "wröng".encode()},
        {"X-Buildkite-Signature": "nonsense"},
        {"X-Buildkite-Signature": "timestamp=²,signature=é".encode("latin-1")},
        service.signature(b"another body"),
        service.signature(body, age=400),
        service.signature(body, age=-400),
    ]

    assert [service.deliver(body, headers).status_code for headers in refused] == [401] * len(refused)
    assert stored_events() == 0
    assert service.deliver(body, {"X-Buildkite-Token": story.world.webhook_secret}).status_code == 202
    assert service.deliver(body + b" ").status_code == 202
    assert stored_events() == 2
    eventually(lambda: not stored_events("handled_at is null"))


def test_bad_bodies_are_refused_and_strangers_ignored(story, monkeypatch):
    event = story.event(story.ran(gpu=GREEN))
    service = story.serve(monkeypatch)
    malformed = [b"{", b"", b"[1]", b"\xff\xfe\xfd", b"[" * 100_000]
    malformed += [{**event, "build": build} for build in (None, {"number": "../1"}, {"number": 2**70})]
    strangers = [
        {"event": "ping"},
        {**event, "event": "agent.lost"},
        {**event, "event": ["build.finished"]},
        {**event, "pipeline": {"slug": "ci", "web_url": "https://buildkite.com/another/ci"}},
        {**event, "build": {**event["build"], "branch": "feature"}},
        {**event, "event": "job.finished", "job": {"state": "passed"}},
    ]

    assert [service.deliver(body).status_code for body in malformed] == [400] * len(malformed)
    assert [service.deliver(body).json() for body in strangers] == [{"status": "ignored"}] * len(strangers)
    assert stored_events() == 0


def test_an_oversized_body_is_refused_unread(story, monkeypatch):
    service = story.serve(monkeypatch)
    with socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), timeout=10) as connection:
        headers = (
            f"POST /webhooks/buildkite HTTP/1.1\r\nHost: x\r\nContent-Length: {MAX_BODY_BYTES + 1}\r\n\r\n"
        )
        connection.sendall(headers.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")

    undeclared = iter([b" " * MAX_BODY_BYTES, b"{}"])
    assert (
        service.http.post(
            "/webhooks/buildkite", content=undeclared, headers=service.signature(b"")
        ).status_code
        == 413
    )


def test_without_a_secret_everything_is_refused(story, monkeypatch):
    monkeypatch.setenv("MEMSHERIFF_BUILDKITE_WEBHOOK_SECRET", " ")
    service = story.serve(monkeypatch)

    for headers in ({}, {"X-Buildkite-Token": ""}, None):
        assert service.deliver({"event": "ping"}, headers).status_code == 401


def test_a_repeated_delivery_changes_nothing(story, monkeypatch):
    story.ran(gpu=GREEN)
    service = story.serve(monkeypatch, webhooks=False)
    eventually(lambda: story.buildkite.traffic.seen)
    event = story.event(story.ran(gpu=RED))

    with ThreadPoolExecutor(8) as pool:
        answers = [answer.json()["status"] for answer in pool.map(service.deliver, [event] * 16)]

    assert sorted(answers) == ["accepted"] + ["repeated"] * 15
    assert len(eventually(service.investigations)) == stored_events() == 1


def test_a_storm_of_events_about_one_build_is_answered_by_few_looks_at_it(bot, monkeypatch):
    now, looks = 0, []
    monkeypatch.setattr("memsheriff.service.receiver.time", SimpleNamespace(monotonic=lambda: now))
    queue = SimpleNamespace(put=lambda _task, _connection, in_seconds: looks.append(now + in_seconds))
    event = bot.story.event(bot.story.ran(gpu=GREEN))

    with closing(WebhookReceiver(bot.installation, queue)) as receiver:
        for now in range(8):
            for serial in range(5):
                body = json.dumps(event | {"at": now, "serial": serial}).encode()
                assert receiver.accept(read_hint(body, bot.installation.config)) == "accepted"

    assert looks == [0, 3, 6, 9]


def test_a_payload_cannot_pass_a_pull_requests_build_off_as_the_branchs(story, monkeypatch):
    story.ran(gpu=GREEN)
    forked = story.build(story.commit(gpu=RED), pull_request={"id": "7", "repository": "git://fork"})
    service = story.serve(monkeypatch)

    assert service.deliver(story.event({**forked, "pull_request": None})).json() == {"status": "accepted"}
    genuine = story.build()

    (investigation,) = eventually(service.investigations)
    assert [failure["build"] for failure in investigation["failures"]] == [genuine["number"]]
