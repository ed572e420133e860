"""Stands where `python` would. What is neither a probe's bundle nor its child goes to the real one."""

import json
import os
import runpy
import signal
import socket
import sys


def inherited_files():
    for descriptor in range(256):
        try:
            if os.get_inheritable(descriptor):
                yield descriptor
        except OSError:
            continue


def hand_over(code, arguments):
    files = list(inherited_files())
    request = {"code": code, "arguments": arguments, "files": files, "variables": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(f"{sys.argv[0]}.socket")
        socket.send_fds(server, [b"."], files)
        server.sendall(json.dumps(request | {"folder": os.path.realpath(".")}).encode() + b"\n")
        status = int(server.makefile().readline())
    if status < 0:
        signal.raise_signal(-status)
    sys.exit(status)


match sys.argv[1:]:
    case ["-Bu", "-c", code, *arguments]:
        hand_over(code, arguments)
    case [bundle, *_] if bundle.endswith(".pyz"):
        sys.executable = sys.argv.pop(0)  # so that its child is warm
        runpy.run_path(bundle, run_name="__main__")
    case arguments:
        os.execv(sys.executable, [sys.executable, *arguments])
