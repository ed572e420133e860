"""GitHub's objects, reduced to what memsheriff decides by."""

from datetime import datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from memsheriff.model.proposals import PullState

_Text = Annotated[str, BeforeValidator(lambda value: value or "")]


class Payload(BaseModel):
    """By itself, an answer of which nothing is needed."""

    model_config = ConfigDict(frozen=True)


class User(Payload):
    login: str
    type: str = "User"

    @property
    def is_bot(self) -> bool:
        return self.type == "Bot" or self.login.endswith("[bot]")


class Label(Payload):
    name: str


class Repository(Payload):
    full_name: str


class Branch(Payload):
    ref: str = ""
    sha: str = ""
    repo: Repository | None = None  # None once a fork is deleted

    def is_in(self, repository: str) -> bool:
        return self.repo is None or self.repo.full_name.lower() == repository.lower()


class Compared(Payload):
    merge_base_commit: Branch


class PullRequest(Payload):
    number: int
    url: str = Field(alias="html_url")
    title: _Text = ""
    body: _Text = ""
    listed_as: str = Field("open", alias="state")
    draft: bool = False
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None  # until it is merged, that of a trial
    labels: tuple[Label, ...] = ()
    head: Branch = Branch()
    base: Branch = Branch()

    @property
    def state(self) -> PullState:
        if self.merged_at:
            return PullState.MERGED
        return PullState.OPEN if self.listed_as == "open" else PullState.CLOSED


class Comment(Payload):
    id: int
    body: _Text = ""
    user: User | None = None  # None once the account is deleted


class DatedComment(Comment):
    issue_url: str
    created_at: datetime
    updated_at: datetime

    @property
    def is_edited(self) -> bool:
        """GitHub stamps a new comment twice, and a second can end in between."""
        return self.updated_at - self.created_at > timedelta(seconds=1)

    @property
    def issue(self) -> int:
        return int(self.issue_url.rpartition("/")[2])


class Permission(Payload):
    permission: str


class AppInstallation(Payload):
    id: int
    app_slug: str


class InstallationToken(Payload):
    token: SecretStr
    expires_at: datetime
