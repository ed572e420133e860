from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from fastapi import HTTPException

from driver import ACCESS_TOKEN
from memsheriff.edges import clock
from memsheriff.web.guesses import Guesses
from pages import BEARER, PAGES, dashboard, words

PAUSE = "/projects/sandbox/ci/actions"


@pytest.fixture
def serve(bot, monkeypatch):
    with ExitStack() as stack:

        def start(**settings):
            for name, value in {"access_token": ACCESS_TOKEN, **settings}.items():
                monkeypatch.setenv(f"MEMSHERIFF_{name.upper()}", value)
            return stack.enter_context(dashboard())

        yield start


def test_every_page_and_every_route_of_the_api_needs_the_token(serve):
    site = serve()
    described = site.api("/openapi.json")["paths"]
    calls = [
        (method, path.format(id=1, organisation="a", slug="b", number=1))
        for path in described
        for method in described[path]
    ]
    calls += [("get", path) for path in (*PAGES, "/series/1", "/series?order=x", "/api/v1/openapi.json")]

    assert {site.visitor.request(*call).status_code for call in calls} == {401}
    not_json = {"content": "{", "headers": {"Content-Type": "application/json"}}
    assert site.visitor.post(f"/api/v1{PAUSE}", **not_json).status_code == 401


def test_signing_in_leads_back_to_the_view_and_signing_out_closes_it(serve):
    site, view = serve(), "/series?q=a+b&order=name"
    assert 'name="next" value="/series?q=a+b&amp;order=name"' in site.visitor.get(view).text

    answer = site.visitor.post("/sign-in", data={"token": ACCESS_TOKEN, "next": view})

    assert answer.headers["Location"] == view
    assert "HttpOnly" in answer.headers["Set-Cookie"]
    assert "SameSite=lax" in answer.headers["Set-Cookie"]
    site.visitor.post("/sign-out", data={"csrf": site.sign_in()})
    assert site.visitor.get(view).status_code == 401


def test_public_reading_opens_neither_the_actions_nor_the_set_up(bot, serve):
    site = serve(public_read="true")

    assert [site.visitor.get(path).status_code for path in PAGES] == [200, 200, 200, 200, 401]
    assert site.visitor.get("/api/v1/overview").status_code == 200
    assert site.visitor.get("/api/v1/setup").status_code == 401
    assert site.visitor.post(PAUSE, data={"action": "pause"}).status_code == 401
    assert site.visitor.post(f"/api/v1{PAUSE}", json={"action": "pause"}).status_code == 401
    assert "Sign in to use the buttons" in words(site.visitor.get("/"))
    assert not bot.context.overrides.pause()


def test_a_button_needs_the_forms_own_token_and_acts_once(bot, serve):
    site = serve()
    earlier, csrf = site.sign_in(), site.sign_in("day shift")

    def press(headers=None, **fields):
        return site.visitor.post(
            PAUSE, data={"action": "pause", "key": "0", **fields}, headers=headers
        ).status_code

    assert [press(), press(csrf=earlier), press({"Sec-Fetch-Site": "cross-site"}, csrf=csrf)] == [403] * 3
    assert site.visitor.post(f"/api/v1{PAUSE}", json={"action": "pause"}).status_code == 401  # a cookie alone
    assert not bot.context.overrides.pause()

    assert [press(csrf=csrf), press(csrf=csrf)] == [303, 303]

    assert bot.context.overrides.pause().by == "day shift"
    assert [(e["action"], e["via"]) for e in site.api("/activity")["entries"]] == [("pause", "dashboard")]


def test_no_action_goes_beyond_the_mode(bot, serve):
    bot.restart(mode="report")
    bot.story.short_regression()
    bot.sweep()
    site = serve()

    by_api = site.act("/investigations/1", "bisect")
    by_form = site.visitor.post("/investigations/1/actions", data={"action": "retry", "csrf": site.sign_in()})
    bot.sweep()

    assert (by_api.status_code, by_api.json()["rule"]) == (409, "mode")
    assert by_form.status_code == 409
    assert "Mode report allows no reruns" in words(by_form)
    assert [entry["rule"] for entry in site.api("/activity")["entries"]] == ["mode", "mode"]
    assert bot.story.writes == []


def test_an_action_that_makes_no_sense_changes_nothing(bot, serve):
    bot.drafted()
    site = serve()
    odd = [
        {"action": "merge"},
        {"action": "bisect", "good": "abcdef1"},
        {"action": "bisect", "good": "--all", "bad": "HEAD"},
        {"action": "dismiss", "ground": "fixed"},
        [],
    ]

    for body in odd:
        assert (
            site.visitor.post("/api/v1/investigations/1/actions", json=body, headers=BEARER).status_code
            == 422
        )
    assert site.act("/investigations/9", "retry").status_code == 404
    assert site.act("/projects/other/ci", "pause").status_code == 404
    assert site.api("/activity")["entries"] == []


