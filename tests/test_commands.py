"""Comment commands, and the actions behind them."""

import json
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driver import eventually
from logs import GREEN, RED
from maintainer import reads_as
from memsheriff.commands import actions
from memsheriff.commands.parse import Command, Typo, commands_in
from memsheriff.commands.webhook import GitHubHint, read_hint, signature_matches
from memsheriff.model.errors import OutsideError
from memsheriff.sandbox.faults import Fault
from memsheriff.sandbox.github_shapes import stamp
from memsheriff.sandbox.pipeline import Webhook


def test_anyone_gets_help_and_status_and_only_a_maintainer_the_whole_list(bot):
    draft, elsewhere = bot.drafted(), bot.github.open("Unrelated")

    status = bot.say(draft.number, "/memsheriff status", "visitor")
    assert bot.said.reactions == [("memsheriff", "+1")]
    typo = bot.say(draft.number, "/memsheriff revret", "visitor")
    assert bot.said.reactions == [("memsheriff", "confused")]

    assert typo.partition("\n\n")[2].startswith(
        bot.say(draft.number, "/memsheriff help").partition("<!--")[0]
    )
    lists = [bot.say(elsewhere.number, "/memsheriff status", who) for who in ("visitor", "maintainer")]
    reads_as("replies", status, typo, *lists, bot.say(elsewhere.number, "/memsheriff retry"))
    assert bot.say(elsewhere.number, "/memsheriff status on 1").startswith("**Confirmed:**")
    assert "no investigation 9" in bot.say(elsewhere.number, "/memsheriff flake on 9")


def test_all_that_acts_needs_write_permission_and_a_visitor_cannot_keep_it_talking(bot):
    draft = bot.drafted()
    before = bot.investigation
    acting = [
        "bisect",
        "retry",
        "revert",
        "fix",
        "flake",
        "wrong",
        "fixed-by #1",
        "pause",
        "resume",
        "status on 1",
    ]

    for index, command in enumerate(acting):
        bot.github.access.roles[who := f"triager{index // 5}"] = "triage"
        assert "by the rule `permission`" in bot.say(draft.number, f"/memsheriff {command}", who)

    assert (bot.investigation, bot.context.overrides.pause(), draft.state) == (before, None, "open")
    assert [entry.rule for entry in bot.context.overrides.trail()] == ["permission"] * 10
    assert bot.say(draft.number, "/memsheriff help", who) is None


def test_where_github_will_not_name_a_permission_nobody_is_obeyed(bot):
    bot.github.traffic.faults.append(Fault("/permission", 403))

    reply = bot.say(bot.github.open("A change").number, "/memsheriff pause")

    assert ("`permission_unknown`" in reply, bot.context.overrides.pause()) == (True, None)


def test_bots_edits_quotes_and_old_comments_are_ignored(bot):
    number = bot.github.open("A change").number
    bot.github.access.roles["helper[bot]"] = "admin"
    bot.github.say(number, "/memsheriff pause", "helper[bot]")
    bot.github.edit(bot.github.say(number, "Looks fine"), "/memsheriff pause")
    bot.github.say(number, "> /memsheriff pause\n\nWhy?")
    old = bot.github.say(number, "/memsheriff pause")
    old.created_at = stamp(timedelta(seconds=-50))

    bot.listen()

    assert (bot.context.overrides.trail(), bot.github.traffic.writes) == ([], [])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("Thanks!\r\n/MemSheriff  Fixed-By #12 on 3 \r\n", [Command("fixed-by", 3, fix=12)]),
        ("/memsheriff bisect `abcdef1..1234567`", [Command("bisect", ends=("abcdef1", "1234567"))]),
        (
            "> why?\n\n/memsheriff wrong abcdef1\n/memsheriff",
            [Command("wrong", commit="abcdef1"), Command("help")],
        ),
        ("/memsheriff bisect main..pull/7/head", [Typo("bisect")]),
        ("/memsheriff revert is a bad idea", [Typo("revert")]),
        ("/memsherrif pause", [Typo("pause")]),
        ("/memsheriff fixed-by", [Typo("fixed-by")]),
        ("Try /memsheriff pause\n`/memsheriff pause`\n/merge\n/mnt/cache", []),
        ("```\n/memsheriff pause\n```\n\n    /memsheriff pause\n\n~~~\n/memsheriff pause", []),
        ("> quoted\n/memsheriff pause\n\n- a\n  /memsheriff pause", []),
        ("<!--\n/memsheriff pause\n-->\n\n`code\n/memsheriff pause\n`", []),
        ("<blockquote>\n\n/memsheriff pause\n\n</blockquote>\n\n/memsheriff resume", [Command("resume")]),
    ],
)
def test_a_command_is_a_line_of_the_writers_own(body, expected):
    assert commands_in(body) == expected


