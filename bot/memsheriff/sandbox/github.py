"""The GitHub stand-in: its REST API and git over HTTP, on one real repository and its forks."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from memsheriff.sandbox.faults import Traffic
from memsheriff.sandbox.github_access import Access
from memsheriff.sandbox.github_forge import Forge
from memsheriff.sandbox.github_git import answer_git
from memsheriff.sandbox.github_shapes import Comment, Pull
from memsheriff.sandbox.origin import Origin
from memsheriff.sandbox.pipeline import Json

_LONGEST_BODY = 65536
_LONGEST_TITLE = 256
# By the first word of a path. Every conversation here is a pull request's.
_NEEDS = {"compare": "contents", "collaborators": "metadata"}
_REACTIONS = ("+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes")
_Payload = Annotated[Json, Body()]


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

    def app(self) -> FastAPI:
        name = self.origin.name
        own = APIRouter(prefix=f"/repos/{name}", dependencies=[Depends(self._admit)])
        own.get("/pulls")(self._list_pulls)
        own.post("/pulls", status_code=201)(self._open_pull)
        own.get("/pulls/{number}")(self._read_pull)
        own.patch("/pulls/{number}")(self._change_pull)
        own.get("/compare/{ends:path}")(self._compare)
        own.get("/commits/{sha}/pulls")(self._pulls_of_commit)
        own.get("/collaborators/{login}/permission")(self._permission)
        own.get("/issues/comments")(self._list_all_comments)
        own.get("/issues/comments/{comment}")(self._read_comment)
        own.patch("/issues/comments/{comment}")(self._edit_comment)
        own.delete("/issues/comments/{comment}", status_code=204)(self._delete_comment)
        own.post("/issues/comments/{comment}/reactions")(self._react)
        own.get("/issues/{number}/comments")(self._list_comments)
        own.post("/issues/{number}/comments", status_code=201)(self._add_comment)
        api = APIRouter(dependencies=[Depends(self.access.count)])
        api.include_router(own)
        api.get("/user")(self._user)
        api.get("/repos/{owner}/{name}/installation")(self._installation)
        api.post("/app/installations/{number}/access_tokens", status_code=201)(self._mint)
        app = self.traffic.new_app()
        app.include_router(api)
        app.include_router(api, prefix="/api/v3")  # where GitHub Enterprise Server has it
        app.api_route("/repos/{owner}/{name}/{rest:path}", methods=["GET", "POST", "PATCH"])(self._moved)
        app.api_route("/{owner}/{name}.git/{rest:path}", methods=["GET", "POST"])(self._git)
        app.get(f"/{name}/pull/{{number}}")(self._pull_page)
        app.get(f"/{name}/commit/{{sha}}")(self._commit_page)
        return app

    def _admit(self, request: Request) -> None:
        request.state.login = self.access.caller(request, self.origin.name)
        word = request.url.path.partition(f"/{self.origin.name}/")[2].partition("/")[0]
        self.access.require(_NEEDS.get(word, "pull_requests"), to_write=request.method != "GET")

    def _moved(self, request: Request, owner: str, name: str, rest: str) -> Response:
        if f"{owner}/{name}" != self.former_name:
            raise HTTPException(404, "Not Found")
        url = str(request.url.replace(path=f"/repos/{self.origin.name}/{rest}"))
        status = 301 if request.method == "GET" else 307
        return JSONResponse({"message": "Moved Permanently", "url": url}, status, {"Location": url})

    def _now_called(self, owner: str, name: str) -> str:
        return self.origin.name if f"{owner}/{name}" == self.former_name else f"{owner}/{name}"

    def _user(self, request: Request) -> Json:
        return self.shapes.profile(self.access.caller(request, ""))  # an App's token has no user

    def _installation(self, request: Request, owner: str, name: str) -> Json:
        app, repository = self.access.as_app(request), self._now_called(owner, name)
        if repository not in app.installed_on:
            raise HTTPException(404, "Not Found")
        return self.shapes.installation(app.installed_on.index(repository) + 1, owner, app.slug)

    def _mint(self, request: Request, number: int, payload: Annotated[Json | None, Body()] = None) -> Json:
        return self.access.mint(self.access.as_app(request), number, (payload or {}).get("repositories", []))

    def _permission(self, login: str) -> Json:
        return self.shapes.permission(login, self.access.roles.get(login, "read"))  # the repository is public

    def _list_pulls(
        self, request: Request, state: str = "open", head: str | None = None, base: str | None = None
    ) -> Response:
        pulls = [
            p for p in list(self.pulls.values())[::-1] if state in ("all", p.state) and base in (None, p.base)
        ]
        if head and ":" in head:  # without the owner, GitHub ignores the filter
            pulls = [p for p in pulls if head == f"{(p.fork or self.origin.name).partition('/')[0]}:{p.head}"]
        return _paged(request, [self.shapes.pull_in_list(pull) for pull in pulls])

    def _pulls_of_commit(self, request: Request, sha: str) -> Response:
        return _paged(
            request, [self.shapes.pull_in_list(p) for p in list(self.pulls.values()) if p.sha == sha]
        )

    def _compare(self, ends: str) -> Json:
        shas = [self.origin.git.find(end) or "" for end in ends.split("...")]
        if not (all(shas) and (base := self.origin.git.run("merge-base", *shas, tolerate=[1])[1])):
            raise HTTPException(404, "Not Found")
        return {"merge_base_commit": {"sha": base.decode().strip()}}

    def _read_pull(self, number: int) -> Json:
        pull = self._pull(number)
        if pull.state == "open":
            pull.sha = self.head_of(pull) or pull.sha
        return self.shapes.pull(pull)

    def _open_pull(self, request: Request, payload: _Payload) -> Json:
        self.received.append(payload)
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
        return self.shapes.pull(pull)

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

    def _change_pull(self, number: int, payload: _Payload) -> Json:
        self.received.append(payload)
        pull = self._pull(number)
        pull.body = _body_of({"body": pull.body} | payload, "PullRequest")
        pull.title = payload.get("title", pull.title)
        pull.state = pull.state if pull.merged else payload.get("state", pull.state)
        return self.shapes.pull(pull)

    def _list_comments(self, request: Request, number: int) -> Response:
        issue = self._pull(number).number
        return _paged(request, [self.shapes.comment(c) for c in self.comments if c.issue == issue])

    def _list_all_comments(self, request: Request, since: str = "") -> Response:
        changed = [c for c in self.comments if c.updated_at >= since]
        return _paged(request, [self.shapes.comment(comment) for comment in changed])

    def _read_comment(self, comment: int) -> Json:
        return self.shapes.comment(self._comment(comment))

    def _add_comment(self, request: Request, number: int, payload: _Payload) -> Json:
        self.received.append(payload)
        if self._pull(number).locked:
            raise HTTPException(403, "Unable to create comment because issue is locked.")
        return self.shapes.comment(self.say(number, _body_of(payload, "IssueComment"), request.state.login))

    def _edit_comment(self, comment: int, payload: _Payload) -> Json:
        self.received.append(payload)
        self.edit(found := self._comment(comment), _body_of(payload, "IssueComment"))
        return self.shapes.comment(found)

    def _delete_comment(self, comment: int) -> None:
        self.comments.remove(self._comment(comment))

    def _react(self, request: Request, comment: int, payload: _Payload) -> Response:
        self.received.append(payload)
        reactions, reaction = self._comment(comment).reactions, (request.state.login, payload["content"])
        if reaction[1] not in _REACTIONS:
            raise _invalid("Reaction", field="content", code="invalid")
        if is_new := reaction not in reactions:
            reactions.append(reaction)
        return JSONResponse(self.shapes.reaction(*reaction), 201 if is_new else 200)

    async def _git(self, request: Request, owner: str, name: str) -> Response:
        return await answer_git(self.origin, self.access, request, self._now_called(owner, name))

    def _pull_page(self, number: int) -> Response:
        pull = self._pull(number)
        comments = [
            f"{comment.author} commented:\n{comment.body}"
            for comment in self.comments
            if comment.issue == number
        ]
        return PlainTextResponse(
            "\n\n".join([f"Sandbox #{number}: {pull.title}", pull.body, *comments, self._show(pull.sha)])
        )

    def _commit_page(self, sha: str) -> Response:
        return PlainTextResponse(self._show(sha))

    def _show(self, name: str) -> str:
        if sha := self.origin.git.find(name):
            return self.origin.git.text("show", sha)
        raise HTTPException(404, "Not Found")

    def _pull(self, number: int) -> Pull:
        if pull := self.pulls.get(number):
            return pull
        raise HTTPException(404, "Not Found")

    def _comment(self, number: int) -> Comment:
        if comment := next((c for c in self.comments if c.id == number), None):
            return comment
        raise HTTPException(404, "Not Found")


def _invalid(resource: str, **entry: str) -> HTTPException:
    documentation = "https://docs.github.com/rest"
    errors = [{"resource": resource, **entry}]
    return HTTPException(
        422, {"message": "Validation Failed", "errors": errors, "documentation_url": documentation}
    )


def _body_of(payload: Json, resource: str) -> str:
    if len(body := str(payload.get("body") or "")) > _LONGEST_BODY:
        message = f"body is too long (maximum is {_LONGEST_BODY} characters)"
        raise _invalid(resource, code="custom", field="body", message=message)
    return body


def _paged(request: Request, items: list[Json]) -> Response:
    page, size = (
        int(request.query_params.get("page", 1)),
        min(100, int(request.query_params.get("per_page", 30))),
    )
    following = request.url.include_query_params(page=page + 1)
    headers = {"Link": f'<{following}>; rel="next"'} if len(items) > page * size else {}
    return JSONResponse(items[(page - 1) * size : page * size], headers=headers)
