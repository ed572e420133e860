"""What to watch, from `memsheriff.toml`, and secrets and addresses, from the environment."""

import re
import tomllib
from enum import StrEnum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

import webencodings  # type: ignore[import-untyped]
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from memsheriff.model.ci import Job
from memsheriff.model.errors import BadInputError
from memsheriff_probes.engines import vllm
from memsheriff_probes.facts import Cause
from memsheriff_probes.logs import Message
from memsheriff_probes.probes.cards import CARDS, card_named

DEFAULT_CONFIG = Path("memsheriff.toml")
DEFAULT_AUTHOR = "memsheriff <noreply@memsheriff.invalid>"


def _shaped(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} must be {expected}")
        return value

    return AfterValidator(check)


_PAIR = r"\w[\w.-]*/(?!\.\.?$)[\w.][\w.-]*"
_Pipeline = Annotated[str, _shaped(_PAIR, "a Buildkite organisation/slug, such as vllm/ci")]
_Repository = Annotated[str, _shaped(_PAIR, "a GitHub owner/name, such as vllm-project/vllm")]
_Address = Annotated[
    str, _shaped(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/\S*)?", "an http(s):// address")
]


def _pasted(value: object) -> object:
    return value.strip() or None if isinstance(value, str) else value


def _fits_a_header(secret: SecretStr | None) -> SecretStr | None:
    if secret and not re.fullmatch(r"[ -~]+", secret.get_secret_value()):
        raise ValueError("holds a character that no token does, such as a curly quote or a line break")
    return secret


_Secret = Annotated[SecretStr | None, BeforeValidator(_pasted)]
_Token = Annotated[_Secret, AfterValidator(_fits_a_header)]


_ONE_STEP_PRESETS = {"vllm": {"VLLM_CI_ONLY_STEP_KEYS": "<keys>"}}


def _one_step(value: object) -> object:
    if isinstance(value, str):
        if value not in _ONE_STEP_PRESETS:
            raise ValueError(
                f"{value!r} is no preset; use {', '.join(_ONE_STEP_PRESETS)}, or a table of variables"
            )
        return _ONE_STEP_PRESETS[value]
    if isinstance(value, dict) and not any(re.search("<keys?>", str(text)) for text in value.values()):
        raise ValueError("no variable holds <key> or <keys>, so a build would run the whole pipeline")
    return value


class Mode(StrEnum):
    REPORT = "report"
    BISECT = "bisect"
    PROPOSE = "propose"

    @property
    def may_rerun(self) -> bool:
        return self is not Mode.REPORT

    @property
    def may_propose(self) -> bool:
        return self is Mode.PROPOSE


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


_Argument = Annotated[str, _shaped(r"[^\n\0]+", "one line of text")]


