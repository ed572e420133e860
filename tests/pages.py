"""Serves the pages of a bot's installation in this process, and gives them something to show."""

import re
from contextlib import contextmanager
from html import unescape

import httpx
import sqlalchemy as sa

from driver import ACCESS_TOKEN, step
from logs import GREEN, OOM, error, fails, pytest_log
from memsheriff.config import load_config, load_settings
from memsheriff.context import Installation
from memsheriff.edges.http_server import address_of, listen, serving
from memsheriff.sandbox.history import engine_log
from memsheriff.web.app import create_app
from warning import SHORT, Branch, sweep

MARKUP = "<img src=x onerror=alert(1)>"
PAGES = ("/", "/investigations", "/series", "/activity", "/setup")
BEARER = {"Authorization": f"Bearer {ACCESS_TOKEN}"}


class Dashboard:
    def __init__(self, url, database):
        self.url, self.database = url, database
        self.visitor = httpx.Client(base_url=url, timeout=30)

    def api(self, path, **query):
        return self.visitor.get(f"/api/v1{path}", params=query, headers=BEARER).raise_for_status().json()

    def act(self, path, action, **more):
        return self.visitor.post(f"/api/v1{path}/actions", json={"action": action, **more}, headers=BEARER)

    def get(self, path):
        return self.visitor.get(path, headers=BEARER)

    def text(self, path):
        return words(self.get(path).raise_for_status())

    def sign_in(self, name=""):
        """Gives the token that this sign-in's forms carry."""
        self.visitor.post("/sign-in", data={"token": ACCESS_TOKEN, "name": name})
        return re.search(r'name="csrf" value="(\w+)"', self.visitor.get("/").text)[1]

    def queries(self, path):
        seen = []

        def note(*call):
            seen.append(call)

        sa.event.listen(self.database.engine, "before_cursor_execute", note)
        self.get(path).raise_for_status()
        sa.event.remove(self.database.engine, "before_cursor_execute", note)
        return len(seen)


def words(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", response.text)).split())


@contextmanager
def dashboard():
    settings = load_settings()
    installation = Installation(settings, load_config(settings, required=True))
    app = create_app(installation, lambda hint: "accepted")
    with listen("127.0.0.1", 0) as listener, serving(app, listener):
        served = Dashboard(address_of(listener), installation.database)
        with served.visitor:
            yield served
    installation.close()


def drift(bot, key="moe", name="Kernels", test="tests/test_moe.py::test_fused", title="Capture more"):
    """A green history in which one commit takes 3 GiB from the KV cache. Gives that commit's pull request."""

    def log(available, graphs):
        return {key: engine_log(test, f"org/{key}", "NVIDIA H100", available, needed=5, graphs=graphs)}

    bot.restart(extra=SHORT)
    branch = Branch(bot.story, (step(key, label=name),))
    branch.land(8, **log(9, 0.5))
    sha = branch.land(3, title, files={f"engine/{key}.py": "MORE = 1\n"}, **log(6, 3.5))
    sweep(bot)
    return branch.pull_of(sha)


def out_of_memory(bot, key="big", name="Vision", commits=8, message=OOM):
    """A failure with no reading to follow, which takes several reruns. Gives the culprit."""
    story, steps = bot.story, (step(key, label=name),)
    story.ran(steps, **{key: GREEN})
    story.gated(commits // 2 - 1, steps)
    culprit, *_ = story.gated(commits // 2 + 1, steps, **{key: pytest_log(fails(error(message, "forward")))})
    story.build(steps=steps)
    bot.sweep()
    return culprit
