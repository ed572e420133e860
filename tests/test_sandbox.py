"""The stand-ins behave as the services' documents say, or the other tests would prove little."""

import httpx
import pytest
from github import Auth
from githubkit_schemas.v2022_11_28 import models

from driver import job_of
from logs import GREEN
from maintainer import install_app
from memsheriff.sandbox.buildkite import Limit


@pytest.fixture
def github(story):
    base = f"{story.github.url}/repos/{story.world.origin.name}"
    with httpx.Client(base_url=base, headers={"Authorization": f"Bearer {story.github.token}"}) as client:
        yield client


@pytest.fixture
def buildkite(story):
    with httpx.Client(
        base_url=story.pipeline.api_url, headers={"Authorization": f"Bearer {story.buildkite.token}"}
    ) as client:
        yield client


def conforms(model, response, many=False):
    """These models are generated from GitHub's OpenAPI description."""
    assert response.is_success or model is models.ValidationError
    items = response.json() if many else [response.json()]
    return bool([model.model_validate(item) for item in items])


def test_githubs_answers_match_its_published_schemas(story, github):
    first, second = story.commit(), story.commit()
    story.git.run("branch", "change", second)
    story.git.run("update-ref", "refs/heads/main", first)
    draft = {"title": "A draft", "head": "change", "base": "main", "body": "Why", "draft": True}

    assert conforms(models.PullRequest, github.post("/pulls", json=draft))
    assert conforms(models.PullRequestSimple, github.get("/pulls?state=all"), many=True)
    assert conforms(models.PullRequestSimple, github.get(f"/commits/{first}/pulls"), many=True)
    assert conforms(models.IssueComment, github.post("/issues/201/comments", json={"body": "Hello"}))
    assert conforms(models.IssueComment, github.get("/issues/201/comments"), many=True)
    assert conforms(models.PublicUser, github.get(f"{story.github.url}/user"))
    for change in ({}, {"head": "main"}, {"head": "gone"}):
        refused = github.post("/pulls", json=draft | change)
        assert (refused.status_code, conforms(models.ValidationError, refused)) == (422, True)


def test_so_do_its_answers_about_people_comments_and_apps(story, github, monkeypatch):
    story.github.merge("A change", labels=("bug",))
    pull = story.github.open("Another")
    path = f"/issues/comments/{story.github.say(pull.number, 'Hello').id}"
    key = install_app(story, monkeypatch)
    as_app = {"Authorization": f"Bearer {Auth.AppAuth('7', key).token}"}
    mint = f"{story.github.url}/app/installations/1/access_tokens"

    assert conforms(models.PullRequest, github.get("/pulls/201"))
    assert conforms(models.PullRequest, github.patch(f"/pulls/{pull.number}", json={"state": "closed"}))
    assert conforms(models.IssueComment, github.get(path))
    assert conforms(models.IssueComment, github.patch(path, json={"body": "Changed"}))
    assert conforms(models.IssueComment, github.get("/issues/comments?since=2020-01-01T00:00:00Z"), many=True)
    assert conforms(
        models.RepositoryCollaboratorPermission, github.get("/collaborators/maintainer/permission")
    )
    first, again = (github.post(f"{path}/reactions", json={"content": "+1"}) for _ in range(2))
    assert (conforms(models.Reaction, first), first.status_code, again.status_code) == (True, 201, 200)
    assert conforms(models.Installation, github.get("/installation", headers=as_app))
    minted = github.post(mint, headers=as_app)
    assert conforms(models.InstallationToken, minted)
    assert github.post(mint).status_code == github.get("/pulls", headers=as_app).status_code == 401
    as_installation = {"Authorization": f"token {minted.json()['token']}"}
    assert github.get(f"{story.github.url}/user", headers=as_installation).status_code == 403


def test_so_do_its_webhooks(story):
    shapes, pull = story.github.shapes, story.github.open("A change")
    comment = story.github.say(pull.number, "Hello")

    assert models.WebhookIssueCommentCreated.model_validate(shapes.comment_event("created", comment, pull))
    assert models.WebhookPullRequestClosed.model_validate(shapes.pull_event("closed", pull, "maintainer"))


def test_what_memsheriff_sends_matches_them_too(story, bot):
    bot.say(bot.drafted().number, "/memsheriff flake")

    comment = models.ReposOwnerRepoIssuesIssueNumberCommentsPostBody
    schemas = (
        *(models.ReposOwnerRepoPullsPostBody, comment),
        models.ReposOwnerRepoIssuesCommentsCommentIdReactionsPostBody,
        *(comment, models.ReposOwnerRepoPullsPullNumberPatchBody),
        *(models.ReposOwnerRepoIssuesCommentsCommentIdPatchBody, comment),
    )
    for schema, payload in zip(schemas, story.github.received, strict=True):
        assert schema.model_validate(payload).model_dump(exclude_unset=True) == payload


def test_buildkite_frames_its_logs_and_names_its_limits(story, buildkite):
    build = story.ran(gpu=GREEN)
    job = f"/builds/{build['number']}/jobs/{job_of(build)['id']}"

    raw = buildkite.get(f"{job}/log", headers={"Accept": "text/plain"}).content
    assert (raw[:7], raw[-3:]) == (b"\x1b_bk;t=", b"\r\r\n")
    assert buildkite.get(f"{job}/log").json()["size"] == len(raw)

    story.buildkite.limits["rest_user"] = Limit(1)
    assert buildkite.get("/builds").headers["RateLimit-User-Remaining"] == "0"
    assert buildkite.get("/builds").json()["scope"] == "rest_user"
