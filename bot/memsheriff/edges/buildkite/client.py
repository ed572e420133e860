"""The few Buildkite calls that memsheriff makes. No address ever comes from a payload."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import count
from typing import TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError
from tenacity import retry_if_exception_type

from memsheriff.edges.buildkite.payloads import BuildPayload, JobsPage
from memsheriff.edges.buildkite.rate_limit import RateLimit
from memsheriff.edges.retries import retrying
from memsheriff.edges.shared import Shared
from memsheriff.model.ci import TAG, Build, Job
from memsheriff.model.errors import DeniedError, NotFoundError, OutsideError, RejectedError
from memsheriff_probes.logs.errors import excerpt
from memsheriff_probes.redact import MASK

T = TypeVar("T")
_Query = dict[str, str | list[str]]

_TIMEOUT = httpx.Timeout(60, connect=10)
_PAUSES = (0.25, 1, 3)  # the periodic pass tries again after that
_MOST_RATE_LIMIT_WAITS = 5
_PAGE = 100
# A vLLM build's jobs come to 2.5 MB, so no list of builds holds them.
_BARE: _Query = {"exclude_jobs": "true", "exclude_pipeline": "true"}
_BUILDS = TypeAdapter(list[BuildPayload])
_ADVICE = {401: "; check MEMSHERIFF_BUILDKITE_TOKEN", 403: "; check the scopes of MEMSHERIFF_BUILDKITE_TOKEN"}


class _PassingFaultError(OutsideError):
    pass


class Buildkite:
    def __init__(
        self, api_url: str, token: str | None, stopping: threading.Event, shared: Shared | None = None
    ) -> None:
        self._http = httpx.Client(
            base_url=api_root(api_url),
            headers={"User-Agent": "memsheriff", **({"Authorization": f"Bearer {token}"} if token else {})},
            timeout=_TIMEOUT,
        )
        self._limit = RateLimit(stopping, shared)

    def close(self) -> None:
        self._http.close()

    @property
    def has_spare(self) -> bool:
        """Work that can wait asks this first, and so leaves half of the rate limit to work that cannot."""
        return self._limit.has_spare

    def wait_for_spare(self) -> None:
        while not self._limit.has_spare:
            self._limit.pause(0.5)

    def build(self, pipeline: str, number: int, *, only_failed: bool = False) -> Build:
        """With all its jobs, or with those that failed."""
        query: _Query = {"include_retried_jobs": "true", "exclude_pipeline": "true"}
        if only_failed:
            query["job_states[]"] = ["failed", "timed_out"]
        return self._call("GET", f"{pipeline_path(pipeline)}/builds/{number}", _parse_build, query)

    def jobs_of_step(self, pipeline: str, build: Build, key: str) -> list[Job]:
        """Every shard and every attempt."""
        path, jobs = f"{pipeline_path(pipeline)}/builds/{build.number}/jobs", list[Job]()

        def parse(response: httpx.Response) -> tuple[tuple[Job, ...], str | None]:
            page = JobsPage.model_validate_json(response.read())
            return page.jobs(build), page.links.next

        query: _Query = {"step_key": key, "per_page": str(_PAGE)}
        while True:
            found, following = self._call("GET", path, parse, query)
            jobs += found
            if not (found and following):
                return jobs
            query |= httpx.URL(following).params  # its cursor, and not its address

    def source(self, pipeline: str, number: int) -> tuple[str | None, str | None]:
        """The clone address and default branch of a build's pipeline."""
        described = self._call(
            "GET",
            f"{pipeline_path(pipeline)}/builds/{number}",
            lambda response: BuildPayload.model_validate_json(response.read()).pipeline,
            {"exclude_jobs": "true"},
        )
        return (described.repository, described.default_branch) if described else (None, None)

    def builds(
        self,
        pipeline: str,
        branch: str | None,
        *,
        commit: str | None = None,
        finished_from: datetime | None = None,
        created_to: datetime | None = None,
        unfinished: bool = False,
    ) -> Iterator[list[Build]]:
        """Pages of builds without their jobs, the most recently created first."""
        query = _BARE | {name: value for name, value in (("branch", branch), ("commit", commit)) if value}
        for name, time in (("finished_from", finished_from), ("created_to", created_to)):
            if time:
                query[name] = _time(time)
        if unfinished:
            query["state[]"] = ["scheduled", "running", "failing"]

        def parse(response: httpx.Response) -> tuple[list[Build], bool]:
            return [p.build() for p in _BUILDS.validate_json(response.read())], "next" in response.links

        for page in count(1):
            try:
                paged = query | {"page": str(page), "per_page": str(_PAGE)}
                builds, has_more = self._call("GET", f"{pipeline_path(pipeline)}/builds", parse, paged)
            except RejectedError as error:
                if error.status == 400 and page > 1:
                    return  # Buildkite refuses to page any deeper
                raise
            yield builds
            # A build behind a block step with `blocked_state: running` never ends, so those pile up.
            if not (has_more and builds) or unfinished:
                return

    def read_log(self, pipeline: str, job: Job, consume: Callable[[Iterable[bytes]], T]) -> T:
        """Streams the log into `consume`, which starts afresh if the transfer breaks."""
        path = f"{_job_path(pipeline, job)}/log"
        return self._call("GET", path, lambda response: consume(response.iter_bytes()), accept="text/plain")

    def unblock(self, pipeline: str, block_step: Job, fields: Mapping[str, str] | None = None) -> None:
        body = {"fields": dict(fields)} if fields else None
        self._call("PUT", f"{_job_path(pipeline, block_step)}/unblock", httpx.Response.read, body=body)

    def retry(self, pipeline: str, job: Job) -> None:
        self._call("PUT", f"{_job_path(pipeline, job)}/retry", httpx.Response.read)

    def create(
        self,
        pipeline: str,
        commit: str,
        branch: str,
        message: str,
        variables: Mapping[str, str],
        meta_data: Mapping[str, str],
    ) -> Build:
        body = {
            "commit": commit,
            "branch": branch,
            "message": message,
            "env": dict(variables),
            "meta_data": dict(meta_data),
            "ignore_pipeline_branch_filters": True,
        }
        return self._call("POST", f"{pipeline_path(pipeline)}/builds", _parse_build, body=body)

    def tagged(self, pipeline: str, tag: str, since: datetime) -> Build | None:
        """Buildkite has no idempotency key, so this is how a request without an answer is looked up."""
        query = _BARE | {f"meta_data[{TAG}]": tag, "created_from": _time(since)}
        found = self._call(
            "GET", f"{pipeline_path(pipeline)}/builds", lambda r: _BUILDS.validate_json(r.read()), query
        )
        return next((self.build(pipeline, one.number) for one in found if one.build().tag == tag), None)

    def cancel(self, pipeline: str, number: int) -> Build:
        return self._call("PUT", f"{pipeline_path(pipeline)}/builds/{number}/cancel", _parse_build)

    def annotate(self, pipeline: str, number: int, context: str, style: str, markdown: str) -> None:
        """It replaces the annotation of the same context, and so is safe to repeat."""
        body = {"context": context, "style": style, "body": markdown}
        self._call(
            "POST", f"{pipeline_path(pipeline)}/builds/{number}/annotations", httpx.Response.read, body=body
        )

    def _call(
        self,
        method: str,
        path: str,
        consume: Callable[[httpx.Response], T],
        query: _Query | None = None,
        accept: str = "application/json",
        body: object = None,
    ) -> T:
        """Only reads are repeated. A write whose answer is lost may have happened: its caller looks first."""
        request = self._http.build_request(method, path, params=query, json=body, headers={"Accept": accept})
        pauses = _PAUSES if method == "GET" else ()
        repeat = retrying(retry_if_exception_type(_PassingFaultError), pauses, self._limit.pause)
        return repeat(lambda: self._once(request, consume))

    def _once(self, request: httpx.Request, consume: Callable[[httpx.Response], T]) -> T:
        what = f"{request.method} {request.url.path}"
        try:
            for _ in range(_MOST_RATE_LIMIT_WAITS):
                self._limit.take()
                # httpx drops the token when a redirect leaves Buildkite's host.
                response = self._http.send(request, stream=True, follow_redirects=request.method == "GET")
                try:
                    self._limit.note(response.headers)
                    if response.is_success:
                        return consume(response)
                    response.read()
                finally:
                    response.close()
                if response.status_code != 429:
                    raise _failure(response, what)
                # It was not carried out, so any call may repeat.
                self._limit.pause(_seconds_to_reset(response))
        except httpx.RequestError as error:
            raise _PassingFaultError(f"cannot reach Buildkite at {request.url.host}: {error!r}") from error
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise _PassingFaultError(
                f"Buildkite's answer to {what} is odd: {place} {problem['msg']}"
            ) from error
        raise OutsideError(f"Buildkite keeps refusing {what} for its rate limit")


