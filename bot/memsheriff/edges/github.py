"""The few GitHub calls that memsheriff makes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import requests
from github import Auth, Github, GithubException
from github.PullRequest import PullRequest as PullRequestObject
from github.Repository import Repository

from memsheriff.errors import OutsideError, RejectedError
from memsheriff_probes.logs.errors import excerpt


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str


class GitHub:
    def __init__(self, api_url: str, token: str | None, repository: str) -> None:
        self._api_url, self._token, self._name = api_url.rstrip("/"), token, repository

    def merged_by(self, sha: str) -> int | None:
        """The pull request that brought a commit to its branch."""
        with self._session("find the commit's pull request") as (_, repository):
            pulls = repository.get_commit(sha).get_pulls()
            return next((pull.number for pull in pulls if pull.merged_at), None)

    def find_pull_request(self, branch: str) -> PullRequest | None:
        """Closed ones count: what a maintainer has closed is never opened again."""
        with self._session("list pull requests") as (_, repository):
            owner = self._name.partition("/")[0]
            return next(map(_pull_request, repository.get_pulls(state="all", head=f"{owner}:{branch}")), None)

    def open_draft(self, *, branch: str, base: str, title: str, body: str) -> PullRequest:
        with self._session("open a draft pull request") as (_, repository):
            return _pull_request(repository.create_pull(base, branch, title=title, body=body, draft=True))

    def comment_once(self, number: int, marker: str, body: str) -> None:
        """Posts `body` unless one of our own comments already holds the hidden `marker`."""
        with self._session(f"comment on #{number}") as (client, repository):
            issue = repository.get_issue(number)
            authors = {comment.user.login for comment in issue.get_comments() if marker in comment.body}
            # Anyone can paste the marker.
            if not authors or client.get_user().login not in authors:
                issue.create_comment(f"{body}\n\n{marker}")

    @contextmanager
    def _session(self, purpose: str) -> Iterator[tuple[Github, Repository]]:
        """A client for each call, since PyGithub's is not thread-safe."""
        if not self._token:
            raise OutsideError(f"cannot {purpose}: MEMSHERIFF_GITHUB_TOKEN is not set")
        client = Github(
            auth=Auth.Token(self._token),
            base_url=self._api_url,
            api_version="2022-11-28",
            user_agent="memsheriff",
            per_page=100,
            lazy=True,
            retry=None,  # the default repeats a POST, which would open the pull request twice
        )
        try:
            yield client, client.get_repo(self._name)
        except GithubException as error:
            raise _failure(error, purpose) from error
        except requests.RequestException as error:
            raise OutsideError(f"cannot reach GitHub to {purpose}: {type(error).__name__}") from error
        finally:
            client.close()


def _pull_request(pull: PullRequestObject) -> PullRequest:
    return PullRequest(pull.number, pull.html_url)


def _failure(error: GithubException, purpose: str) -> OutsideError:
    data = error.data if isinstance(error.data, dict) else {}
    causes = [
        str(
            entry.get("message") or f"{entry.get('field')} is {entry.get('code')}"
            if isinstance(entry, dict)
            else entry
        )
        for entry in data.get("errors") or []
    ]
    detail = excerpt("; ".join(causes) or str(data.get("message") or "no reason given"))
    message = f"GitHub answered {error.status} when asked to {purpose}: {detail}"
    # A new token or the end of a rate limit cures the others, so they are tried again.
    is_final = error.status in (404, 410, 422) or (error.status == 403 and "locked" in detail.lower())
    return RejectedError(message, error.status) if is_final else OutsideError(message)
