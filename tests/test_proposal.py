"""From a confirmed culprit to one draft pull request."""

from pathlib import Path

import pytest

from driver import GPU, step
from logs import BROKEN, GREEN, RED
from memsheriff.sandbox.faults import Fault
from memsheriff.sandbox.github_shapes import Comment


@pytest.fixture(autouse=True)
def proposing(story):
    story.configure(mode="propose", author="CI Bot <ci@example.org>")


def test_the_draft_holds_a_signed_off_revert_and_the_culprits_pull_request_links_to_it(story):
    story.fetch_over_http()
    culprit, red = story.regression(GREEN, RED, title="Widen the capture")
    main = story.git.resolve("main")

    investigation = story.only(red, "--act")

    (pull,), (comment,) = story.github.opened, story.github.comments
    assert (pull.draft, pull.base, pull.head) == (True, "main", f"memsheriff/revert-{culprit[:12]}")
    assert pull.title == f'Revert "Widen the capture" (#{comment.issue})'
    assert story.github.pulls[comment.issue].sha == culprit
    assert investigation["pull_request"] in comment.body
    assert story.git.text("show", f"{pull.head}:logs/gpu") == GREEN.rstrip()
    signed = story.git.text("log", "-1", "--format=%P|%an <%ae>|%(trailers:key=Signed-off-by)", pull.head)
    assert signed == f"{main}|CI Bot <ci@example.org>|Signed-off-by: CI Bot <ci@example.org>"
    assert story.git.resolve("main") == main
    kept = b"".join(path.read_bytes() for path in Path(".memsheriff").rglob("*") if path.is_file())
    assert story.github.token.encode() not in kept


@pytest.mark.parametrize("after_acting", [False, True])
def test_a_write_whose_answer_is_lost_still_happens_once(story, after_acting):
    _, red = story.short_regression()

    for write in ("POST .*receive-pack", "POST .*/pulls", "POST .*/comments"):
        story.github.traffic.faults.append(lost := Fault(write, after_acting=after_acting))
        assert (story.cli("investigate", red["web_url"], "--act").status, lost.times) == (3, 0)

    assert story.only(red, "--act")["pull_request"]
    assert len(story.github.opened) == len(story.github.comments) == 1


def test_a_closed_draft_is_not_opened_again_even_by_a_new_database(story, monkeypatch):
    _, red = story.short_regression()
    story.only(red, "--act")
    story.github.opened[0].state = "closed"
    writes = story.github.traffic.writes
    monkeypatch.setenv("MEMSHERIFF_DATA_DIR", "another")

    assert story.only(red, "--act")["refusal"]["rule"] == "closed_before"
    (comment,) = story.github.comments
    assert {line.rpartition("/issues")[2] for line in story.github.traffic.writes[len(writes) :]} == {
        f"/comments/{comment.id}"
    }


def test_a_conflict_is_listed_in_a_comment_and_never_resolved(story):
    story.ran(gpu=GREEN, files={"limit.py": "LIMIT = 1\n"})
    story.gated(2)
    story.gated(2, gpu=RED, files={"limit.py": "LIMIT = 2\n"})
    stacked, _ = story.gated(2, files={"limit.py": "LIMIT = 3\n"})

    assert story.only(story.build(), "--act")["refusal"]["rule"] == "conflict"

    (comment,) = story.github.comments
    assert "`limit.py`" in comment.body
    assert stacked in comment.body.partition("Dependents")[2]
    assert story.git.text("branch", "--format=%(refname:short)") == "main"


def test_someone_elses_branch_of_that_name_is_left_alone(story):
    culprit, red = story.short_regression()
    story.git.run("branch", branch := f"memsheriff/revert-{culprit[:12]}", culprit)

    assert story.only(red, "--act")["refusal"]["rule"] == "branch_taken"
    assert (story.git.resolve(branch), story.github.opened) == (culprit, [])


def test_where_drafts_are_refused_no_ordinary_pull_request_is_opened(story):
    _, red = story.short_regression()
    story.github.allows_drafts = False

    assert "Draft pull requests are not supported" in story.only(red, "--act")["refusal"]["detail"]
    assert story.github.opened == []


def test_a_pasted_marker_does_not_silence_the_comment(story):
    culprit, red = story.short_regression()
    story.github.comments.append(Comment(1, 203, f"<!-- memsheriff:{culprit} -->", "contributor"))

    story.only(red, "--act")

    assert [(c.issue, c.author) for c in story.github.comments] == [(203, "contributor"), (203, "memsheriff")]


def test_a_branch_that_recovers_during_the_search_gets_no_revert(story):
    story.configure(mode="bisect")
    culprit, red = story.short_regression()
    story.only(red, "--act")
    story.ran(gpu=GREEN)
    story.configure(mode="propose")

    investigation = story.only(red, "--act")

    assert (investigation["culprits"][0]["sha"], investigation["refusal"]["rule"]) == (culprit, "recovered")
    assert story.github.traffic.writes == []


def test_a_quoted_title_cannot_skip_ci_close_an_issue_or_notify_anyone(story):
    _, red = story.short_regression(title="[skip ci] Fixes #12, thanks @octocat")

    story.only(red, "--act")

    (pull,) = story.github.opened
    for text in (pull.title, story.git.text("log", "-1", "--format=%B", pull.head)):
        assert text.startswith('Revert "Fixes (see) #12, thanks @ octocat"')


def test_a_refused_push_is_a_named_outcome_and_the_author_still_hears(story):
    _, red = story.short_regression()
    story.git.run("config", "receive.hideRefs", "refs/heads/memsheriff")

    investigation = story.only(red, "--act")

    assert (investigation["refusal"]["rule"], investigation["open"]) == ("push_refused", False)
    assert "push_refused" in story.github.comments[0].body


def test_a_number_in_a_subject_leads_to_no_comment_on_an_unrelated_pull_request(story):
    story.configure(mode="propose")
    story.ran(gpu=GREEN)
    story.gated()
    unrelated = max(story.github.pulls)
    story.world.origin.commit(f"Widen the capture (#{unrelated})", {"logs/gpu": RED})

    assert story.only(story.build(), "--act")["pull_request"]
    assert story.github.comments == []


def test_two_investigations_that_reach_one_culprit_make_one_draft_and_one_comment(story, monkeypatch):
    story.configure(mode="bisect")
    story.commit(other=GREEN)
    _, red = story.short_regression(steps=(GPU, step("other")), other=BROKEN)
    assert [found["verdict"] for found in story.investigate(red, "--act")] == ["confirmed"] * 2
    story.configure(mode="propose")

    first, second = story.serve(monkeypatch).finished()

    assert first["pull_request"] == second["pull_request"]
    assert len(story.github.opened) == len(story.github.comments) == 1


def test_a_draft_can_name_a_file_that_is_not_utf_8(bot):
    draft = bot.drafted("Widen the capture", {"caf\udce9.py": "x = 1\n"})

    assert "caf?.py" in draft.body
