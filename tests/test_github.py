"""GitHub as it really is: Apps, forks, Enterprise hosts, limits and refusals."""

import base64
import json
import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from logs import GREEN
from maintainer import install_app
from memsheriff.config import load_settings
from memsheriff.edges.git.mirror import TokenRefusedError
from memsheriff.edges.github import client
from memsheriff.model.errors import OutsideError, RejectedError
from memsheriff.sandbox.faults import Fault
from memsheriff.sandbox.github_access import SecondaryLimit
from memsheriff.sandbox.world import REPOSITORY
from memsheriff.text.document import Code, Excerpt, Paragraph
from memsheriff.text.markdown import to_markdown

FORK = "sheriffs/miniserve"
MANIFEST = Path(__file__).parents[1] / "docs" / "github-app.json"


@pytest.fixture
def story(story):
    story.fetch_over_http()
    return story


def test_an_app_on_an_enterprise_host_does_it_all_and_leaks_no_token(story, bot, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    key = install_app(story, monkeypatch)
    story.github.access.permissions = json.loads(MANIFEST.read_text())["default_permissions"]
    monkeypatch.setenv("MEMSHERIFF_GITHUB_APP_KEY", key.replace("\n", "\\n"))
    monkeypatch.setenv("MEMSHERIFF_GITHUB_API_URL", f"{story.github.url}/api/v3/")
    monkeypatch.delenv("MEMSHERIFF_GIT_URL")
    bot.restart()

    draft = bot.drafted()
    bot.say(draft.number, "/memsheriff wrong")

    assert (draft.author, draft.state) == ("memsheriff[bot]", "closed")
    assert "Blame withdrawn" in bot.told(bot.culprit)
    assert all(" /api/v3/" in line or ".git/" in line for line, _ in story.github.traffic.seen)
    (token,) = story.github.access.minted
    kept = b"".join(path.read_bytes() for path in Path(".memsheriff").rglob("*") if path.is_file())
    shown = repr([caplog.text, kept, story.github.received, story.github.traffic.seen])
    assert "git" in caplog.text
    for secret in (token, base64.b64encode(f"x-access-token:{token}".encode()).decode(), key.split("\n")[1]):
        assert secret not in shown


def test_an_apps_token_is_renewed_well_before_its_end_and_after_a_refusal(story, bot, monkeypatch):
    Path("app.pem").write_text(install_app(story, monkeypatch, token_seconds=3200))
    monkeypatch.setenv("MEMSHERIFF_GITHUB_APP_KEY", "app.pem")
    bot.restart()
    access = story.github.access

    bot.listen()
    access.app.token_seconds = 3600
    bot.listen()
    bot.listen()
    assert len(access.minted) == 2

    access.minted.clear()
    with pytest.raises(OutsideError, match="401"):
        bot.listen()
    assert "Shows this table" in bot.say(story.github.open("A change").number, "/memsheriff help")


def test_a_half_set_up_app_is_named_and_its_key_is_not_shown(story, bot, monkeypatch):
    install_app(story, monkeypatch, on=())
    bot.restart()
    with pytest.raises(OutsideError, match=f"App is not installed on {REPOSITORY}"):
        bot.listen()

    for key in ("-----BEGIN RSA PRIVATE KEY-----\nabc", "abc.pem", ""):
        monkeypatch.setenv("MEMSHERIFF_GITHUB_APP_KEY", key)
        line = story.cli.refusal("investigate", "https://buildkite.com/sandbox/ci/builds/1")
        assert "MEMSHERIFF_GITHUB_APP_KEY" in line and "abc" not in line


@pytest.mark.parametrize(
    ("api", "git"),
    [
        ("https://api.github.com", "https://github.com"),
        ("https://git.example.org/api/v3", "https://git.example.org"),
        ("https://api.example.ghe.com", "https://example.ghe.com"),
    ],
)
@pytest.mark.parametrize("unset", ["GITHUB_API_URL", "GIT_URL"])
def test_either_address_of_a_host_implies_the_other(monkeypatch, api, git, unset):
    monkeypatch.setenv("MEMSHERIFF_GITHUB_API_URL", api)
    monkeypatch.setenv("MEMSHERIFF_GIT_URL", git)
    monkeypatch.delenv(f"MEMSHERIFF_{unset}")

    settings = load_settings()

    assert (settings.github_api_url, settings.git_url) == (api, git)


@pytest.mark.parametrize("as_app", [False, True])
def test_from_a_fork_nothing_is_pushed_to_the_project_itself(story, bot, monkeypatch, as_app):
    story.commit(gpu=GREEN)
    fork = story.world.origin.fork(FORK)
    if as_app:
        install_app(story, monkeypatch, on=(REPOSITORY, FORK))
        story.github.access.owns_fork = False
    bot.restart(fork=FORK)

    draft = bot.drafted()
    moved = story.commit()
    bot.sweep()
    bot.say(draft.number, "/memsheriff retry")

    assert (draft.fork, fork.parents(draft.head), len(story.github.opened)) == (FORK, [moved], 1)
    assert story.git.text("branch", "--format=%(refname:short)") == "main"


@pytest.mark.parametrize("as_app", [False, True])
def test_a_revert_of_a_workflow_names_the_missing_permission(story, bot, monkeypatch, as_app):
    if as_app:
        install_app(story, monkeypatch)
    bot.restart()
    story.github.access.may_change_workflows = False
    pull = bot.break_the_job(files={".github/workflows/lint.yml": "on: push\n"})

    bot.sweep()

    assert (bot.rule, story.github.opened) == ("workflows_permission", [])
    assert "Workflows permission" in bot.told(pull)
    story.github.access.may_change_workflows = True
    bot.say(pull.number, "/memsheriff retry")
    assert len(story.github.opened) == 1


def test_after_a_secondary_limit_github_gets_no_request_until_its_time_is_up(story, bot, monkeypatch):
    now = time.monotonic()
    monkeypatch.setattr("memsheriff.edges.shared.time", SimpleNamespace(monotonic=lambda: now))
    pull = bot.break_the_job()
    story.github.access.limit = SecondaryLimit(writes=1, seconds=600)

    with pytest.raises(OutsideError, match="secondary rate limit"):
        bot.sweep()
    requests = len(story.github.traffic.seen)
    now += 599
    with pytest.raises(OutsideError, match="rate limit holds"):
        bot.listen()
    assert len(story.github.traffic.seen) == requests
    now += 2
    story.github.access.limit = None
    bot.sweep()

    assert f"#{story.github.opened[0].number}" in bot.told(pull)
    assert [status for _, status in story.github.traffic.seen].count(403) == 1


def test_a_limit_that_names_no_time_means_a_minute(story, bot):
    story.github.access.limit = SecondaryLimit(writes=0, seconds=1, names_the_wait=False)

    with pytest.raises(OutsideError, match="no request for 60 s"):
        bot.say(story.github.open("A change").number, "/memsheriff pause")

    assert bot.context.overrides.pause()


def test_a_locked_conversation_or_a_refused_reaction_costs_only_itself(story, bot):
    pull = bot.break_the_job()
    pull.locked = True
    story.github.traffic.faults.append(Fault("reactions", 403))

    bot.sweep()

    assert (bot.rule, bot.investigation.is_open) == ("no_comment", False)
    assert bot.say(story.github.opened[0].number, "/memsheriff status")


def test_threads_get_their_own_answers(story, bot):
    numbers = [story.github.open(f"Change {index}").number for index in range(16)]

    with ThreadPoolExecutor(8) as pool:
        assert [pull.number for pull in pool.map(bot.context.github.pull_request, numbers)] == numbers


def test_even_the_raw_text_of_a_quotation_commands_no_bot_and_closes_no_issue():
    quoted = "/ci run\r/ci run @mergify rebase, fixes #12"

    markdown = to_markdown((Paragraph(quoted), Paragraph(Code(quoted)), Excerpt((quoted,))))

    assert not re.search(r"(?:^|[\r\n])\s*/|@\w|fixes #", markdown)


def test_a_new_comment_counts_though_its_two_times_differ_or_it_cannot_be_read_yet(story, bot, monkeypatch):
    number = story.github.open("A change").number
    assert all(bot.say(number, "/memsheriff help") for _ in range(3))
    assert any(c.updated_at != c.created_at for c in story.github.comments if c.author == "maintainer")

    story.github.traffic.faults.append(lag := Fault(r"GET .*/comments/\d+$", 404))
    assert not bot.say(number, "/memsheriff pause")
    bot.listen()
    assert bot.context.overrides.pause()

    lag.times = 1  # a deleted one is given up
    monkeypatch.setattr(client, "_LONGEST_LAG_SECONDS", 0)
    bot.say(number, "/memsheriff resume")
    assert bot.context.inbox.unhandled() == []


def test_a_commits_pull_request_is_one_of_this_repository_and_of_this_branch(story, bot):
    sha = story.commit()
    (own,) = story.github.pulls.values()
    backport, upstream = story.github.open("Backport"), story.github.open("Of the fork's parent")
    backport.base, upstream.elsewhere = "release", "upstream/miniserve"
    backport.sha, backport.merged = upstream.sha, upstream.merged = sha, True
    story.github.pulls = dict(reversed(story.github.pulls.items()))

    assert bot.context.github.merged_by(sha).number == own.number
    own.merged = backport.merged = False
    assert bot.context.github.merged_by(sha) is None


def test_a_push_that_github_could_not_decide_or_does_not_permit_is_tried_again(story, bot):
    access = story.github.access
    bot.break_the_job()

    access.permissions["contents"] = "read"
    with pytest.raises(TokenRefusedError, match="Contents"):
        bot.sweep()
    access.permissions["contents"] = "write"
    access.push_troubles = ["Unable to determine if workflow can be created or updated due to timeout"]
    with pytest.raises(OutsideError, match="due to timeout"):
        bot.sweep()
    bot.sweep()

    assert (bot.rule, len(story.github.opened)) == (None, 1)


def test_a_refused_token_leaves_the_hosts_own_git_login_alone(story, bot, monkeypatch):
    story.commit()
    login = story.github.url.replace("://", "://operator:password@") + "\n"
    (saved := Path("saved").absolute()).write_text(login)
    Path("gitconfig").write_text(f"[credential]\nhelper = store --file={saved}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(Path("gitconfig").absolute()))
    story.github.access.token = "another"

    with pytest.raises(TokenRefusedError):
        bot.context.mirror.fetch()

    assert saved.read_text() == login


def test_a_renamed_repository_is_still_read_and_a_write_names_the_cause(story, bot, monkeypatch):
    number, sha = story.github.open("A change").number, story.commit()
    story.github.former_name = "sandbox/former"
    bot.restart(repository="sandbox/former")

    assert (bot.context.github.pull_request(number).number, bot.context.mirror.fetch().tip) == (number, sha)
    with pytest.raises(OutsideError, match="has been renamed"):
        bot.context.github.keep_comment(number, "note", "Hello")

    install_app(story, monkeypatch)
    bot.restart(repository="sandbox/former")
    with pytest.raises(OutsideError, match="has been renamed"):
        bot.listen()


def test_only_a_shut_conversation_is_final(story, bot):
    pull = story.github.open("A change")

    for message, is_final in [
        ("Commenting is disabled on issues with more than 2500 comments", True),
        ("Repository access blocked", False),
    ]:
        story.github.traffic.faults.append(Fault("POST", 403, message=message))
        with pytest.raises(OutsideError) as raised:
            bot.context.github.keep_comment(pull.number, "note", "Hello")
        assert isinstance(raised.value, RejectedError) == is_final
