"""Runs a function in a copy of this process."""

import os
import tempfile
import traceback
from collections.abc import Callable

from memsheriff_probes.probes.child import ending
from memsheriff_probes.probes.codec import decode, encode
from memsheriff_probes.probes.request import BadProbeError, Reply
from memsheriff_probes.probes.result import Measurement, Outcome


def in_fork(work: Callable[[], Reply]) -> Reply:
    # A file, since a worker that the probe leaves running would hold a pipe open.
    with tempfile.TemporaryFile(buffering=0) as file:
        if (pid := os.fork()) == 0:
            try:
                file.write(encode(_reply(work)))
                os._exit(0)
            except BaseException:  # noqa: BLE001  the copy must never return into its parent's loop
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        file.seek(0)
        try:
            return decode(Reply, file.read())
        except ValueError:
            return Reply(measurement=Measurement(Outcome.CANNOT_TEST, ending(status)))


def _reply(work: Callable[[], Reply]) -> Reply:
    try:
        return work()
    except BadProbeError as error:
        return Reply(mistake=str(error))
