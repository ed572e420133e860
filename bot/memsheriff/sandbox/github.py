"""The GitHub stand-in: pull requests, comments and git over HTTP, on one real repository."""

import base64
import threading
from typing import Annotated

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse

from memsheriff.sandbox.faults import Traffic
from memsheriff.sandbox.github_shapes import Comment, Pull, Shapes
from memsheriff.sandbox.origin import Origin
from memsheriff.sandbox.pipeline import Json

_LONGEST_BODY = 65536
_Payload = Annotated[Json, Body()]


class GitHubStandIn:
    token = "sandbox-github-token"
    login = "memsheriff"

    def __init__(self, origin: Origin, url: str) -> None:
        self.origin, self.url = origin, url
        self.pulls: dict[int, Pull] = {}
        self.comments: list[Comment] = []
        self.traffic = Traffic()
        self.received: list[Json] = []  # the body of each write
        self.allows_drafts = True
        self._shapes = Shapes(url, origin.name)
        self._lock = threading.Lock()

    @property
    def opened(self) -> list[Pull]:
        """The pull requests that came through the API."""
        return [pull for pull in self.pulls.values() if pull.author == self.login]

    def merge(self, title: str, files: dict[str, str] | None = None) -> str:
        """Lands a contributor's pull request as one squashed commit."""
        number = self._next_number()
        sha = self.origin.commit(f"{title} (#{number})", files)
        self.pulls[number] = Pull(
            number, title, "", f"change-{number}", sha, "contributor", state="closed", merged=True
        )
        return sha

    def app(self) -> FastAPI:
        name = self.origin.name
        api = APIRouter(dependencies=[Depends(self._admit)])
        api.get("/user")(lambda: self._shapes.profile(self.login))
        api.get(f"/repos/{name}/pulls")(self._list_pulls)
        api.post(f"/repos/{name}/pulls", status_code=201)(self._open_pull)
        api.get(f"/repos/{name}/commits/{{sha}}/pulls")(self._pulls_of_commit)
        api.get(f"/repos/{name}/issues/{{number}}/comments")(self._list_comments)
        api.post(f"/repos/{name}/issues/{{number}}/comments", status_code=201)(self._add_comment)
        app = self.traffic.new_app()
        app.include_router(api)
        app.api_route(f"/{name}.git/{{rest:path}}", methods=["GET", "POST"])(self._git)
        app.get(f"/{name}/pull/{{number}}")(self._pull_page)
        app.get(f"/{name}/commit/{{sha}}")(self._commit_page)
        return app

    def _admit(self, request: Request) -> None:
        if request.headers.get("Authorization") not in (f"token {self.token}", f"Bearer {self.token}"):
            raise HTTPException(401, "Bad credentials")

    def _list_pulls(self, request: Request, state: str = "open", head: str | None = None) -> Response:
        owner = self.origin.name.partition("/")[0]
        pulls = [pull for pull in reversed(self.pulls.values()) if state in ("all", pull.state)]
        if head and ":" in head:  # without the owner, GitHub ignores the filter
            pulls = [pull for pull in pulls if head == f"{owner}:{pull.head}"]
        return _paged(request, [self._shapes.pull_in_list(pull) for pull in pulls])

    def _pulls_of_commit(self, request: Request, sha: str) -> Response:
        return _paged(
            request, [self._shapes.pull_in_list(pull) for pull in self.pulls.values() if pull.sha == sha]
        )

    def _open_pull(self, payload: _Payload) -> Json:
        self.received.append(payload)
        git, head, base = self.origin.git, payload["head"].rpartition(":")[2], payload["base"]
        with self._lock:
            if not (sha := git.find(f"refs/heads/{head}")):
                raise _invalid("PullRequest", field="head", code="invalid")
            if any((pull.head, pull.state) == (head, "open") for pull in self.pulls.values()):
                raise _invalid(
                    "PullRequest", code="custom", message=f"A pull request already exists for {head}."
                )
            if git.is_ancestor(sha, f"refs/heads/{base}"):
                raise _invalid("PullRequest", code="custom", message=f"No commits between {base} and {head}")
            if payload.get("draft") and not self.allows_drafts:
                raise _invalid("PullRequest", code="custom", message="Draft pull requests are not supported")
            body, draft = _body_of(payload, "PullRequest"), payload.get("draft", False)
            pull = Pull(self._next_number(), payload["title"], body, head, sha, self.login, base, draft)
            self.pulls[pull.number] = pull
        return self._shapes.pull(pull)

    def _list_comments(self, request: Request, number: int) -> Response:
        issue = self._pull(number).number
        return _paged(
            request, [self._shapes.comment(comment) for comment in self.comments if comment.issue == issue]
        )

    def _add_comment(self, number: int, payload: _Payload) -> Json:
        self.received.append(payload)
        comment = Comment(
            len(self.comments) + 1, self._pull(number).number, _body_of(payload, "IssueComment"), self.login
        )
        self.comments.append(comment)
        return self._shapes.comment(comment)

    async def _git(self, request: Request) -> Response:
        """Anyone may clone, and only the token may push."""
        credentials = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
        is_known = request.headers.get("Authorization") == f"Basic {credentials}"
        if "receive-pack" in str(request.url) and not is_known:
            raise HTTPException(401, "Invalid username or token", {"WWW-Authenticate": "Basic"})
        variables = {
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.url.path,
            "QUERY_STRING": request.url.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": self.login if is_known else "",
        }
        status, headers, content = await run_in_threadpool(
            self.origin.answer_git, variables, await request.body()
        )
        return Response(content, status, headers)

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

    def _next_number(self) -> int:
        return max(self.pulls, default=200) + 1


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
