"""`memsheriff serve`."""

import contextlib
import gc
import logging
import time
from typing import Annotated

import typer

from memsheriff.cli.common import Port, configuration

log = logging.getLogger(__name__)

_WITHOUT = {
    "buildkite_token": "no build can be read",
    "buildkite_webhook_secret": "webhooks are refused, and only the poll finds failures",
    "access_token": "nobody can sign in to the pages or use the API's actions",
}


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Run the service for the projects in memsheriff.toml: webhooks, poll, worker and pages."""
    from memsheriff.edges.http_server import address_of, listen
    from memsheriff.service.logs import start_logging
    from memsheriff.service.run import running_service

    settings, config = configuration()
    settings = settings.model_copy(update={"allowed_hosts": (*settings.allowed_hosts, host.lower())})
    start_logging(settings)
    with listen(host, port) as listener, running_service(settings, config, listener):
        for name, consequence in _WITHOUT.items():
            if not getattr(settings, name):
                log.warning("MEMSHERIFF_%s is not set, so %s", name.upper(), consequence)
        for project in config.project:
            if project.mode.may_propose and not (settings.github_token or settings.github_app_id):
                log.warning(
                    "Neither MEMSHERIFF_GITHUB_TOKEN nor an App is set, so no pull request can be opened"
                )
            log.info("Watching %s of %s in mode %s", project.branch, project.pipeline, project.mode)
        gc.freeze()  # or each full collection walks every imported module, and stalls a page for 150 ms
        log.info("Serving on %s", address_of(listener))
        wait_until_stopped()


def wait_until_stopped() -> None:
    with contextlib.suppress(KeyboardInterrupt):
        while True:  # a signal that another thread takes does not wake an endless wait
            time.sleep(0.2)
