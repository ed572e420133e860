"""The whole service in one process: web and worker."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from memsheriff.config import Config, Settings
from memsheriff.context import Installation
from memsheriff.edges.http_server import serving
from memsheriff.service.worker import Worker
from memsheriff.web.app import create_app


@contextmanager
def running_service(
    settings: Settings, config: Config, listener: socket.socket, *, demo_notice: str | None = None
) -> Iterator[Installation]:
    with ExitStack() as stack:
        installation = stack.enter_context(closing(Installation(settings, config)))
        worker = Worker(installation)
        stack.callback(worker.close)
        worker.start()
        app = create_app(installation, worker.accept, demo_notice=demo_notice, wake=worker.wake)
        stack.enter_context(serving(app, listener))
        stack.callback(worker.drain)  # while /readyz can still say so
        yield installation
