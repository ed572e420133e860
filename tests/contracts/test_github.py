"""The GitHub client against GitHub's REST API."""

from datetime import UTC, datetime, timedelta

import pytest

from memsheriff.edges.github import client
from memsheriff.model.errors import RejectedError
from memsheriff.model.proposals import PullState


def comments_on(repository, pull):
    recent = repository.client.comments_since(datetime.now(UTC) - timedelta(minutes=10))
    return [comment for comment in recent if comment.issue == pull.number]


def texts_on(repository, pull):
    return sorted(comment.body.split()[0] for comment in comments_on(repository, pull))


def test_a_draft_is_found_by_its_number_and_its_branch_even_when_closed(repository):
    github, sha = repository.client, repository.push()
    assert github.find_pull_request(repository.branch) is None

    number = repository.open(title="Fit " * 70, body="Why").number

    pull = github.pull_request(number)
    assert (pull.draft, pull.state, pull.body, pull.head.sha) == (True, PullState.OPEN, "Why", sha)
    assert pull.title.split() == ["Fit"] * 64
    repository.until(lambda: number in [one.number for one in github.open_pull_requests()])
    github.close(number)
    repository.until(lambda: number not in [one.number for one in github.open_pull_requests()])
    found = github.find_pull_request(repository.branch)
    assert (found.number, found.state) == (number, PullState.CLOSED)
    assert github.pull_request(number + 1_000_000) is None


def test_a_pull_request_without_a_branch_or_a_commit_is_refused_and_so_is_a_second(repository):
    with pytest.raises(RejectedError, match="head is invalid"):
        repository.open()

    repository.mirror.push(repository.tip, repository.branch, replacing=None)
    with pytest.raises(RejectedError, match="No commits between"):
        repository.open()

    repository.draft()
    with pytest.raises(RejectedError, match="already exists"):
        repository.open()


def test_a_commit_leads_to_the_pull_request_that_merged_it_and_to_its_merge_base(repository):
    github, unmerged = repository.client, repository.draft().head.sha

    assert github.merged_by(repository.tip).state is PullState.MERGED
    assert github.merged_by(unmerged) is None
    assert github.merge_base(unmerged) == repository.tip
    assert github.merge_base(repository.commit()) is None


def test_our_comment_is_edited_in_place_even_on_a_later_page(repository, monkeypatch):
    monkeypatch.setattr(client, "_PAGE", 2)
    github, pull = repository.client, repository.draft()
    for name in ("a", "b", "c"):
        github.keep_comment(pull.number, name, "First")

    github.keep_comment(pull.number, "c", "Second")

    repository.until(lambda: "Second" in texts_on(repository, pull))
    assert texts_on(repository, pull) == ["First", "First", "Second"]
    assert not list(github.comments_since(datetime.now(UTC) + timedelta(hours=1)))


def test_a_new_comment_is_ours_unedited_and_takes_a_reaction_twice(repository, monkeypatch):
    github, pull = repository.client, repository.draft()
    github.keep_comment(pull.number, "note", "Hello")
    (listed,) = repository.until(lambda: comments_on(repository, pull))

    comment = github.comment(listed.id)

    assert (comment.issue, github.is_ours(comment), comment.is_edited) == (pull.number, True, False)
    for swallowed in ("RejectedError", "DeniedError"):  # so that a refusal shows
        monkeypatch.setattr(client, swallowed, ())
    for _ in range(2):
        github.react(comment.id, "eyes")


def test_a_comment_that_is_sent_twice_is_made_twice_and_can_be_deleted(repository, monkeypatch):
    github, pull = repository.client, repository.draft()
    with monkeypatch.context() as blind:
        blind.setattr(github, "is_ours", lambda _comment: False)
        for text in ("First", "Second"):
            github.keep_comment(pull.number, "note", text)
    _, repeat = both = repository.until(lambda: len(found := comments_on(repository, pull)) == 2 and found)

    github.remove_repeats(both)

    repository.until(lambda: texts_on(repository, pull) == ["First"])
    with pytest.raises(client.NotYetError):
        github.comment(repeat.id)


def test_a_comment_past_the_limit_is_refused_for_good(repository):
    with pytest.raises(RejectedError, match="too long"):
        repository.client.keep_comment(repository.draft().number, "note", "x" * 300_000)


def test_only_a_collaborator_may_write(repository):
    assert repository.client.may_write(repository.login) is True
    assert repository.client.may_write("ghost") is False  # GitHub's own name for deleted accounts
