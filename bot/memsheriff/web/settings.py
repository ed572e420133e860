"""The web's own settings, from the environment."""

import ipaddress
import re
from typing import Annotated

from pydantic import field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from memsheriff.config import from_environment

_HOST_HEADER = re.compile(r"(?:\[(?P<address>[\da-f:.]+)\]|(?P<name>[\w.-]+?)\.?)(?::\d{1,5})?", re.ASCII)


class WebSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MEMSHERIFF_", env_ignore_empty=True, frozen=True)

    public_read: bool = False
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _names(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        names = given.lower().replace(",", " ").split()
        if odd := next((n for n in names if not re.fullmatch(r"\*|(\*\.)?[\w.-]+", n, re.ASCII)), None):
            raise ValueError(f"{odd!r} must be a name with no scheme or port, such as ci.example.org")
        return names

    def admits(self, host_header: str) -> bool:
        """Another site can point a name of its own at this server, but never an address or `localhost`."""
        if not (found := _HOST_HEADER.fullmatch(host_header.lower())):
            return False
        host = found["address"] or found["name"]
        return _is_address(host) or any(
            host.endswith(name[1:]) if name.startswith("*") else host == name
            for name in ("localhost", *self.allowed_hosts)
        )


def load_web_settings() -> WebSettings:
    return from_environment(WebSettings)


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
