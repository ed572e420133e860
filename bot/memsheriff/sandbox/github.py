"""The GitHub stand-in: its REST API and git over HTTP, on one real repository and its forks."""

from dataclasses import replace

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from memsheriff.sandbox.faults import Traffic
from memsheriff.sandbox.github_access import Access
from memsheriff.sandbox.github_forge import Forge
from memsheriff.sandbox.github_git import answer_git
from memsheriff.sandbox.github_shapes import Comment, Pull
from memsheriff.sandbox.origin import Origin
from memsheriff.sandbox.pipeline import Json
from memsheriff.sandbox.routes import Endpoint, Refusal, new_app, number_in, payload_of

_LONGEST_BODY = 65536
_LONGEST_TITLE = 256
# By the first word of a path. Every conversation here is a pull request's.
_NEEDS = {"compare": "contents", "collaborators": "metadata"}
_REACTIONS = ("+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes")


class GitHubStandIn(Forge):
    token = "sandbox-github-token"
    login = "memsheriff"

    def __init__(self, origin: Origin, url: str) -> None:
        super().__init__(origin, url)
        self.access = Access(self.token, self.login)
        self.traffic = Traffic()
        self.received: list[Json] = []  # the body of each write
        self.allows_drafts = True
        self.former_name: str | None = None  # of the repository, before it was renamed

    @property
    def opened(self) -> list[Pull]:
        """The pull requests that came through the API."""
        return [pull for pull in list(self.pulls.values()) if pull.author.removesuffix("[bot]") == self.login]

    def app(self) -> Starlette:
        name, pull, comment = self.origin.name, "{number:int}", "/issues/comments/{comment:int}"
        own = (
            ("GET", "/pulls", self._list_pulls),
            ("POST", "/pulls", self._open_pull),
            ("GET", f"/pulls/{pull}", self._read_pull),
            ("PATCH", f"/pulls/{pull}", self._change_pull),
            ("GET", "/compare/{ends:path}", self._compare),
            ("GET", "/commits/{sha}/pulls", self._pulls_of_commit),
            ("GET", "/collaborators/{login}/permission", self._permission),
            ("GET", "/issues/comments", self._list_all_comments),
            ("GET", comment, self._read_comment),
            ("PATCH", comment, self._edit_comment),
            ("DELETE", comment, self._delete_comment),
            ("POST", f"{comment}/reactions", self._react),
            ("GET", f"/issues/{pull}/comments", self._list_comments),
            ("POST", f"/issues/{pull}/comments", self._add_comment),
        )
        counted, admitted = [self.access.count], [self.access.count, self._admit]
        api = [
            *(Endpoint(method, f"/repos/{name}{path}", answer, admitted) for method, path, answer in own),
            Endpoint("GET", "/user", self._user, counted),
            Endpoint("GET", "/repos/{owner}/{name}/installation", self._installation, counted),
            Endpoint("POST", "/app/installations/{number:int}/access_tokens", self._mint, counted),
        ]
        on_enterprise_server = [replace(endpoint, path=f"/api/v3{endpoint.path}") for endpoint in api]
        others = [
            Endpoint("GET POST PATCH", "/repos/{owner}/{name}/{rest:path}", self._moved),
            Endpoint("GET POST", "/{owner}/{name}.git/{rest:path}", self._git),
            Endpoint("GET", f"/{name}/pull/{pull}", self._pull_page),
            Endpoint("GET", f"/{name}/commit/{{sha}}", self._commit_page),
        ]
        return new_app(self.traffic, [*api, *on_enterprise_server, *others])

    def _admit(self, request: Request) -> None:
        request.state.login = self.access.caller(request, self.origin.name)
        word = request.url.path.partition(f"/{self.origin.name}/")[2].partition("/")[0]
        self.access.require(_NEEDS.get(word, "pull_requests"), to_write=request.method != "GET")

    def _moved(self, request: Request) -> Response:
        if "{owner}/{name}".format_map(request.path_params) != self.former_name:
            raise Refusal(404, "Not Found")
        url = str(request.url.replace(path=f"/repos/{self.origin.name}/{request.path_params['rest']}"))
        status = 301 if request.method == "GET" else 307
        return JSONResponse({"message": "Moved Permanently", "url": url}, status, {"Location": url})

    def _now_called(self, request: Request) -> str:
        name = "{owner}/{name}".format_map(request.path_params)
        return self.origin.name if name == self.former_name else name

    def _user(self, request: Request) -> Json:
        return self.shapes.profile(self.access.caller(request, ""))  # an App's token has no user

    def _installation(self, request: Request) -> Json:
        app, repository = self.access.as_app(request), self._now_called(request)
        if repository not in app.installed_on:
            raise Refusal(404, "Not Found")
        number = app.installed_on.index(repository) + 1
        return self.shapes.installation(number, request.path_params["owner"], app.slug)

    def _mint(self, request: Request) -> Response:
        app, names = self.access.as_app(request), payload_of(request).get("repositories", [])
        return JSONResponse(self.access.mint(app, request.path_params["number"], names), 201)

    def _permission(self, request: Request) -> Json:
        login = request.path_params["login"]
        return self.shapes.permission(login, self.access.roles.get(login, "read"))  # the repository is public

    def _list_pulls(self, request: Request) -> Response:
        query = request.query_params
        state, head, base = query.get("state", "open"), query.get("head"), query.get("base")
        pulls = [
            p for p in list(self.pulls.values())[::-1] if state in ("all", p.state) and base in (None, p.base)
        ]
        if head and ":" in head:  # without the owner, GitHub ignores the filter
            pulls = [p for p in pulls if head == f"{(p.fork or self.origin.name).partition('/')[0]}:{p.head}"]
        return _paged(request, [self.shapes.pull_in_list(pull) for pull in pulls])

    def _pulls_of_commit(self, request: Request) -> Response:
        sha = request.path_params["sha"]
        return _paged(
            request, [self.shapes.pull_in_list(p) for p in list(self.pulls.values()) if p.sha == sha]
        )

    def _compare(self, request: Request) -> Json:
        shas = [self.origin.git.find(end) or "" for end in request.path_params["ends"].split("...")]
        if not (all(shas) and (base := self.origin.git.run("merge-base", *shas, tolerate=[1])[1])):
            raise Refusal(404, "Not Found")
        return {"merge_base_commit": {"sha": base.decode().strip()}}

    def _read_pull(self, request: Request) -> Json:
        pull = self._pull(request)
        if pull.state == "open":
            pull.sha = self.head_of(pull) or pull.sha
        return self.shapes.pull(pull)

    def _open_pull(self, request: Request) -> Response:
        self.received.append(payload := payload_of(request))
        (owner, _, head), base = payload["head"].rpartition(":"), payload["base"]
        body, fork = _body_of(payload, "PullRequest"), self._fork_of(owner, payload)
        if len(payload["title"]) > _LONGEST_TITLE:
            message = f"title is too long (maximum is {_LONGEST_TITLE} characters)"
            raise _invalid("Issue", code="custom", field="title", message=message)
        with self._lock:
            pull = Pull(self._next_number(), payload["title"], body, head, "", request.state.login, base)
            pull = replace(pull, draft=payload.get("draft", False), fork=fork)
            if not (sha := self.head_of(pull)):
                raise _invalid("PullRequest", field="head", code="invalid")
            if any((p.fork, p.head, p.state) == (fork, head, "open") for p in self.pulls.values()):
                raise _invalid(
                    "PullRequest", code="custom", message=f"A pull request already exists for {head}."
                )
            if self.origin.git.is_ancestor(sha, f"refs/heads/{base}"):
                raise _invalid("PullRequest", code="custom", message=f"No commits between {base} and {head}")
            if pull.draft and not self.allows_drafts:
                raise _invalid("PullRequest", code="custom", message="Draft pull requests are not supported")
            pull = self.pulls[pull.number] = replace(pull, sha=sha)
        return JSONResponse(self.shapes.pull(pull), 201)

    def _fork_of(self, owner: str, payload: Json) -> str | None:
        own_owner, _, name = self.origin.name.partition("/")
        fork = str(payload.get("head_repo") or f"{owner or own_owner}/{name}")
        if fork == self.origin.name:
            return None
        if not self.origin.repository(fork).path.is_dir():
            raise _invalid("PullRequest", field="head", code="invalid")
        if payload.get("maintainer_can_modify", True) and not self.access.owns_fork:
            message = "fork_collab Fork collab can't be granted by someone without permission"
            raise _invalid("PullRequest", field="fork_collab", code="custom", message=message)
        return fork

    def _change_pull(self, request: Request) -> Json:
        self.received.append(payload := payload_of(request))
        pull = self._pull(request)
        pull.body = _body_of({"body": pull.body} | payload, "PullRequest")
        pull.title = payload.get("title", pull.title)
        pull.state = pull.state if pull.merged else payload.get("state", pull.state)
        return self.shapes.pull(pull)

    def _list_comments(self, request: Request) -> Response:
        issue = self._pull(request).number
        return _paged(request, [self.shapes.comment(c) for c in self.comments if c.issue == issue])

    def _list_all_comments(self, request: Request) -> Response:
        changed = [c for c in self.comments if c.updated_at >= request.query_params.get("since", "")]
        return _paged(request, [self.shapes.comment(comment) for comment in changed])

    def _read_comment(self, request: Request) -> Json:
        return self.shapes.comment(self._comment(request))

    def _add_comment(self, request: Request) -> Response:
        self.received.append(payload := payload_of(request))
        if (pull := self._pull(request)).locked:
            raise Refusal(403, "Unable to create comment because issue is locked.")
        comment = self.say(pull.number, _body_of(payload, "IssueComment"), request.state.login)
        return JSONResponse(self.shapes.comment(comment), 201)

    def _edit_comment(self, request: Request) -> Json:
        self.received.append(payload := payload_of(request))
        self.edit(found := self._comment(request), _body_of(payload, "IssueComment"))
        return self.shapes.comment(found)

    def _delete_comment(self, request: Request) -> Response:
        self.comments.remove(self._comment(request))
        return Response(status_code=204)

    def _react(self, request: Request) -> Response:
        self.received.append(payload := payload_of(request))
        reactions, reaction = self._comment(request).reactions, (request.state.login, payload["content"])
        if reaction[1] not in _REACTIONS:
            raise _invalid("Reaction", field="content", code="invalid")
        if is_new := reaction not in reactions:
            reactions.append(reaction)
        return JSONResponse(self.shapes.reaction(*reaction), 201 if is_new else 200)

    def _git(self, request: Request) -> Response:
        return answer_git(self.origin, self.access, request, self._now_called(request))

    def _pull_page(self, request: Request) -> Response:
        pull = self._pull(request)
        comments = [
            f"{comment.author} commented:\n{comment.body}"
            for comment in self.comments
            if comment.issue == pull.number
        ]
        return PlainTextResponse(
            "\n\n".join([f"Sandbox #{pull.number}: {pull.title}", pull.body, *comments, self._show(pull.sha)])
        )

    def _commit_page(self, request: Request) -> Response:
        return PlainTextResponse(self._show(request.path_params["sha"]))

    def _show(self, name: str) -> str:
        if sha := self.origin.git.find(name):
            return self.origin.git.text("show", sha)
        raise Refusal(404, "Not Found")

    def _pull(self, request: Request) -> Pull:
        if pull := self.pulls.get(request.path_params["number"]):
            return pull
        raise Refusal(404, "Not Found")

    def _comment(self, request: Request) -> Comment:
        if comment := next((c for c in self.comments if c.id == request.path_params["comment"]), None):
            return comment
        raise Refusal(404, "Not Found")


def _invalid(resource: str, **entry: str) -> Refusal:
    documentation = "https://docs.github.com/rest"
    errors = [{"resource": resource, **entry}]
    return Refusal(
        422, {"message": "Validation Failed", "errors": errors, "documentation_url": documentation}
    )


def _body_of(payload: Json, resource: str) -> str:
    if len(body := str(payload.get("body") or "")) > _LONGEST_BODY:
        message = f"body is too long (maximum is {_LONGEST_BODY} characters)"
        raise _invalid(resource, code="custom", field="body", message=message)
    return body


def _paged(request: Request, items: list[Json]) -> Response:
    page, size = number_in(request, "page", 1), min(100, number_in(request, "per_page", 30))
    following = request.url.include_query_params(page=page + 1)
    headers = {"Link": f'<{following}>; rel="next"'} if len(items) > page * size else {}
    return JSONResponse(items[(page - 1) * size : page * size], headers=headers)
