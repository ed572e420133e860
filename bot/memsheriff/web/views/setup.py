"""The set-up page's checks. Those that use the network run beside the page, which never waits for them."""

import logging
import threading
from datetime import datetime, timedelta

from pydantic import BaseModel

from memsheriff.context import Installation
from memsheriff.doctor.check import Check
from memsheriff.doctor.local import local_checks
from memsheriff.doctor.remote import remote_checks
from memsheriff.edges import clock
from memsheriff.text.inert import quoted

log = logging.getLogger(__name__)

_FRESH = timedelta(minutes=1)  # so that reloading the page cannot spend Buildkite's rate limit


class Setup(BaseModel):
    checks: list[Check]
    checked_at: datetime | None  # when Buildkite and GitHub last answered
    is_checking: bool


class Checker:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._asking = threading.Lock()
        self._answer: tuple[list[Check], datetime | None] = ([], None)

    def setup(self) -> Setup:
        # In this order, so that an old answer is never given as the finished one.
        is_checking, (checks, at) = self._asking.locked(), self._answer
        if not at or clock.now() - at > _FRESH:
            is_checking = True
            self.check_again()
        return Setup(
            checks=[*checks, *local_checks(self._installation)], checked_at=at, is_checking=is_checking
        )

    def check_again(self) -> None:
        if self._asking.acquire(blocking=False):
            threading.Thread(target=self._ask, name="doctor", daemon=True).start()

    def _ask(self) -> None:
        try:
            checks = remote_checks(self._installation)
        except Exception as error:
            log.exception("The set-up could not be checked")
            checks = [Check.not_made("Tokens", f"The check failed with {quoted(type(error).__name__)}.")]
        self._answer = (checks, clock.now())
        self._asking.release()
