"""GitHub's JSON objects, with every field that its published schemas require."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from memsheriff.edges import clock
from memsheriff.sandbox.pipeline import Json, now

_TIME = "%Y-%m-%dT%H:%M:%SZ"


def stamp(later: timedelta = timedelta()) -> str:
    """GitHub's times have whole seconds."""
    return (clock.now() + later).strftime(_TIME)


@dataclass
class Pull:
    number: int
    title: str
    body: str
    head: str
    sha: str
    author: str
    base: str = "main"
    draft: bool = False
    state: str = "open"
    merged: bool = False
    labels: tuple[str, ...] = ()
    fork: str | None = None
    locked: bool = False
    elsewhere: str | None = None  # the repository that it was made against, if this one is a fork of that


@dataclass
class Comment:
    id: int
    issue: int
    body: str
    author: str
    created_at: str = field(default_factory=stamp)
    edited_at: str | None = None
    reactions: list[tuple[str, str]] = field(default_factory=list)  # who, and which

    def edit(self, body: str) -> None:
        self.body, self.edited_at = body, stamp(timedelta(seconds=2))  # no person is quicker than that

    @property
    def updated_at(self) -> str:
        """GitHub stamps a new comment twice, and now and then a second ends in between."""
        second_stamp = datetime.fromisoformat(self.created_at) + timedelta(seconds=self.id % 3 == 0)
        return self.edited_at or second_stamp.strftime(_TIME)


_USER_LINKS = """avatar followers following gists starred subscriptions organizations repos events
    received_events"""
_REPOSITORY_LINKS = """archive assignees blobs branches collaborators comments commits compare contents
    contributors deployments downloads events forks git_commits git_refs git_tags git issue_comment
    issue_events issues keys labels languages merges milestones notifications pulls releases ssh stargazers
    statuses subscribers subscription tags teams trees clone hooks svn"""
_REPOSITORY_COUNTS = (
    "forks forks_count stargazers_count watchers watchers_count size open_issues open_issues_count"
)
_REPOSITORY_FLAGS = "private fork has_issues has_projects has_wiki has_pages has_downloads archived disabled"
_PULL_COUNTS = "comments review_comments commits additions deletions changed_files"
_REACTION_COUNTS = "+1 -1 confused eyes heart hooray laugh rocket total_count"
_ISSUE_FIELDS = """id node_id number title body state locked labels user assignee milestone author_association
    html_url created_at updated_at closed_at"""
_PULL_LINKS = "comments commits statuses html issue review_comments review_comment self"


def _links(base: str, names: str) -> Json:
    return {f"{name}_url": f"{base}/{name}" for name in names.split()}


