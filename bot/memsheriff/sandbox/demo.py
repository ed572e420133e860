"""The demo: the real service, pointed at the sandbox. Nothing tells it which commit was planted."""

import logging
import os
import random
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from memsheriff.commands.accept import accept
from memsheriff.commands.actions import Asker
from memsheriff.config import Config, Settings
from memsheriff.context import ProjectContext
from memsheriff.drift.backfill import backfill
from memsheriff.edges.http_server import address_of
from memsheriff.model.errors import BadInputError, OutsideError
from memsheriff.model.investigation import Investigation, Triage
from memsheriff.report.case import Case
from memsheriff.report.cases import load_case
from memsheriff.report.digest import digest_of
from memsheriff.report.notices import digest_message
from memsheriff.sandbox.busy import TONIGHT, plant_nights
from memsheriff.sandbox.github_shapes import Pull
from memsheriff.sandbox.past import DAYS, plant_past
from memsheriff.sandbox.pipeline import Webhook
from memsheriff.sandbox.scenario import COMMITS, build_history, project_settings, start_nightly
from memsheriff.sandbox.threads import SCENARIOS
from memsheriff.sandbox.world import PIPELINE, new_world
from memsheriff.service.run import running_service
from memsheriff.store.investigations import Investigations
from memsheriff.text.document import Document

log = logging.getLogger(__name__)

NOTICE = "This is the demo. Buildkite and GitHub are stand-ins, and the engine is simulated, with no GPU."
_PATIENCE_SECONDS = 600
# Once the story is over, buttons and webhooks queue their own work. Only a probe's result needs a sweep.
_RESTING_POLL_SECONDS = 20


@dataclass(frozen=True)
class DemoResult:
    pull_requests: list[Pull]
    planted: str
    case: Case
    url: str
    token: str  # for the pages' buttons
    digest: Document  # of the nightly, as a channel would get it. Empty without the past


@contextmanager
def run_demo(
    listener: socket.socket, name: str, seed: int | None, *, with_past: bool
) -> Iterator[DemoResult]:
    if not (scenario := SCENARIOS.get(name)):
        raise BadInputError(f"no scenario is called {name}; choose from {', '.join(SCENARIOS)}")
    if scenario.target and not find_spec("torch"):
        raise BadInputError(
            f"the probe of scenario {name} needs torch: pip install '.[probes]', or make torch"
        )
    log.info(NOTICE)
    log.info("Scenario %s: %s", name, scenario.story)
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memsheriff-demo-")))
        world = stack.enter_context(new_world(folder))
        for limit in world.buildkite.limits.values():
            limit.requests = 100_000  # hours of CI pass in seconds here
        if with_past:
            plant_past(world)
            plant_nights(world)
        log.info("Landing %d commits after a green nightly, and running each one's build", COMMITS)
        planted = build_history(
            world, scenario, 18 if seed is None else random.Random(seed).randrange(COMMITS)
        )

        token = secrets.token_urlsafe(9)
        # Every setting is given, so that the user's own tokens and database have no part in the demo.
        unset = {name: field.default for name, field in Settings.model_fields.items()}
        settings = Settings.model_validate(
            unset | {"data_dir": folder / "state", "access_token": token, **world.settings}
        )
        config = Config.model_validate({"project": [project_settings(scenario)], "poll_seconds": 0.5})
        installation = stack.enter_context(running_service(settings, config, listener, demo_notice=NOTICE))
        world.pipeline.webhook = Webhook(f"{address_of(listener)}/webhooks/buildkite", world.webhook_secret)
        if with_past or scenario.stays_green:
            log.info("Loading the readings of earlier builds")
            with _quiet():
                _load_the_past(installation.contexts[PIPELINE])
        log.info("Starting the next nightly. Its signed webhooks go to memsheriff")
        nightly = start_nightly(world, scenario, TONIGHT if with_past else ())

        investigation = _wait_for_the_end(
            Investigations(installation.database), planted, scenario.stays_green
        )
        installation.config = config.model_copy(update={"poll_seconds": _RESTING_POLL_SECONDS})
        case = load_case(installation.database, investigation)
        yield DemoResult(
            world.github.opened,
            planted,
            case,
            f"{address_of(listener)}/investigations/{investigation.id}",
            token,
            _digest(installation.contexts[PIPELINE], nightly["number"], address_of(listener))
            if with_past
            else (),
        )


def _digest(context: ProjectContext, number: int, site: str) -> Document:
    """Once the nightly has ended, and triage has sorted it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        build = context.builds.build(number)
        if build and (digest := digest_of(context.database, context.pipeline, build)).is_complete:
            return digest_message(digest, site)
        _wait_a_moment(deadline)


def _load_the_past(context: ProjectContext) -> None:
    backfill(context, DAYS)
    for found in context.investigations.newest(50):
        if found.triage is Triage.IMPROVEMENT and not found.is_open:
            accept(context, Asker("the demo", "dashboard"), found.id)


@contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _is_going_on(investigation: Investigation) -> bool:
    blocker = investigation.state.blocker
    return investigation.is_open and (not blocker or blocker.waits_for_room)


def _wait_for_the_end(store: Investigations, planted: str, stays_green: bool) -> Investigation:
    """Of the first investigation whose range holds the planted commit. The service is never told of it."""
    others = {step.key for step in TONIGHT}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        of_its_kind = (one for one in store.newest(50) if one.triage.is_shift == stays_green)
        around = (one for one in of_its_kind if any(commit.sha == planted for commit in one.range))
        found = [one for one in around if store.primary(one.id).steps[0] not in others]
        if found and not any(map(_is_going_on, found)):
            return found[-1]
        _wait_a_moment(deadline)


def _wait_a_moment(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutsideError(f"the demo did not finish within {_PATIENCE_SECONDS} s; the lines above say why")
    time.sleep(0.1)