def test_only_known_host_names_are_answered_but_webhooks_take_any(bot, serve):
    site = serve(allowed_hosts="Sheriff.example, *.ci.example")
    known = ["localhost:8000", "127.0.0.1", "[::1]:8000", "sheriff.example:443", "a.ci.example"]
    unknown = ["other.example", "sheriff.example.other.example", "notci.example", "localhost/healthz", ""]

    def status(host, path="/"):
        return site.visitor.get(path, headers={**BEARER, "Host": host}).status_code

    assert [status(host) for host in known] == [200] * 5
    assert [status(host) for host in unknown] == [400] * 5
    assert status("other.example", "/healthz") == 200
    headers = {"Host": "other.example", "X-Buildkite-Token": bot.story.world.webhook_secret}
    assert (
        site.visitor.post("/webhooks/buildkite", json={"event": "ping"}, headers=headers).status_code == 202
    )


def test_a_load_balancer_may_ask_with_head(serve):
    site = serve()

    for path in ("/healthz", "/readyz"):
        answer = site.visitor.head(path, headers={"Host": "balancer.example"})
        assert (answer.status_code, answer.content) == (200, b"")


@pytest.mark.parametrize(
    ("name", "value"), [("PUBLIC_READ", "maybe"), ("ALLOWED_HOSTS", "https://a.example")]
)
def test_a_bad_web_setting_is_named(story, monkeypatch, name, value):
    monkeypatch.setenv(f"MEMSHERIFF_{name}", value)

    assert f"MEMSHERIFF_{name}" in story.cli.refusal("serve", "--port", "0")


def test_after_ten_wrong_guesses_every_token_waits_and_then_is_refused_until_time_passes():
    class Stopped(clock.Clock):
        at = datetime(2026, 1, 1, tzinfo=UTC)

        def now(self):
            return self.at

    with clock.using(stopped := Stopped()):
        guesses = Guesses()
        assert {guesses.delay(is_right=True) for _ in range(100)} == {0}
        assert [guesses.delay(is_right=False) for _ in range(16)] == [0] * 11 + [1, 2, 3, 4, 5]
        with pytest.raises(HTTPException, match="429"):
            guesses.delay(is_right=True)
        stopped.at += timedelta(seconds=4)
        assert [guesses.delay(is_right=True), guesses.delay(is_right=False)] == [2, 2]


def test_the_form_and_the_header_share_one_count_that_spares_those_signed_in(serve, monkeypatch):
    monkeypatch.setattr("memsheriff.web.guesses._FREE", 1)
    monkeypatch.setattr("memsheriff.web.guesses._SECONDS_EACH", 3600)
    site = serve()
    site.sign_in()

    assert site.visitor.post("/sign-in", data={"token": "wrong"}).status_code == 401
    assert site.visitor.get("/static/none", headers={"Authorization": "Bearer wrong"}).status_code == 404

    refused = site.get("/api/v1/overview")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
    assert site.visitor.post("/sign-in", data={"token": ACCESS_TOKEN}).status_code == 429
    assert [site.visitor.get("/").status_code, site.get("/healthz").status_code] == [200, 200]


def test_a_large_body_is_refused_whether_or_not_its_length_is_declared(bot, serve):
    site, body = serve(), b'{"action": "pause"}' + b" " * 8192
    headers = BEARER | {"Content-Type": "application/json"}

    for content in (body, iter([body])):
        assert site.visitor.post(f"/api/v1{PAUSE}", content=content, headers=headers).status_code == 413
    assert not bot.context.overrides.pause()


def test_signing_out_ends_that_session_on_the_server_and_no_other(bot, serve):
    site, restarted = serve(), serve()
    other, others_cookies = site.sign_in("night shift"), dict(site.visitor.cookies)
    csrf, copy = site.sign_in("day shift"), dict(site.visitor.cookies)

    site.visitor.post("/sign-out", data={"csrf": csrf})

    restarted.visitor.cookies = copy
    assert restarted.visitor.post(PAUSE, data={"action": "pause", "csrf": csrf}).status_code == 401
    assert (restarted.visitor.get("/").status_code, bot.context.overrides.pause()) == (401, None)
    restarted.visitor.cookies = others_cookies
    assert restarted.visitor.post(PAUSE, data={"action": "pause", "csrf": other}).status_code == 303
    bot.story.clock.skip(days=15)
    assert restarted.visitor.get("/").status_code == 401