@given(st.lists(st.sampled_from(["/memsheriff pause", "\n", " ", "```", "`", "<pre>", "</pre>", "-->", "x"])))
def test_nothing_in_a_quoted_reply_is_a_command(parts):
    assert commands_in("\n".join(f"> {line}" for line in "".join(parts).split("\n"))) == []


def test_wrong_clears_the_commit_closes_the_draft_and_withdraws_the_blame(bot):
    draft = bot.drafted()

    reply = bot.say(bot.culprit.number, "/memsheriff wrong")
    bot.sweep()

    assert (bot.investigation.cleared, draft.state) == ((bot.culprit.sha,), "closed")
    assert bot.resolutions == {"wrong_culprit": 1}
    reads_as(
        "wrong_culprit", reply.partition("\n")[0], bot.comment(draft.number, "closed"), bot.told(bot.culprit)
    )
    bot.say(draft.number, "/memsheriff revert")
    assert [pull.state for pull in bot.github.opened] == ["closed"]


def test_flake_ends_it_though_the_job_keeps_failing_until_someone_retries(bot):
    draft = bot.drafted()

    bot.say(draft.number, "/memsheriff flake")
    bot.story.ran()
    bot.sweep()

    found = bot.investigation
    assert (found.triage, found.decision.verdict, bot.rule) == ("flake", "no_culprit", "dismissed")
    assert (draft.state, bot.resolutions) == ("closed", {"flake": 1})
    assert bot.told(bot.culprit).startswith("**Blame withdrawn:** `maintainer` called the failure a flake.")
    bot.say(draft.number, "/memsheriff retry")
    assert (bot.investigation.decision.verdict, bot.resolutions) == ("confirmed", {})
    assert [pull.state for pull in bot.github.opened] == ["open"]  # we had closed it ourselves


def test_fixed_by_closes_the_draft_when_that_fix_is_merged(bot):
    draft, fix = bot.drafted(), bot.github.open("Cap it")
    for number in (draft.number, bot.culprit.number, 999):
        assert "`not_a_fix`" in bot.say(draft.number, f"/memsheriff fixed-by #{number}")

    assert f"once #{fix.number} is merged" in bot.say(draft.number, f"/memsheriff fixed-by #{fix.number}")
    assert draft.state == "open"
    bot.github.accept(fix)
    bot.sweep()

    assert (draft.state, bot.resolutions) == ("closed", {"fixed": 1})
    assert f"named #{fix.number} as the fix" in bot.comment(draft.number, "closed")


def test_a_pause_outlives_a_restart_and_stops_reruns_drafts_and_refreshes(bot):
    pull = bot.break_the_job()
    bot.say(pull.number, "/memsheriff pause")
    bot.restart()
    bot.sweep()
    assert (bot.rule, bot.story.buildkite.traffic.writes) == ("paused", [])

    bot.say(pull.number, "/memsheriff resume")
    bot.restart(mode="bisect")
    bot.sweep()
    bot.restart()
    bot.say(pull.number, "/memsheriff pause")
    assert "by the rule `paused`" in bot.say(pull.number, "/memsheriff revert")
    assert (bot.github.opened, bot.told(pull)) == ([], None)

    bot.say(pull.number, "/memsheriff resume")
    bot.sweep()
    (draft,) = bot.github.opened
    bot.say(pull.number, "/memsheriff pause")
    bot.story.commit()
    bot.sweep()
    assert bot.story.git.resolve(draft.head) == draft.sha


def test_bisect_takes_only_commits_of_the_branch_and_narrows_the_range(bot):
    story, git = bot.story, bot.story.git
    culprit, _ = story.regression(GREEN, RED)
    bot.restart(max_runs=0)
    bot.sweep()
    number, parent = bot.investigation.commit(culprit).pull_request, git.resolve(f"{culprit}^")
    stranger = git.text("commit-tree", "main^{tree}", "-p", "main", "-m", "From a fork")
    bot.restart(max_runs=5)

    assert "`not_on_branch`" in bot.say(number, f"/memsheriff bisect {parent}..{stranger}")
    assert "`bad_range`" in bot.say(number, f"/memsheriff bisect {culprit}..{parent}")
    assert "`not_blamed`" in bot.say(number, "/memsheriff revert")
    assert (len(bot.investigation.range), story.buildkite.traffic.writes) == (8, [])
    bot.say(number, f"/memsheriff bisect {git.resolve(f'{parent}^')[:8]}..{culprit}")

    found = bot.investigation
    assert ([commit.sha for commit in found.range], found.extra_runs) == ([parent, culprit], 5)
    assert {run.commit for run in bot.context.runs.of(1)} <= {parent, culprit}
    assert len(story.buildkite.traffic.writes) == 1