class ProbeSettings(_Table):
    """A probe that stands in for the jobs of some steps."""

    step: str = "*"  # a key or label; * and ? are wildcards
    target: _Argument | None = None
    command: tuple[_Argument, ...] = ()
    pipeline: _Pipeline | None = None
    on_this_host: bool = False
    gpu: bool = False
    python: _Argument = "python3"
    card: _Argument | None = None
    model: _Argument | None = None
    # The hub's names, with wildcards, whose config.json may be fetched when the failing log names one.
    models: tuple[_Argument, ...] = ()
    knobs: dict[Annotated[str, _shaped(r"\w+", "a knob's name")], bool | int | float | _Argument] = {}
    sweep: tuple[_Argument, ...] = ()
    timeout_minutes: float = Field(default=30, gt=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _says_what_and_where(self) -> Self:
        if bool(self.target) == bool(self.command):
            raise ValueError('give either target, such as "probes/decode.py:step", or command')
        if bool(self.pipeline) == self.on_this_host:
            raise ValueError("give either the pipeline that runs it, or on_this_host = true")
        if self.command and (self.card or self.model or self.knobs or self.sweep):
            raise ValueError("card, model, knobs and sweep are for a target; a command has its own arguments")
        if self.models and (self.target != vllm.ENGINE.name or self.gpu or self.model):
            raise ValueError(f'models is for target = "{vllm.ENGINE.name}" without gpu, in place of model')
        if self.card and not card_named(self.card):
            raise ValueError(f"no card is called {self.card}; choose from {', '.join(CARDS)}")
        return self


class DriftSettings(_Table):
    """The early warning. A change counts if it reaches both minimums."""

    min_size_mib: float = Field(default=50, ge=0, allow_inf_nan=False)
    min_share: float = Field(default=0.01, ge=0, le=1)
    min_history: int = Field(default=20, ge=4, le=500)
    green_jobs: bool = True
    drops: bool = True
    improvements: bool = True
    creep: bool = True
    comments: bool = True
    pull_requests: bool = True
    pull_request_logs: int = Field(default=30, ge=1)


def _is_a_cause(cause: Cause) -> Cause:
    if cause is Cause.NONE:
        raise ValueError("none is no failure's cause")
    return cause


class Project(_Table):
    pipeline: _Pipeline
    repository: _Repository
    branch: Annotated[str, _shaped(r"(?!.*\.\.)\w[\w./+-]*", "one branch's name")] = "main"
    mode: Mode = Mode.REPORT
    gate: Annotated[str, _shaped(r"[^<>]*<key>[^<>]*", "a block step's key with <key> in it")] = "block-<key>"
    never_run: tuple[str, ...] = ("release", "deploy", "publish", "upload", "promote")
    # Builds that differ in one of these variables run different software, and are never compared.
    setup_env: tuple[str, ...] = ("TORCH_NIGHTLY",)
    # These only choose which steps run. Any other variable might be why a build fails.
    harmless_env: tuple[str, ...] = (
        "NIGHTLY",
        "RUN_ALL",
        "NOAUTO",
        "PRIORITY",
        "CONTINUE_ON_FAILURE",
        "VLLM_CI_ONLY_STEP_KEYS",
        "VLLM_CI_INCLUDE_STEP_KEYS",
        "VLLM_CI_PLATFORM",
    )
    # The failures that are bisected and remedied. All others are only triaged.
    causes: tuple[Annotated[Cause, AfterValidator(_is_a_cause)], ...] = tuple(Cause)
    steps: tuple[str, ...] = ("*",)  # keys or labels; * and ? are wildcards
    runners: tuple[Literal["rerun", "build"], ...] = ("rerun",)
    # The variables that make the pipeline run only some steps, or the name of a preset.
    one_step: Annotated[dict[str, str] | None, BeforeValidator(_one_step)] = None
    probe: tuple[ProbeSettings, ...] = ()
    max_runs: int = Field(default=20, ge=0)
    parallel_runs: int = Field(default=1, ge=1)
    runs_at_once: int = Field(default=4, ge=1)
    gpu_minutes_per_day: float = Field(default=1440, ge=0)
    # A queue for scarce GPUs can take hours, and vLLM's longest jobs take three more.
    start_timeout_minutes: float = Field(default=240, gt=0)
    run_timeout_minutes: float = Field(default=480, gt=0)
    # The oldest culprit that we know of was three weeks old, at 40 commits a day.
    lookback_commits: int = Field(default=1000, ge=1)
    author: Annotated[str, _shaped(r"[^<>\n]+ <[^<>\s]+@[^<>\s]+>", "of the form Name <address>")] = (
        DEFAULT_AUTHOR
    )
    fork: _Repository | None = None
    max_drafts_per_day: int = Field(default=3, ge=0)
    max_revert_age_days: float = Field(default=7, ge=0, allow_inf_nan=False)
    opt_out_label: str = "no-auto-revert"
    # Each push may start the pull request's CI, and vLLM's branch moves 40 times a day.
    refresh_minutes: float = Field(default=360, ge=0, allow_inf_nan=False)
    drift: DriftSettings = DriftSettings()
    retention_days: int = Field(default=180, ge=0, le=36500)  # 0 keeps everything

    def selects_step(self, job: Job) -> bool:
        names = (job.key or "", job.step, job.name)
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.steps)

    def selects(self, job: Job, cause: Cause) -> bool:
        return self.selects_step(job) and (cause in self.causes or cause is Cause.NONE)

    @model_validator(mode="after")
    def _builds_hold_one_step(self) -> Self:
        if "build" in self.runners and not self.one_step:
            raise ValueError('the runner "build" needs one_step, such as one_step = "vllm"')
        if any((probe.pipeline or "").lower() == self.pipeline.lower() for probe in self.probe):
            raise ValueError(
                "a probe needs a pipeline of its own; a build of the watched one would run every step"
            )
        return self


class Pattern(_Table):
    """A message of the user's own program."""

    text: str
    cause: Cause | None = None

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        self.message()
        return self

    def message(self) -> Message:
        return Message.of_user(self.text, self.cause)


class Config(_Table):
    project: tuple[Project, ...] = ()
    pattern: tuple[Pattern, ...] = ()
    poll_seconds: float = Field(default=60, ge=0.1, allow_inf_nan=False)
    # A worker that is silent for this long is taken for dead.
    lease_seconds: float = Field(default=30, ge=1, le=3600)

    @model_validator(mode="after")
    def _each_pipeline_once(self) -> Self:
        pipelines = [project.pipeline.lower() for project in self.project]
        if repeated := next((p for p in pipelines if pipelines.count(p) > 1), None):
            raise ValueError(f"pipeline {repeated!r} has two [[project]] tables")
        return self

    def watching(self, pipeline: str) -> Project | None:
        return next((p for p in self.project if p.pipeline.lower() == pipeline.lower()), None)

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(pattern.message() for pattern in self.pattern)


