"""What people are told through Apprise, on a loopback server, and the page that shows the same digest."""

import email
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import StreamRequestHandler, TCPServer

import pytest
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack

from driver import GPU, eventually, step
from logs import BROKEN, GREEN, OOM, RED, error, fails, pytest_log
from memsheriff.commands import actions
from memsheriff.commands.actions import Asker
from memsheriff.config import load_settings
from memsheriff.investigate.tell import tell
from memsheriff.model.errors import OutsideError
from memsheriff.model.lifecycle import Resolution
from memsheriff.notify.chat import Chat, chats_of
from memsheriff.sandbox.history import plant
from memsheriff.text.chat import text_to_chat, to_chat
from memsheriff.text.document import Bullets, Code, Heading, Paragraph

SECRET = "hook-s3cr3t"
PINGS = "<!channel> @everyone <@&42> <https://x.example|here> [here](https://x.example) <b>"
NO_DISK = "docker: no space left on device\n"
MAINTAINER = Asker("maintainer", "dashboard")


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = 503 if self.server.is_down or "down" in self.path else 200
        if status == 200:
            self.server.bodies.append(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class Channel(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Hook)
        self.bodies, self.is_down, self.host = [], False, f"127.0.0.1:{self.server_port}"
        self.url = f"json://{self.host}/{SECRET}"

    def news(self, bot):
        """What arrives when the worker next looks."""
        known = len(self.bodies)
        tell(bot.context, Chat(1, self.url), "https://sheriff.example")
        return [f"{body['title']}\n{body['message']}" for body in self.bodies[known:]]


@pytest.fixture
def channel():
    with Channel() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def raises(message):
    return pytest_log(fails(summary=message))


def busy_nightly(story):
    """Nine red jobs: three of memory, two with one new error, a known one, a flake and two dead machines."""
    tonight = dict.fromkeys(("dflash", "ngram", "eagle"), RED) | dict.fromkeys(("disk1", "disk2"), NO_DISK)
    tonight |= dict.fromkeys(("api", "cli"), raises(f"KeyError: {PINGS}"))
    tonight |= {"old": BROKEN, "flaky": raises("TimeoutError: no reply")}
    steps = [step(key) for key in tonight]
    for red in ((), ("flaky",), ("old",), tonight):
        logs = {key: tonight[key] if key in red else GREEN for key in tonight}
        yield plant(story.pipeline, story.commit(), steps, logs, failed=red, source="schedule")


def test_nine_red_jobs_give_one_digest_which_the_builds_page_shows_too(database_url, bot, site, channel):
    bot.restart("report")
    for _ in busy_nightly(bot.story):
        channel.news(bot)
        bot.sweep()
    assert channel.news(bot) == []  # triage has let the memory failure go first, and is not done
    bot.sweep()
    build = bot.story.pipeline.builds[-1]
    path = f"/builds/sandbox/ci/{build['number']}"

    (digest,) = channel.news(bot)
    headline = "9 jobs failed: 5 new, 1 known, 1 flaky, 2 infrastructure"
    assert digest.startswith(f"sandbox/ci, nightly {build['number']}: {headline}\n")
    assert f"https://sheriff.example{path}" in digest
    sections = ["Memory", "New", "Known", "Flaky", "Infrastructure"]
    assert [line[:-1] for line in digest.splitlines() if line.endswith(":")] == sections
    assert "< !channel> @ everyone" in digest
    bot.restart("report")
    bot.story.build(steps=[step("old")], commit=bot.story.commit(old=BROKEN))
    bot.sweep()
    assert channel.news(bot) == []

    shown = site.api(path)
    assert [(e["section"], len(e["jobs"])) for e in shown["entries"]] == list(
        zip(sections, (3, 2, 1, 1, 2), strict=True)
    )
    assert all(text_to_chat(entry["what"]) in digest.replace("`", "") for entry in shown["entries"])
    assert headline in site.text(path)
    assert "<b>" not in site.get(path).text
    assert f'href="{path}"' in site.get("/builds").text
    assert "No failed job is known" in site.text("/builds/sandbox/ci/101")
    assert [site.get(f"/builds/sandbox/{end}").status_code for end in ("ci/9", "ci/x", "%00/101")] == [
        404
    ] * 3


def test_a_culprit_is_told_once_with_its_draft_and_so_is_its_retraction(bot, channel):
    draft = bot.drafted()
    channel.is_down = True
    with pytest.raises(OutsideError, match=r"URL 1 \(JSON\) took no message: it answered 503"):
        channel.news(bot)
    channel.is_down = False
    actions.pause(bot.context, MAINTAINER)
    assert channel.news(bot) == []
    actions.resume(bot.context, MAINTAINER)

    _digest, culprit = channel.news(bot)
    assert f"culprit confirmed, {bot.culprit.sha[:10]}" in culprit
    assert f"/commit/{bot.culprit.sha}\n" in culprit
    assert f"/pull/{draft.number}\n" in culprit
    bot.restart()
    bot.sweep()
    assert channel.news(bot) == []

    actions.dismiss(bot.context, MAINTAINER, 1, Resolution.FLAKE)
    bot.sweep()
    (retraction,) = channel.news(bot)
    assert f"blame withdrawn, {bot.culprit.sha[:10]}" in retraction
    assert channel.news(bot) == []

    actions.retry(bot.context, MAINTAINER, 1)
    bot.sweep()
    (again,) = channel.news(bot)
    assert "culprit confirmed" in again
    actions.dismiss(bot.context, MAINTAINER, 1, Resolution.FLAKE)
    bot.sweep()
    assert channel.news(bot) == [retraction]


def test_a_draft_that_two_investigations_share_is_told_once(bot, channel):
    bot.story.commit(other=GREEN)
    bot.story.regression(GREEN, RED, steps=(GPU, step("other")), other=BROKEN)
    bot.restart("report")
    bot.sweep()
    bot.sweep()
    (_digest,) = channel.news(bot)
    bot.restart()
    bot.sweep()

    assert [bot.context.investigations.get(n).state.phase for n in (1, 2)] == ["in_review"] * 2
    (culprit,) = channel.news(bot)
    assert f"/pull/{bot.github.opened[0].number}\n" in culprit


def test_a_job_that_fails_again_in_its_retry_counts_once(database_url, bot, site, channel):
    bot.restart("report")
    _, build = bot.story.short_regression()
    bot.story.retry(build)
    bot.sweep()

    (digest,) = channel.news(bot)
    assert ": 1 job failed: 1 new\n" in digest
    assert [one["failed_jobs"] for one in site.api("/builds")["builds"]] == [1]
    (entry,) = site.api(f"/builds/sandbox/ci/{build['number']}")["entries"]
    assert len(entry["jobs"]) == 1


def test_a_digest_waits_for_its_build_and_a_later_stop_asks_for_a_person(bot, channel):
    bot.restart("bisect", max_runs=0)
    _, build = bot.story.short_regression(red=pytest_log(fails(error(OOM, "forward"))))
    bot.sweep()
    actions.retry(bot.context, MAINTAINER, 1)
    build.update(state="failing", finished_at=None)
    bot.sweep()
    assert channel.news(bot) == []

    bot.story.clock.skip(hours=5)
    (digest,) = channel.news(bot)
    assert "The build is still running." in digest
    assert "`budget`" in digest

    actions.retry(bot.context, MAINTAINER, 1)
    bot.sweep()
    (need,) = channel.news(bot)
    assert need.startswith("sandbox/ci: 1 investigation needs a person")
    assert channel.news(bot) == []


def test_the_service_works_on_past_a_dead_channel_and_shows_no_url(story, channel, monkeypatch):
    monkeypatch.setenv("MEMSHERIFF_NOTIFY_URLS", f"json://{channel.host}/down-{SECRET} {channel.url}")
    story.configure(poll_seconds=0.2)
    story.short_regression()
    service = story.serve(monkeypatch)

    eventually(lambda: channel.bodies and service.get("/api/v1/overview").json()["failing"])

    assert "1 job failed: 1 new" in channel.bodies[0]["title"]
    assert "URL 1 (JSON) took no message" in (page := service.get("/").text)
    assert SECRET not in page + service.process.log + service.get("/setup").text


def test_doctor_sends_only_when_asked_and_names_no_url(story, channel, monkeypatch, caplog):
    urls = f"{channel.url} json://{channel.host}/down-{SECRET} nonesuch://{SECRET}"
    monkeypatch.setenv("MEMSHERIFF_NOTIFY_URLS", urls)
    caplog.set_level(logging.DEBUG, "apprise")

    def healths(*options):
        output = story.cli("doctor", "--json", *options)
        assert SECRET not in output.out + output.err
        return [check["health"] for check in json.loads(output.out)["checks"] if check["name"] == "Messages"]

    assert (healths(), channel.bodies) == (["ok", "ok", "problem"], [])
    assert healths("--send-test") == ["ok", "problem", "problem"]
    assert [body["title"] for body in channel.bodies] == ["memsheriff: a test message"]
    assert "URL 3 is not one that Apprise can use" in story.cli.refusal("worker")


@pytest.mark.parametrize("between", [" ", "\n", ",", ", ", " ; "])
def test_no_url_is_sent_as_a_part_of_the_one_before(story, monkeypatch, between):
    urls = ["mailto://127.0.0.1?to=a@example.org,b@example.org", "json://127.0.0.1/a", "json://127.0.0.1/b"]
    monkeypatch.setenv("MEMSHERIFF_NOTIFY_URLS", between.join(urls))

    assert [chat.url for chat in chats_of(load_settings())] == urls


MESSAGE = (Heading(("Job ", PINGS)), Paragraph(Code(PINGS)), Bullets(["x" * 100] * 50))


@pytest.mark.parametrize("options", ["", "?format=markdown", "?blocks=yes"])
@pytest.mark.parametrize("url", ["slack://T1/B2/c3/", f"discord://{'1' * 18}/{'t' * 64}/"])
def test_apprises_own_plugins_send_no_ping(url, options, channel, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{channel.host}")
    monkeypatch.setattr(NotifyDiscord, "notify_url", f"http://{channel.host}")

    Chat(1, url + options).send(MESSAGE)

    (body,) = channel.bodies
    sent = json.dumps(body, ensure_ascii=False)
    assert "everyone" in sent
    assert not [ping for ping in ("<!", "@everyone", "<@", "<https", "](", "mentions") if ping in sent]
    assert len(body.get("content", "")) <= 2000


class Mailbox(StreamRequestHandler):
    """Just enough SMTP for one mail."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mail = email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"250 ok\r\n")


@pytest.mark.parametrize("options", ["", "&format=html"])
def test_a_mail_holds_no_markup_from_a_log(options):
    with TCPServer(("127.0.0.1", 0), Mailbox) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=a@example.org&to=b@example.org{options}"
        Chat(1, url).send(MESSAGE)

    parts = list(server.mail.walk())
    pages = [part.get_payload(decode=True) for part in parts if part.get_content_type() == "text/html"]
    assert [(b"&lt;b&gt;" in page, b"<b>" in page) for page in pages] == [(True, False)] * bool(options)


def test_a_long_message_loses_whole_lines_and_says_so():
    assert (
        to_chat((Bullets(["first", "second", "third" * 10]),), 45)
        == "• first\n• second\n… The rest is left out."
    )