class Shapes:
    """PyGithub follows the addresses in an answer, so they must be the stand-in's own."""

    def __init__(self, url: str, name: str) -> None:
        self._url, self._name = url, name
        self._api, self._web = f"{url}/repos/{name}", f"{url}/{name}"

    def user(self, login: str) -> Json:
        api = f"{self._url}/users/{login}"
        own = {
            "login": login,
            "id": 1,
            "node_id": "U_1",
            "gravatar_id": "",
            "type": "Bot" if login.endswith("[bot]") else "User",
            "site_admin": False,
        }
        return own | {"url": api, "html_url": f"{self._url}/{login}"} | _links(api, _USER_LINKS)

    def profile(self, login: str) -> Json:
        unknown = dict.fromkeys(("name", "company", "blog", "location", "email", "hireable", "bio"))
        counts = dict.fromkeys(("public_repos", "public_gists", "followers", "following"), 0)
        return self.user(login) | unknown | counts | {"created_at": now(), "updated_at": now()}

    def repository(self) -> Json:
        owner, _, name = self._name.partition("/")
        return {
            "id": 1,
            "node_id": "R_1",
            "name": name,
            "full_name": self._name,
            "owner": self.user(owner),
            "url": self._api,
            "html_url": self._web,
            "default_branch": "main",
            **_links(self._api, _REPOSITORY_LINKS),
            **dict.fromkeys(_REPOSITORY_COUNTS.split(), 0),
            **dict.fromkeys(_REPOSITORY_FLAGS.split(), False),
            **dict.fromkeys(("description", "license", "mirror_url", "homepage", "language")),
            **dict.fromkeys(("pushed_at", "created_at", "updated_at"), now()),
        }

    def pull_in_list(self, pull: Pull) -> Json:
        api = f"{self._api}/pulls/{pull.number}"
        return {
            "id": pull.number,
            "node_id": f"PR_{pull.number}",
            "number": pull.number,
            "locked": pull.locked,
            "title": pull.title,
            "body": pull.body,
            "state": pull.state,
            "draft": pull.draft,
            "url": api,
            "html_url": f"{self._web}/pull/{pull.number}",
            "user": self.user(pull.author),
            **_links(api, "diff patch commits review_comments review_comment comments statuses"),
            **dict.fromkeys(("milestone", "assignee", "auto_merge")),
            **dict.fromkeys(("created_at", "updated_at"), now()),
            "issue_url": f"{self._api}/issues/{pull.number}",
            "closed_at": now() if pull.state == "closed" else None,
            "merged_at": now() if pull.merged else None,
            "merge_commit_sha": pull.sha if pull.merged else None,
            "labels": list(map(self._label, pull.labels)),
            "author_association": "CONTRIBUTOR",
            "head": self._branch(pull.head, pull.sha, pull.fork),
            "base": self._branch(pull.base, pull.sha, pull.elsewhere),
            "_links": {name: {"href": f"{api}/{name}"} for name in _PULL_LINKS.split()},
        }

    def pull(self, pull: Pull) -> Json:
        merging = {"merged": pull.merged, "mergeable": None, "mergeable_state": "unknown", "merged_by": None}
        counts = dict.fromkeys(_PULL_COUNTS.split(), 0)
        return self.pull_in_list(pull) | merging | counts | {"maintainer_can_modify": False}

    def comment(self, comment: Comment) -> Json:
        return {
            "id": comment.id,
            "node_id": f"IC_{comment.id}",
            "body": comment.body,
            "user": self.user(comment.author),
            "author_association": "CONTRIBUTOR",
            "created_at": comment.created_at,
            "updated_at": comment.updated_at,
            "url": f"{self._api}/issues/comments/{comment.id}",
            "html_url": f"{self._web}/pull/{comment.issue}#issuecomment-{comment.id}",
            "issue_url": f"{self._api}/issues/{comment.issue}",
        }

    def reaction(self, login: str, content: str) -> Json:
        return {"id": 1, "node_id": "RE_1", "user": self.user(login), "content": content, "created_at": now()}

    def permission(self, login: str, role: str) -> Json:
        legacy = {"maintain": "write", "triage": "read"}.get(role, role)
        return {"permission": legacy, "role_name": role, "user": self.user(login) | {"role_name": role}}

    def installation(self, number: int, owner: str, slug: str) -> Json:
        return {
            **dict.fromkeys(("id", "app_id", "target_id"), number),
            "account": self.user(owner),
            "app_slug": slug,
            "target_type": "Organization",
            "repository_selection": "selected",
            "permissions": {"contents": "write", "pull_requests": "write", "issues": "write"},
            "events": ["issue_comment", "pull_request"],
            **_links(f"{self._url}/app/installations/{number}", "access_tokens repositories html"),
            **dict.fromkeys(("created_at", "updated_at"), now()),
            **dict.fromkeys(("single_file_name", "suspended_by", "suspended_at")),
        }

    def comment_event(self, action: str, comment: Comment, pull: Pull) -> Json:
        api, listed = f"{self._api}/issues/{pull.number}", self.pull_in_list(pull)
        reactions = {"reactions": dict.fromkeys(_REACTION_COUNTS.split(), 0) | {"url": f"{api}/reactions"}}
        issue = {
            **{name: listed[name] for name in _ISSUE_FIELDS.split()},
            **_links(api, "comments events labels repository"),
            **reactions,
            "url": api,
            "comments": 0,
            "assignees": [],
            "active_lock_reason": None,
            "pull_request": {name: listed[name] for name in ("url", "html_url", "diff_url", "patch_url")},
        }
        own = self.comment(comment) | reactions | {"performed_via_github_app": None}
        return self._event(action, comment.author) | {"issue": issue, "comment": own}

    def pull_event(self, action: str, pull: Pull, sender: str) -> Json:
        return self._event(action, sender) | {"number": pull.number, "pull_request": self.pull(pull)}

    def _event(self, action: str, sender: str) -> Json:
        return {"action": action, "repository": self.repository(), "sender": self.user(sender)}

    def _label(self, name: str) -> Json:
        own = {"id": 1, "node_id": "LA_1", "name": name, "color": "ededed", "default": False}
        unknown = dict.fromkeys(("description", "archived_at", "archived_by"))
        return own | unknown | {"url": f"{self._api}/labels/{name}"}

    def _branch(self, ref: str, sha: str, fork: str | None = None) -> Json:
        owner = (fork or self._name).partition("/")[0]
        return {
            "label": f"{owner}:{ref}",
            "ref": ref,
            "sha": sha,
            "user": self.user(owner),
            "repo": Shapes(self._url, fork or self._name).repository(),
        }
