"""The Buildkite stand-in's REST API, and a plain page for each build's logs."""

import math
import threading
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from html import escape

from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from memsheriff.sandbox.faults import Traffic
from memsheriff.sandbox.pipeline import Json, Pipeline
from memsheriff.sandbox.routes import Endpoint, Refusal, new_app, number_in, payload_of
from memsheriff_probes.logs.framing import clean

_TIME_FILTERS: dict[str, tuple[str, Callable[[datetime, datetime], bool]]] = {
    "created_from": ("created_at", datetime.__ge__),
    "created_to": ("created_at", datetime.__lt__),
    "finished_from": ("finished_at", datetime.__ge__),
}


@dataclass
class Limit:
    requests: int
    seconds: int = 60
    used: int = 0
    renews_at: float = 0

    def take(self) -> tuple[int, int]:
        """The requests left, negative if this one is refused, and the seconds until they renew."""
        if (now := time.monotonic()) >= self.renews_at:
            self.used, self.renews_at = 0, now + self.seconds
        self.used += 1
        return self.requests - self.used, math.ceil(self.renews_at - now)


class BuildkiteStandIn:
    token = "sandbox-buildkite-token"

    def __init__(self) -> None:
        self.pipelines: dict[str, Pipeline] = {}
        self.former_names: dict[str, str] = {}  # of renamed pipelines, each with its present one
        self.traffic = Traffic()
        self.scopes = ["read_builds", "read_build_logs", "write_builds"]
        self.limits = {"rest": Limit(200), "rest_user": Limit(50)}
        self._counting = threading.Lock()

    def app(self) -> Starlette:
        pipeline = "/v2/organizations/{organisation}/pipelines/{slug}"
        build = f"{pipeline}/builds/{{number}}"
        api = (
            ("GET", "/v2/access-token", lambda _request: {"scopes": self.scopes}),
            ("GET", pipeline, self._describe),
            ("GET", f"{pipeline}/builds", self._list),
            ("POST", f"{pipeline}/builds", self._create),
            ("GET", build, self._get),
            ("PUT", f"{build}/cancel", self._cancel),
            ("POST", f"{build}/annotations", self._annotate),
            ("GET", f"{build}/annotations", self._annotations),
            ("GET", f"{build}/jobs", self._jobs),
            ("GET", f"{build}/jobs/{{job}}/log", self._log),
            ("PUT", f"{build}/jobs/{{job}}/unblock", self._unblock),
            ("PUT", f"{build}/jobs/{{job}}/retry", self._retry),
        )
        page = Endpoint("GET", "/{organisation}/{slug}/builds/{number}", self._page)
        admitted = [Endpoint(method, path, answer, [self._admit]) for method, path, answer in api]
        return new_app(self.traffic, [*admitted, page])

    def _admit(self, request: Request) -> None:
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            raise Refusal(401, "Authentication required. Please supply a valid API Access Token")
        headers: dict[str, str] = {}
        request.state.headers = headers
        refusal = None
        for scope, limit in self.limits.items():
            with self._counting:
                left, reset = limit.take()
            prefix = "RateLimit-User-" if scope == "rest_user" else "RateLimit-"
            headers |= {f"{prefix}Limit": str(limit.requests), f"{prefix}Remaining": str(max(0, left))}
            headers[f"{prefix}Reset"] = str(reset)
            if left < 0:
                refusal = {"scope": scope, "limit": limit.requests, "current": limit.used, "reset": reset}
        if refusal:
            raise Refusal(429, {"message": "You have exceeded your API rate limit.", **refusal})
        path = request.url.path
        reads = "read_builds" if "/builds" in path else "read_pipelines"
        reads = "read_build_logs" if path.endswith("/log") else reads
        needed = reads if request.method == "GET" else "write_builds"
        if request.path_params and needed not in self.scopes:
            raise Refusal(403, f"Your access token doesn't have the {needed} scope")

    def _list(self, request: Request) -> Response:
        pipeline, page, size = self._pipeline(request), number_in(request, "page", 1), _page_size(request)
        with pipeline.lock:
            found = [
                build for build in reversed(pipeline.builds) if _is_asked_for(build, request.query_params)
            ]
            shown = [_shown(pipeline, build, request) for build in found[(page - 1) * size : page * size]]
        following = request.url.include_query_params(page=page + 1)
        return JSONResponse(
            shown, headers={"Link": f'<{following}>; rel="next"'} if len(found) > page * size else {}
        )

    def _get(self, request: Request) -> Response:
        pipeline = self._pipeline(request)
        with pipeline.lock:
            return JSONResponse(_shown(pipeline, self._build(request), request))

    def _describe(self, request: Request) -> Response:
        return JSONResponse(self._pipeline(request).describe())

    def _jobs(self, request: Request) -> Response:
        """Unlike a build, this lists retried jobs by default, and has its links in the body."""
        query, after = request.query_params, number_in(request, "after", 0)
        end = after + _page_size(request)
        with self._pipeline(request).lock:
            jobs = _in_states(self._build(request)["jobs"], query.getlist("state[]"))
            jobs = [job for job in jobs if query.get("step_key") in (None, job.get("step_key"))]
            if query.get("include_retried_jobs") == "false":
                jobs = [job for job in jobs if not job.get("retried")]
            following = str(request.url.include_query_params(after=end)) if len(jobs) > end else None
            links = {"self": str(request.url), "next": following}
            return JSONResponse({"items": jobs[after:end], "links": links})

    def _create(self, request: Request) -> Response:
        asked = payload_of(request)
        if missing := [name for name in ("commit", "branch") if not asked.get(name)]:
            raise Refusal(422, {"message": "Validation Failed", "errors": missing})
        if any(len(value) > 100_000 for value in asked.get("meta_data", {}).values()):
            raise Refusal(422, "A value of meta-data is at most 100 kB")
        pipeline = self._pipeline(request)
        fields = {name: asked[name] for name in ("branch", "message", "env", "meta_data") if name in asked}
        with pipeline.lock:
            return JSONResponse(_shown(pipeline, pipeline.create(asked["commit"], **fields), request), 201)

    def _cancel(self, request: Request) -> Response:
        pipeline, build = self._pipeline(request), self._build(request)
        with pipeline.lock:
            if build["state"] not in ("scheduled", "running", "failing"):
                raise Refusal(422, "Build can't be canceled because it's already finished.")
            pipeline.cancel(build)
            return JSONResponse(_shown(pipeline, build, request))

    def _annotate(self, request: Request) -> Response:
        annotation = payload_of(request)
        context = annotation.get("context", "default")
        self._pipeline(request).annotations[self._build(request)["number"], context] = annotation
        return JSONResponse({"context": context, "style": annotation.get("style")}, 201)

    def _annotations(self, request: Request) -> Response:
        """Buildkite gives each one as HTML, and never its source."""
        wanted = self._build(request)["number"]
        listed = [
            {"context": context, "style": one.get("style"), "body_html": escape(one["body"])}
            for (number, context), one in self._pipeline(request).annotations.items()
            if number == wanted
        ]
        return JSONResponse(listed)

    def _log(self, request: Request) -> Response:
        if (log := self._pipeline(request).logs.get(self._job(request)["id"])) is None:
            raise Refusal(404, "No log found")
        if request.headers.get("Accept") == "text/plain":
            return Response(log, media_type="text/plain")
        return JSONResponse(
            {"url": str(request.url), "content": log.decode(errors="replace"), "size": len(log)}
        )

    def _unblock(self, request: Request) -> Response:
        pipeline, build, job = self._pipeline(request), self._live_build(request), self._job(request)
        with pipeline.lock:
            if job["type"] != "manual" or not job["unblockable"]:
                raise Refusal(400, "This job type cannot be unblocked")
            pipeline.unblock(build, job, payload_of(request).get("fields"))
            return JSONResponse(job)

    def _retry(self, request: Request) -> Response:
        pipeline, build, job = self._pipeline(request), self._live_build(request), self._job(request)
        with pipeline.lock:
            if job["type"] != "script" or not pipeline.may_retry(job):
                raise Refusal(400, "Only failed, timed out or canceled jobs can be retried, and only once")
            return JSONResponse(pipeline.retry(build, job))

    def _page(self, request: Request) -> Response:
        logs, build = self._pipeline(request).logs, self._build(request)
        page = f"<!doctype html><meta charset=utf-8><h1>Sandbox build {build['number']}</h1>"
        for job in (job for job in build["jobs"] if job["id"] in logs):
            lines = enumerate(logs[job["id"]].split(b"\n"), 1)
            text = "\n".join(f"{number:4} {clean(line).rstrip()}" for number, line in lines)
            page += (
                f"<h2 id='{job['id']}'>{escape(job['name'])}: {job['state']}</h2><pre>{escape(text)}</pre>"
            )
        return HTMLResponse(page)

    def _pipeline(self, request: Request) -> Pipeline:
        name = "{organisation}/{slug}".format_map(request.path_params)
        if pipeline := self.pipelines.get(name):
            return pipeline
        if renamed := self.pipelines.get(self.former_names.get(name, "")):
            moved = f"{renamed.api_url}/builds{str(request.url).partition('/builds')[2]}"
            raise Refusal(301, "Moved Permanently", {"Location": moved})
        raise Refusal(404, "No pipeline found")

    def _build(self, request: Request) -> Json:
        return _one(self._pipeline(request).builds, "number", request.path_params["number"], "No build found")

    def _live_build(self, request: Request) -> Json:
        if (build := self._build(request))["state"] == "canceled":
            raise Refusal(422, "Jobs of a canceled build cannot be run")
        return build

    def _job(self, request: Request) -> Json:
        return _one(self._build(request)["jobs"], "id", request.path_params["job"], "No job found")


