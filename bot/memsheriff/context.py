"""One watched project, with the store and the edges that every stage works through."""

import hashlib
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from memsheriff.config import Config, Project, Settings
from memsheriff.edges.buildkite.client import Buildkite
from memsheriff.edges.git.mirror import Mirror
from memsheriff.edges.github.api import Api
from memsheriff.edges.github.client import GitHub
from memsheriff.edges.github.credentials import credentials_of
from memsheriff.model.errors import BadInputError
from memsheriff.store.blames import Blames
from memsheriff.store.builds import Builds
from memsheriff.store.database import Database
from memsheriff.store.events import Events
from memsheriff.store.inbox import Inbox
from memsheriff.store.investigations import Investigations
from memsheriff.store.locks import Locks, locks_of
from memsheriff.store.logs import Logs
from memsheriff.store.overrides import Overrides
from memsheriff.store.runs import Runs
from memsheriff.store.workers import shared
from memsheriff_probes.facts import READER_VERSION
from memsheriff_probes.logs import Message


@dataclass(frozen=True)
class ProjectContext:
    project: Project
    patterns: tuple[Message, ...]
    web_url: str | None
    database: Database
    builds: Builds
    logs: Logs
    investigations: Investigations
    runs: Runs
    events: Events
    overrides: Overrides
    blames: Blames
    inbox: Inbox
    buildkite: Buildkite
    github: GitHub
    mirror: Mirror
    locks: Locks
    probe_cache: Path  # what probes on this host keep from one commit to the next
    dry_run: bool = False

    @property
    def pipeline(self) -> str:
        return self.project.pipeline

    @property
    def reader(self) -> str:
        """A user's patterns are part of the reader, so changing them is a new version too."""
        own = hashlib.sha256(repr([(m.template, m.cause, m.role.name) for m in self.patterns]).encode())
        return f"{READER_VERSION}+{own.hexdigest()[:8]}" if self.patterns else str(READER_VERSION)

    def exclusive(self, name: str) -> AbstractContextManager[object]:
        """Holds against every thread, process and host that uses the database."""
        return self.locks.hold(f"{self.pipeline} {name}")


class Installation:
    """Everything that one configuration shares. Nothing here touches the network until it is used."""

    def __init__(self, settings: Settings, config: Config) -> None:
        self.settings, self.config = settings, config
        self.stopping = threading.Event()
        self._state = _made(settings.state_dir)
        self.database = Database(
            reveal(settings.database_url) or f"sqlite:///{self._state / 'memsheriff.db'}",
            config.lease_seconds,
        )
        self._github_api = Api(settings.github_api_url, shared(self.database, "github"))
        self._credentials = credentials_of(settings, self._github_api)
        self.database.migrate()
        self.locks = locks_of(self.database, self.stopping)
        self.buildkite = Buildkite(
            settings.buildkite_api_url,
            reveal(settings.buildkite_token),
            self.stopping,
            shared(self.database, "buildkite"),
        )
        self.contexts = {project.pipeline: self.context(project) for project in config.project}

    def context(self, project: Project) -> ProjectContext:
        settings, token = self.settings, self._credentials.token if self._credentials else None
        return ProjectContext(
            project=project,
            patterns=self.config.messages,
            web_url=settings.web_url(project.repository),
            database=self.database,
            builds=Builds(self.database, project.pipeline),
            logs=Logs(self.database),
            investigations=Investigations(self.database),
            runs=Runs(self.database, project.pipeline),
            events=Events(self.database),
            overrides=Overrides(self.database, project.pipeline),
            blames=Blames(self.database, project.pipeline),
            inbox=Inbox(self.database, project.repository),
            buildkite=self.buildkite,
            github=GitHub(self._github_api, self._credentials, project),
            mirror=Mirror(
                self._state / "mirrors",
                settings.git_url,
                project.repository,
                project.branch,
                token,
                project.fork,
                shared(self.database, f"branch {project.repository} {project.branch}"),
            ),
            locks=self.locks,
            probe_cache=self._state / "cache",
        )

    def contexts_of(self, repository: str) -> list[ProjectContext]:
        """Several pipelines may build one repository."""
        return [w for w in self.contexts.values() if w.project.repository.lower() == repository.lower()]

    def close(self) -> None:
        self.stopping.set()
        self.buildkite.close()
        self.database.close()


def reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


def _made(folder: Path) -> Path:
    try:
        if not folder.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")  # it may lie inside the user's checkout
        (folder / "mirrors").mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise BadInputError(
            f"{folder}: {error.strerror}; set MEMSHERIFF_DATA_DIR to a writable folder"
        ) from error
    return folder
