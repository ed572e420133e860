"""Starts many real memsheriff processes cheaply, by forking one that has done the imports."""

import gc
import json
import os
import re
import resource
import signal
import subprocess
import sys
import threading
import traceback
import uuid
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import httpx
import psycopg

from waiting import eventually

# What the service's libraries import only once it runs.
_IMPORTED_LATE = (
    "anyio._backends._asyncio",
    "httpcore",
    "pydantic.v1",
    "sqlalchemy.dialects.postgresql.psycopg",
    "sqlalchemy.dialects.sqlite",
    "uvicorn.protocols.http.auto",
)


def new_postgresql_database():
    server, name = os.environ["TEST_POSTGRES_URL"], f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return server.replace("/postgres?", f"/{name}?")


class Process:
    def __init__(self, launcher, pid, output):
        self._launcher, self.pid, self.output = launcher, pid, output
        self._end = None

    @property
    def log(self):
        return self.output.read_text()

    @property
    def address(self):
        """None until it serves."""
        return (found := re.search(r'Serving on ([^\s"]+)[\n"]', self.log)) and found[1]

    @property
    def status(self):
        """None while it runs."""
        self._end = self._end or self._launcher.ask(ended=self.pid)
        return self._end and self._end["status"]

    @property
    def cpu_seconds(self):
        """With those of git. It must have ended."""
        return self._end["cpu"]

    @property
    def peak_bytes(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024

    def ready(self):
        eventually(lambda: "Working as" in self.log or self.status is not None)
        assert self.status is None, self.log
        return self

    def get(self, path, **options):
        return httpx.get(eventually(lambda: self.address) + path, timeout=60, **options)

    def post(self, path, **options):
        return httpx.post(eventually(lambda: self.address) + path, timeout=60, **options)

    def signal(self, number):
        if self.status is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.signal(signal.SIGTERM)

    def wait(self, seconds=90):
        eventually(lambda: self.status is not None, seconds)
        return self.status

    def kill(self):
        """With its children, as when a host is lost."""
        if self.status is None:
            os.kill(self.pid, signal.SIGKILL)
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()

    def end(self):
        """After its test. Only a process that ends by itself saves what coverage has measured."""
        if "COVERAGE_PROCESS_CONFIG" in os.environ:
            self.terminate()
            with suppress(AssertionError):
                self.wait(30)
        self.kill()

    def set_disk_full(self, is_full):
        """No file that it or a new child writes can grow, which needs no file system of our own."""
        if self.status is None:
            largest = 0 if is_full else resource.RLIM_INFINITY
            resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (largest, resource.RLIM_INFINITY))


class Launcher:
    def __init__(self):
        self._parent = None  # until it is first asked
        self._lock = threading.Lock()
        self.started = []

    def ask(self, **request):
        with self._lock:
            self._parent = self._parent or subprocess.Popen(
                [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            print(json.dumps(request), file=self._parent.stdin, flush=True)
            return json.loads(self._parent.stdout.readline())

    def start(self, command, *options, **settings):
        """It has a data folder of its own, unless `data_dir` names one or is None."""
        name = f"{command}-{uuid.uuid4().hex[:8]}"
        output = Path(f"{name}.log").absolute()
        output.touch()
        settings = {"data_dir": name} | settings
        own = {
            f"MEMSHERIFF_{key.upper()}": str(value) for key, value in settings.items() if value is not None
        }
        pid = self.ask(
            arguments=[command, "--port", "0", *options],
            environment=os.environ | own,
            folder=str(Path.cwd()),
            output=str(output),
        )
        self.started.append(Process(self, pid, output))
        return self.started[-1]

    def kill_all(self):
        while self.started:
            self.started.pop().end()

    def close(self):
        self.kill_all()
        if self._parent:
            self._parent.communicate()


def _become_memsheriff(request):
    from memsheriff.cli import main

    status = 1
    try:
        os.setsid()
        os.chdir(request["folder"])
        os.environ.clear()
        os.environ.update(request["environment"])
        sys.modules["tempfile"].tempdir = None
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(os.open(request["output"], os.O_WRONLY | os.O_APPEND), stream)
        sys.argv[1:] = request["arguments"]
        main()
    except SystemExit as end:
        status = end.code
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
    finally:
        os._exit(status)


def _answer_requests():
    import memsheriff.cli
    import memsheriff.service.run  # noqa: F401

    for name in _IMPORTED_LATE:
        import_module(name)

    started, ends = set(), {}
    gc.freeze()  # or each child would copy the memory that its collector visits
    gc.set_threshold(20_000)
    for request in map(json.loads, sys.stdin):
        if pid := request.get("ended"):
            if pid not in ends and (end := os.wait4(pid, os.WNOHANG))[0]:
                cpu = end[2].ru_utime + end[2].ru_stime
                ends[pid] = {"status": os.waitstatus_to_exitcode(end[1]), "cpu": cpu}
            answer = ends.get(pid)
        elif answer := os.fork():
            started.add(answer)
            ends.pop(answer, None)
        else:
            _become_memsheriff(request)
        print(json.dumps(answer), flush=True)
    for pid in started - ends.keys():  # whoever asked for them has gone
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    _answer_requests()