def api_root(api_url: str) -> str:
    root = api_url.rstrip("/")
    return root if httpx.URL(root).path.strip("/") else f"{root}/v2"


def pipeline_path(pipeline: str) -> str:
    organisation, _, slug = pipeline.partition("/")
    return f"/organizations/{organisation}/pipelines/{slug}"


def _time(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _parse_build(response: httpx.Response) -> Build:
    return BuildPayload.model_validate_json(response.read()).build()


def _job_path(pipeline: str, job: Job) -> str:
    home, _, number = (job.elsewhere or f"{pipeline}/{job.build}").rpartition("/")
    return f"{pipeline_path(home)}/builds/{number}/jobs/{job.id}"


def _field(response: httpx.Response, name: str) -> object:
    try:
        return response.json()[name]
    except (ValueError, KeyError, TypeError):
        return None


def _failure(response: httpx.Response, what: str) -> OutsideError:
    status = response.status_code
    if response.has_redirect_location:  # not a refusal, which would use up the run that was asked for
        return OutsideError(
            f"Buildkite redirects {what}: if the pipeline has been renamed, set `pipeline` to its new name"
        )
    said = str(_field(response, "message") or response.reason_phrase)
    token = response.request.headers.get("Authorization", "").removeprefix("Bearer ")
    detail = excerpt(said.replace(token, MASK) if token else said)
    message = f"Buildkite answered {status} to {what}: {detail}{_ADVICE.get(status, '')}"
    kind = {401: DeniedError, 403: DeniedError, 404: NotFoundError}.get(status, RejectedError)
    return _PassingFaultError(message) if status >= 500 or status == 408 else kind(message, status)


def _seconds_to_reset(response: httpx.Response) -> float:
    headers = response.headers
    for value in (
        _field(response, "reset"),
        headers.get("RateLimit-User-Reset"),
        headers.get("RateLimit-Reset"),
    ):
        if str(value).isdecimal():
            return int(str(value)) + 0.5
    return 60
