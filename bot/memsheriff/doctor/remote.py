"""The checks that ask Buildkite and GitHub what the tokens may do. Each asks once, and does not wait long."""

from collections.abc import Iterator
from dataclasses import replace

import httpx
from github import Auth
from pydantic import BaseModel, ValidationError

from memsheriff.config import Project, Settings
from memsheriff.doctor.check import Check, Health, quoted
from memsheriff.edges.github.api import Api
from memsheriff.edges.github.credentials import Credentials, credentials_of
from memsheriff.errors import OutsideError
from memsheriff.watch import Installation, reveal

_PATIENCE_SECONDS = 10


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
    return checks


def _buildkite(http: httpx.Client, settings: Settings, projects: tuple[Project, ...]) -> Iterator[Check]:
    name, token = "Buildkite token", reveal(settings.buildkite_token)
    needed = ["read_builds", "read_build_logs"]
    needed += ["write_builds"] if any(project.mode.may_rerun for project in projects) else []
    advice = f"Set `MEMSHERIFF_BUILDKITE_TOKEN` to a token with {', '.join(map(quoted, needed))}."
    if not token:
        yield Check(name, Health.PROBLEM, "None is set, so no build can be read.", advice)
        return
    root = settings.buildkite_api_url.rstrip("/")
    root += "" if httpx.URL(root).path.strip("/") else "/v2"

    def get(path: str, **query: str) -> httpx.Response:
        return http.get(f"{root}/{path}", params=query, headers={"Authorization": f"Bearer {token}"})

    try:
        if (answer := get("access-token")).status_code == 401:
            yield Check(name, Health.PROBLEM, "Buildkite does not accept it.", advice)
            return
        yield _scopes(answer, needed, advice)
        for project in projects:
            others = dict.fromkeys(probe.pipeline for probe in project.probe if probe.pipeline)
            for pipeline, branch in {project.pipeline: project.branch, **others}.items():
                path = f"organizations/{pipeline.replace('/', '/pipelines/')}/builds"
                answer = get(path, per_page="1", **({"branch": branch} if branch else {}))
                yield replace(_pipeline(answer, pipeline, branch), project=project.pipeline)
    except httpx.RequestError as error:
        yield _unreachable("Buildkite", root, error, "MEMSHERIFF_BUILDKITE_API_URL")


def _scopes(answer: httpx.Response, needed: list[str], advice: str) -> Check:
    name = "Buildkite token"
    try:
        scopes = _AccessToken.model_validate_json(answer.content).scopes
    except ValidationError:
        return Check(name, Health.WARNING, f"Buildkite did not list its scopes ({answer.status_code}).")
    if missing := [scope for scope in needed if scope not in scopes]:
        return Check(name, Health.PROBLEM, f"It lacks {', '.join(map(quoted, missing))}.", advice)
    if spare := [scope for scope in scopes if scope not in needed and not scope.startswith("read_")]:
        detail = f"It has all that it needs, and also {', '.join(map(quoted, spare))}."
        return Check(name, Health.WARNING, detail, "Take away what the mode does not use.")
    return Check(name, Health.OK, f"It has {', '.join(map(quoted, needed))}.")


def _pipeline(answer: httpx.Response, pipeline: str, branch: str | None) -> Check:
    name = "Pipeline" if branch else "Probe pipeline"
    if answer.status_code == 429:
        return Check(name, Health.WARNING, "Buildkite's rate limit is spent.", "Check again in a minute.")
    if not (answer.is_success and answer.text.lstrip().startswith("[")):
        advice = "Check its name, and that the token's user can see it."
        return Check(
            name, Health.PROBLEM, f"Buildkite answered {answer.status_code} for `{pipeline}`.", advice
        )
    if branch and "{" not in answer.text:
        return Check(name, Health.WARNING, f"`{pipeline}` has no build of `{branch}`.", "Check `branch`.")
    return Check(name, Health.OK, f"The builds of `{pipeline}` can be read.")


def _github(
    http: httpx.Client, settings: Settings, api: Api, credentials: Credentials | None, project: Project
) -> Iterator[Check]:
    name, repository, token = "GitHub token", project.repository, None
    advice = "Set `MEMSHERIFF_GITHUB_TOKEN`, or an App, with Contents, Pull requests and Issues on it."
    if credentials:
        try:
            token, login = credentials.token(repository), credentials.login(repository)
            path = f"/repos/{repository}/pulls"
            api.call(list[object], "list pull requests", Auth.Token(token), "GET", path, {"per_page": 1})
            detail = f"`{login}` can read the pull requests of `{repository}`."
            untried = " Only writing one would show that it may." if project.mode.may_propose else ""
            yield Check(name, Health.OK, detail + untried)
        except OutsideError as error:
            yield Check(name, Health.PROBLEM, quoted(error), advice)
    elif project.mode.may_propose:
        yield Check(name, Health.PROBLEM, "None is set, and mode `propose` needs one.", advice)
    if not settings.git_url.startswith(("http://", "https://")):
        yield Check("Clone", Health.WARNING, "It is not checked, since `MEMSHERIFF_GIT_URL` is not HTTP.")
        return
    try:
        yield _git(http, settings, repository, token, pushes=False)
        if project.mode.may_propose and credentials and token:
            home = project.fork or repository
            yield _git(http, settings, home, credentials.token(home), pushes=True)
    except httpx.RequestError as error:
        yield _unreachable("Git", settings.git_url, error, "MEMSHERIFF_GIT_URL")
    except OutsideError as error:
        yield Check("Push", Health.PROBLEM, quoted(error), advice)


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
    return Check(name, Health.PROBLEM, f"`{repository}` cannot be {done} ({answer.status_code}).", advice)


def _unreachable(name: str, address: str, error: httpx.RequestError, setting: str) -> Check:
    detail = f"`{httpx.URL(address).host}` cannot be reached: `{type(error).__name__}`."
    return Check(name, Health.PROBLEM, detail, f"Check the network, and `{setting}`.")
