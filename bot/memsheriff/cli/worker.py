"""`memsheriff worker`."""

import logging
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from memsheriff.cli.common import configuration
from memsheriff.cli.serve import wait_until_stopped

log = logging.getLogger(__name__)


def worker(
    host: Annotated[str, typer.Option(help="The address for --port.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Answer /healthz, /readyz and /metrics here.")
    ] = None,
) -> None:
    """Run a worker alone. Any number can share one PostgreSQL database with `serve`."""
    from memsheriff.context import Installation
    from memsheriff.edges.http_server import address_of, listen, serving
    from memsheriff.service.logs import start_logging
    from memsheriff.service.worker import Worker
    from memsheriff.web.operations import operations_app

    settings, config = configuration()
    start_logging(settings)
    with ExitStack() as stack:
        listener = None if port is None else stack.enter_context(listen(host, port))
        installation = stack.enter_context(closing(Installation(settings, config)))
        if listener:
            stack.enter_context(serving(operations_app(installation), listener))
            log.info("Serving on %s", address_of(listener))
        running = Worker(installation)
        stack.callback(running.close)
        running.start()
        wait_until_stopped()
