"""Loads torch, and runs each request in a copy of itself. It ends with its standard input."""

import fcntl
import gc
import json
import os
import select
import socket
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress

_OUT_OF_THE_WAY = 256  # above every file's number that a request can name


def load_torch():
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    import torch

    # From the source tree, since each copy would compile the bundle anew.
    import memsheriff_probes.probes.inside.serve
    import memsheriff_probes.probes.inside.simulated  # noqa: F401

    torch.set_num_threads(1)
    torch.empty(2, 2, device="meta").add(1).softmax(0)
    gc.freeze()


def become(request, files):
    os.setsid()
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, _OUT_OF_THE_WAY) for file in files]
    os.closerange(3, _OUT_OF_THE_WAY)
    for file, number in zip(moved, request["files"], strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    tempfile.tempdir = None
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv[:] = ["-c", *request["arguments"]]
    exec(request["code"], {"__name__": "__main__"})


def in_a_copy(work, *arguments):
    if pid := os.fork():
        return pid
    try:
        work(*arguments)
    except BaseException:  # noqa: BLE001  the copy must never return into the loop
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def answer(client):
    files = socket.recv_fds(client, 1, _OUT_OF_THE_WAY - 3)[1]
    pid = in_a_copy(become, json.loads(client.makefile().readline()), files)
    for file in files:
        os.close(file)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(BrokenPipeError):  # a finished probe is killed, and its program with it
        client.sendall(b"%d\n" % status)


def serve(listener):
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            in_a_copy(answer, client)
    with suppress(ChildProcessError):
        while os.wait():
            pass


if __name__ == "__main__":
    load_torch()
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # torch takes a second to unload