def _page_size(request: Request) -> int:
    return min(number_in(request, "per_page", 30), 100)


def _one(items: list[Json], key: str, value: str, complaint: str) -> Json:
    if found := next((item for item in items if str(item[key]) == value), None):
        return found
    raise Refusal(404, complaint)


def _is_asked_for(build: Json, query: QueryParams) -> bool:
    for name in ("branch", "commit", "state"):
        if (wanted := query.getlist(name) + query.getlist(f"{name}[]")) and build[name] not in wanted:
            return False
    for name, value in query.items():
        if name.startswith("meta_data[") and build.get("meta_data", {}).get(name[10:-1]) != value:
            return False
    return all(
        build[field] and holds(datetime.fromisoformat(build[field]), datetime.fromisoformat(query[name]))
        for name, (field, holds) in _TIME_FILTERS.items()
        if name in query
    )


def _in_states(jobs: list[Json], states: list[str]) -> list[Json]:
    return [job for job in jobs if not states or job.get("state") in states]


def _shown(pipeline: Pipeline, build: Json, request: Request) -> Json:
    shown, query = {name: deepcopy(build[name]) for name in build if name != "jobs"}, request.query_params
    if query.get("exclude_jobs") != "true":
        jobs = _in_states(build["jobs"], query.getlist("job_states[]"))
        with_retried = query.get("include_retried_jobs") == "true"
        shown["jobs"] = [dict(job) for job in jobs if with_retried or not job.get("retried")]
    if query.get("exclude_pipeline") != "true":
        shown["pipeline"] = pipeline.describe()
    return shown
