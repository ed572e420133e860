"""The checks that ask Buildkite and GitHub what the tokens may do. Each asks once, and does not wait long."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import httpx
from github import Auth
from pydantic import BaseModel, ValidationError

from memsheriff.config import Project, Settings
from memsheriff.context import Installation, reveal
from memsheriff.doctor import pipeline_settings
from memsheriff.doctor.check import Check, Health
from memsheriff.doctor.environments import environment_checks
from memsheriff.edges.buildkite.client import api_root, pipeline_path
from memsheriff.edges.github.api import Api, RateLimitedError, UnavailableError
from memsheriff.edges.github.credentials import Credentials, credentials_of
from memsheriff.edges.github.payloads import PullRequest
from memsheriff.model.errors import OutsideError
from memsheriff.text.inert import quoted

_PATIENCE_SECONDS = 10
_LONGEST_ERROR = 1000  # its advice comes last
_PIPELINE = re.compile(r"/organizations/([\w.-]+)/pipelines/([\w.-]+)/builds")
_GITHUB_ADVICE = (
    "Check `repository`, and set `MEMSHERIFF_GITHUB_TOKEN`, or an App, "
    "with Contents, Pull requests and Issues on it."
)


class _AccessToken(BaseModel):
    scopes: list[str]


def remote_checks(installation: Installation) -> list[Check]:
    settings, projects = installation.settings, installation.config.project
    api = Api(settings.github_api_url)
    credentials = credentials_of(settings, api)
    with httpx.Client(timeout=_PATIENCE_SECONDS, headers={"User-Agent": "memsheriff"}) as http:
        checks = list(_buildkite(http, settings, projects))
        for project in projects:
            own = _github(http, settings, api, credentials, project)
            checks += [replace(check, project=project.pipeline) for check in own]
    return checks + environment_checks(installation)


def _buildkite(http: httpx.Client, settings: Settings, projects: tuple[Project, ...]) -> Iterator[Check]:
    name, token = "Buildkite token", reveal(settings.buildkite_token)
    needed = ["read_builds", "read_build_logs"]
    needed += ["write_builds"] if any(project.mode.may_rerun for project in projects) else []
    advice = f"Set `MEMSHERIFF_BUILDKITE_TOKEN` to a token with {', '.join(map(quoted, needed))}."
    if not token:
        yield Check(name, Health.PROBLEM, "None is set, so no build can be read.", advice)
        return
    root = api_root(settings.buildkite_api_url)

    def get(path: str, **query: str) -> httpx.Response:
        return http.get(root + path, params=query, headers={"Authorization": f"Bearer {token}"})

    try:
        if (answer := get("/access-token")).status_code == 401:
            yield Check(name, Health.PROBLEM, "Buildkite does not accept it.", advice)
            return
        yield _scopes(answer, needed, advice)
        for project in projects:
            yield from (replace(check, project=project.pipeline) for check in _pipelines(get, project))
    except httpx.RequestError as error:
        yield _unreachable("Buildkite", root, error, "MEMSHERIFF_BUILDKITE_API_URL")


def _scopes(answer: httpx.Response, needed: list[str], advice: str) -> Check:
    name = "Buildkite token"
    try:
        scopes = _AccessToken.model_validate_json(answer.content).scopes
    except ValidationError:
        return Check.not_made(name, f"Buildkite did not list its scopes ({answer.status_code}).")
    if missing := [scope for scope in needed if scope not in scopes]:
        return Check(name, Health.PROBLEM, f"It lacks {', '.join(map(quoted, missing))}.", advice)
    if spare := [scope for scope in scopes if scope not in needed and not scope.startswith("read_")]:
        detail = f"It has all that it needs, and also {', '.join(map(quoted, spare))}."
        return Check(name, Health.WARNING, detail, "Take away what the mode does not use.")
    return Check(name, Health.OK, f"It has {', '.join(map(quoted, needed))}.")


def _pipelines(get: Callable[..., httpx.Response], project: Project) -> Iterator[Check]:
    others = dict.fromkeys(probe.pipeline for probe in project.probe if probe.pipeline)
    for pipeline, branch in {project.pipeline: project.branch, **others}.items():
        path = pipeline_path(pipeline)
        query = {"per_page": "1", "exclude_jobs": "true", **({"branch": branch} if branch else {})}
        answer = get(f"{path}/builds", **query)
        yield _pipeline(answer, pipeline, branch)
        if pipeline == project.pipeline and answer.is_success and pipeline_settings.settings_matter(project):
            yield from _settings(get(path), project)


def _settings(answer: httpx.Response, project: Project) -> list[Check]:
    try:
        settings = pipeline_settings.PipelineSettings.model_validate_json(answer.content)
    except ValidationError:
        why, advice = f"Buildkite did not list them ({answer.status_code})", "Check them by hand."
        if answer.status_code == 403:
            why, advice = "the token may not read them", "Give it `read_pipelines`, or check them by hand."
        return [Check.not_made(pipeline_settings.NAME, f"They were not checked: {why}.", advice)]
    return pipeline_settings.check_settings(project, settings)


def _pipeline(answer: httpx.Response, pipeline: str, branch: str | None) -> Check:
    name = "Pipeline" if branch else "Probe pipeline"
    if answer.status_code == 429:
        return Check.not_made(name, "Buildkite's rate limit is spent.", "Check again in a minute.")
    # The redirect's address says it, or else the builds' own.
    if found := _PIPELINE.search(answer.headers.get("Location") or answer.text):
        present = f"{found[1]}/{found[2]}"
        if present.lower() != pipeline.lower():
            return _renamed(name, pipeline, present)
    if not (answer.is_success and answer.text.lstrip().startswith("[")):
        advice = "Check its name, and that the token's user can see it."
        if not answer.is_client_error:
            advice = _network_advice("MEMSHERIFF_BUILDKITE_API_URL")
        return Check(
            name, Health.PROBLEM, f"Buildkite answered {answer.status_code} for `{pipeline}`.", advice
        )
    if branch and "{" not in answer.text:
        return Check(name, Health.WARNING, f"`{pipeline}` has no build of `{branch}`.", "Check `branch`.")
    return Check(name, Health.OK, f"The builds of `{pipeline}` can be read.")


def _github(
    http: httpx.Client, settings: Settings, api: Api, credentials: Credentials | None, project: Project
) -> Iterator[Check]:
    repository, token = project.repository, None
    if credentials:
        try:
            token = credentials.token(repository)
            yield from _pull_requests(api, credentials, project)
        except OutsideError as error:
            yield _github_failure("GitHub token", error)
        if not token:
            return  # a clone without it would show nothing about the set-up
    elif project.mode.may_propose:
        yield Check(
            "GitHub token", Health.PROBLEM, "None is set, and mode `propose` needs one.", _GITHUB_ADVICE
        )
    if not settings.git_url.startswith(("http://", "https://")):
        yield Check.not_made("Clone", "It is not checked, since `MEMSHERIFF_GIT_URL` is not HTTP.")
        return
    try:
        yield _git(http, settings, repository, token, pushes=False)
        if project.mode.may_propose and credentials and token:
            home = project.fork or repository
            yield _git(http, settings, home, credentials.token(home), pushes=True)
    except httpx.RequestError as error:
        yield _unreachable("Git", settings.git_url, error, "MEMSHERIFF_GIT_URL")
    except OutsideError as error:
        yield _github_failure("Push", error)


def _pull_requests(api: Api, credentials: Credentials, project: Project) -> Iterator[Check]:
    repository = project.repository
    auth, login = Auth.Token(credentials.token(repository)), credentials.login(repository)
    path, query = f"/repos/{repository}/pulls", {"state": "all", "per_page": 1}
    pulls = api.call(list[PullRequest], "list pull requests", auth, "GET", path, query)
    untried = " Only writing one would show that it may." if project.mode.may_propose else ""
    yield Check(
        "GitHub token", Health.OK, f"`{login}` can read the pull requests of `{repository}`.{untried}"
    )
    if pulls and (base := pulls[0].base).repo and not base.is_in(repository):
        yield _renamed("Repository", repository, base.repo.full_name)


def _github_failure(name: str, error: OutsideError) -> Check:
    said = f"{quoted(str(error), _LONGEST_ERROR)}."
    if isinstance(error, RateLimitedError):
        return Check.not_made("GitHub", said, "Check again after that.")
    if isinstance(error, UnavailableError):
        return Check("GitHub", Health.PROBLEM, said, _network_advice("MEMSHERIFF_GITHUB_API_URL"))
    return Check(name, Health.PROBLEM, said, _GITHUB_ADVICE)


def _git(
    http: httpx.Client, settings: Settings, repository: str, token: str | None, *, pushes: bool
) -> Check:
    """The first request of a fetch or a push, which is refused without the permission and changes nothing."""
    name, done, permission = ("Push", "pushed to", "write") if pushes else ("Clone", "fetched", "read")
    with http.stream(
        "GET",
        f"{settings.git_url.rstrip('/')}/{repository}.git/info/refs",
        params={"service": "git-receive-pack" if pushes else "git-upload-pack"},
        auth=("x-access-token", token) if token else httpx.USE_CLIENT_DEFAULT,
        follow_redirects=True,
    ) as answer:
        if answer.is_success:
            return Check(name, Health.OK, f"`{repository}` can be {done}.")
    advice = f"Check its name, and give the GitHub token Contents: {permission} on it."
    if answer.is_server_error or answer.status_code == 429:
        advice = _network_advice("MEMSHERIFF_GIT_URL")
    return Check(name, Health.PROBLEM, f"`{repository}` cannot be {done} ({answer.status_code}).", advice)


def _unreachable(name: str, address: str, error: httpx.RequestError, setting: str) -> Check:
    detail = f"`{httpx.URL(address).host}` cannot be reached: `{type(error).__name__}`."
    return Check(name, Health.PROBLEM, detail, _network_advice(setting))


def _network_advice(setting: str) -> str:
    return f"Check the network, and `{setting}`."


def _renamed(name: str, former: str, present: str) -> Check:
    detail = (
        f"`{former}` is now called {quoted(present)}. Under its former name, writes and webhooks are lost."
    )
    return Check(name, Health.PROBLEM, detail, f"Set `{name.split()[-1].lower()}` to the new name.")
