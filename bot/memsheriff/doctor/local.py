"""The checks that ask neither Buildkite nor GitHub: git, secrets, channels, and what has been heard."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from memsheriff.context import Installation, ProjectContext
from memsheriff.doctor.check import Check, Health
from memsheriff.doctor.messages import message_checks
from memsheriff.edges import clock
from memsheriff.edges.git.repository import require_recent_git
from memsheriff.model.errors import BadInputError
from memsheriff.store.activity import last_webhook
from memsheriff.store.task_failures import LASTING, TaskFailures
from memsheriff.text.figures import count
from memsheriff.text.inert import quoted

_SHORTEST_TOKEN = 16
_QUIET = timedelta(days=2)


def local_checks(installation: Installation, *, send_test: bool = False) -> list[Check]:
    checks = [*_shared(installation), *message_checks(installation.settings, send=send_test)]
    for context in installation.contexts.values():
        checks += [replace(check, project=context.pipeline) for check in _heard(installation, context)]
    return checks


def _shared(installation: Installation) -> Iterator[Check]:
    settings = installation.settings
    kind = "SQLite" if installation.database.is_sqlite else "PostgreSQL"
    yield Check("Database", Health.OK, f"{kind} opens, and its schema is current.")
    try:
        require_recent_git()
    except BadInputError as error:
        yield Check("git", Health.PROBLEM, f"{error}.")
    name, advice = "Access token", "Set `MEMSHERIFF_ACCESS_TOKEN` to the output of `openssl rand -hex 32`."
    if not settings.access_token:
        yield Check(name, Health.WARNING, "None is set, so nobody can sign in.", advice)
    elif len(settings.access_token) < _SHORTEST_TOKEN:
        yield Check(name, Health.WARNING, "It is short enough to guess.", advice)
    else:
        yield Check(name, Health.OK, "It is set.")
    if settings.github_webhook_secret:
        yield Check("GitHub webhook", Health.OK, "Its secret is set.")
    elif settings.github_token or settings.github_app_id:
        advice = "Set `MEMSHERIFF_GITHUB_WEBHOOK_SECRET`, and send GitHub's events to `/webhooks/github`."
        yield Check(
            "GitHub webhook", Health.WARNING, "No secret is set, so commands wait for the poll.", advice
        )


def _heard(installation: Installation, context: ProjectContext) -> Iterator[Check]:
    name, last = "Buildkite webhook", last_webhook(context.database, context.pipeline)
    advice = "Check that Buildkite sends `build.finished` and `job.finished` to `/webhooks/buildkite`."
    if not installation.settings.buildkite_webhook_secret:
        detail = "No secret is set, so every delivery is refused and only the poll finds failures."
        yield Check(name, Health.WARNING, detail, "Set `MEMSHERIFF_BUILDKITE_WEBHOOK_SECRET`.")
    elif not last:
        yield Check(name, Health.WARNING, "None has been accepted yet.", advice)
    else:
        detail = f"The last was `{last.kind}` for build {last.build}, at {_time(last.received_at)}."
        is_quiet = clock.now() - last.received_at > _QUIET
        yield Check(name, Health.WARNING, detail, advice) if is_quiet else Check(name, Health.OK, detail)
    polled_to = context.builds.cursor(context.project.branch).polled_to
    if failed := TaskFailures(context.database).get(context.pipeline, "poll", 0):
        health = Health.PROBLEM if failed.is_denied or failed.failures >= LASTING else Health.WARNING
        polls, error = count(failed.failures, "poll"), quoted(failed.error)
        detail = f"{polls} in a row failed, since {_time(failed.since)}: {error}"
        yield Check("Poll", health, detail, "Until one succeeds, only webhooks find failures.")
    elif polled_to:
        yield Check("Poll", Health.OK, f"It has read the builds that finished by {_time(polled_to)}.")
    else:
        yield Check("Poll", Health.WARNING, "It has seen no finished build yet.", "`memsheriff serve` polls.")
    if pause := context.overrides.pause():
        detail = f"`{pause.by}` paused it at {_time(pause.since)}."
        yield Check("Pause", Health.WARNING, detail, "Press Resume on the overview.")


def _time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