def _host_names(given: object) -> object:
    if not isinstance(given, str):
        return given
    names = given.lower().replace(",", " ").split()
    if odd := next((n for n in names if not re.fullmatch(r"\*|(\*\.)?[\w.-]+", n, re.ASCII)), None):
        raise ValueError(f"{odd!r} must be a name with no scheme or port, such as ci.example.org")
    return names


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MEMSHERIFF_", env_ignore_empty=True, frozen=True)

    config: Path | None = None
    data_dir: Path | None = None
    database_url: _Secret = None
    buildkite_token: _Token = None
    buildkite_webhook_secret: _Token = None
    buildkite_api_url: _Address = "https://api.buildkite.com/v2"
    github_token: _Token = None
    github_app_id: Annotated[str, _shaped(r"[\w.]+", "the App's ID or client ID")] | None = None
    github_app_key: _Secret = None
    github_webhook_secret: _Secret = None
    github_api_url: _Address = "https://api.github.com"
    git_url: Annotated[str, _shaped(r"[^\s-].*", "an address or a folder")] = "https://github.com"
    notify_urls: _Secret = None
    public_url: _Address | None = None  # of the dashboard, for the links in messages
    access_token: _Token = None
    public_read: bool = False
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_host_names)] = ()
    log_format: Literal["text", "json"] = "text"

    @model_validator(mode="before")
    @classmethod
    def _one_host(cls, given: dict[str, object]) -> dict[str, object]:
        """Either address of an Enterprise host implies the other, so its token never goes to github.com."""
        api, git = (str(given.get(name) or "").rstrip("/") for name in ("github_api_url", "git_url"))
        if api and not git:
            return given | {"git_url": api.removesuffix("/api/v3").replace("://api.", "://", 1)}
        if not api and (web := re.fullmatch(r"(https?://)(?:www\.)?([\w.:-]+)", git)):
            is_cloud = web[2] == "github.com" or web[2].endswith(".ghe.com")
            return given | {"github_api_url": f"https://api.{web[2]}" if is_cloud else f"{git}/api/v3"}
        return given

    @property
    def config_file(self) -> Path:
        return self.config or DEFAULT_CONFIG

    @property
    def state_dir(self) -> Path:
        return (self.data_dir or self.config_file.parent / ".memsheriff").absolute()

    def web_url(self, repository: str) -> str | None:
        """Where people browse a repository, unless clones come from a folder or over SSH."""
        is_web = self.git_url.startswith(("http://", "https://")) and "@" not in self.git_url
        return f"{self.git_url.rstrip('/')}/{repository}" if is_web else None


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        place, problem = _first_problem(error)
        raise BadInputError(f"MEMSHERIFF_{place.upper()}: {problem}") from error


def load_config(settings: Settings, *, required: bool) -> Config:
    path = settings.config_file
    if not required and settings.config is None and not path.exists():
        return Config()
    try:
        # Windows editors add a byte order mark, and PowerShell writes UTF-16.
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
        config = Config.model_validate(tomllib.loads(text))
    except FileNotFoundError as error:
        raise BadInputError(f"{path}: no such file; write one with a [[project]] table") from error
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from error
    except RecursionError as error:
        raise BadInputError(f"{path}: its lists or tables are nested too deeply") from error
    except ValidationError as error:
        raise BadInputError(": ".join(filter(None, [str(path), *_first_problem(error)]))) from error
    except ValueError as error:  # also of its encoding, or of a number with thousands of digits
        raise BadInputError(f"{path}: not valid TOML: {error}") from error
    if required and not config.project:
        raise BadInputError(f"{path}: no [[project]] table, so there is nothing to watch")
    return config


def _first_problem(error: ValidationError) -> tuple[str, str]:
    # A misspelt key also leaves the right one missing, and the misspelling is the cause.
    problem = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
    place = "".join(f" #{part + 1}" if isinstance(part, int) else f", {part}" for part in problem["loc"])
    plain = {
        "extra_forbidden": "no such setting",
        "missing": "is missing",
        "bool_parsing": "must be true or false",
        "tuple_type": "must be a list, or tables in double brackets such as [[project]]",
    }
    message = plain.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    if problem["type"] == "enum" and isinstance(problem["input"], str):
        message += f", not {problem['input']!r}"
    return place.removeprefix(", "), message