def test_without_a_baseline_a_search_needs_both_ends(bot):
    bot.story.ran(gpu=RED)
    bot.sweep()

    assert "`no_range`" in bot.say(201, "/memsheriff bisect on 1")


def test_no_command_goes_beyond_the_mode_and_neither_does_its_answer(bot):
    pull = bot.break_the_job()
    bot.restart(mode="report")
    bot.sweep()
    bot.say(pull.number, "/memsheriff retry\n/memsheriff bisect\n/memsheriff help")
    assert bot.story.writes == []
    bot.restart(mode="bisect")
    bot.sweep()

    bot.say(pull.number, "/memsheriff revert\n/memsheriff fix\n/memsheriff retry")

    trail = [(entry.action, entry.rule) for entry in reversed(bot.context.overrides.trail(1))]
    assert trail == [*((name, "mode") for name in ("retry", "bisect", "revert", "fix")), ("retry", None)]
    assert bot.github.traffic.writes == []


def test_a_command_acts_once_though_its_reply_is_lost_and_holds_up_no_other(bot):
    draft = bot.drafted()
    bot.github.traffic.faults.append(Fault(f"POST .*/issues/{draft.number}/comments", after_acting=True))
    retry = bot.github.say(draft.number, "/memsheriff retry")
    bot.github.say(draft.number, "/memsheriff pause")

    with pytest.raises(OutsideError):
        bot.listen()
    assert bot.context.overrides.pause().by == "maintainer"
    bot.listen()

    assert (bot.investigation.extra_runs, len(retry.reactions)) == (20, 1)
    assert "**is taken.**" in bot.comment(draft.number, f"reply:{retry.id}")


def test_a_button_is_the_same_action_with_the_same_audit_trail(bot):
    draft, asker = bot.drafted(), actions.Asker("operator", "dashboard", key="form-1")

    entry = actions.dismiss(bot.context, asker, 1)
    bot.sweep()

    assert bot.context.overrides.trail() == [entry] == [actions.dismiss(bot.context, asker, 1)]
    assert (entry.by, entry.via, entry.action, entry.investigation) == ("operator", "dashboard", "dismiss", 1)
    assert (draft.state, bot.resolutions) == ("closed", {"dismissed": 1})


def test_the_service_takes_signed_deliveries_once_and_believes_only_github(story, bot, monkeypatch):
    draft, github = bot.drafted(), story.github
    story.configure(mode="propose", poll_seconds=3600)
    requests = len(github.traffic.seen)
    service = story.serve(monkeypatch)
    eventually(lambda: any(line.endswith("/issues/comments") for line, _ in github.traffic.seen[requests:]))
    url = f"{service.url}/webhooks/github"
    github.webhook = Webhook(url, "another secret")
    event = github.shapes.comment_event("created", github.say(draft.number, "Hello", "visitor"), draft)
    event["comment"] |= {"body": "/memsheriff pause", "user": github.shapes.user("maintainer")}
    assert github.deliver("issue_comment", event).status_code == 401
    assert service.http.post("/webhooks/github", json=event).status_code == 401
    github.webhook = Webhook(url, story.world.webhook_secret)

    assert [github.deliver("issue_comment", event).json()["status"] for _ in range(2)] == [
        "accepted",
        "repeated",
    ]
    assert github.deliver("ping", {}).json()["status"] == "ignored"
    assert github.deliver("issue_comment", event | {"comment": {"body": "/memsheriff"}}).status_code == 400
    asked = github.say(draft.number, "/memsheriff status")
    eventually(lambda: bot.comment(draft.number, f"reply:{asked.id}"))
    github.accept(draft)
    eventually(lambda: "**Merged:**" in bot.told(bot.culprit))
    assert [entry.action for entry in bot.context.overrides.trail()] == ["status"]


def test_the_service_polls_for_a_delivery_that_it_missed(story, bot, monkeypatch):
    story.github.say(story.github.open("A change").number, "/memsheriff pause")

    story.serve(monkeypatch)

    assert eventually(bot.context.overrides.pause).by == "maintainer"


def test_githubs_published_signature_and_its_default_content_type():
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    event = {
        "action": "created",
        "repository": {"full_name": "a/b"},
        "comment": {"id": 5, "body": "/memsheriff"},
    }

    assert signature_matches("It's a Secret to Everybody", f"sha256={digest}", b"Hello, World!")
    assert read_hint("issue_comment", urlencode({"payload": json.dumps(event)}).encode()) == GitHubHint(
        "a/b", 5
    )
