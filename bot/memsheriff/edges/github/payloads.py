"""GitHub's objects, reduced to what memsheriff decides by."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from memsheriff.investigation import PullState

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


class Branch(Payload):
    ref: str = ""
    sha: str = ""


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
