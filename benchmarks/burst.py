"""2,000 signed webhooks from 50 connections while logs are being read, beside a bare FastAPI route.

The peer does one durable insert into the same kind of database. The two take turns, and memsheriff reads
logs throughout, so both meet the same busy machine. It exits 1 on any error, or at over twice the peer's p99.

Usage: [.ci/with-postgres] python benchmarks/burst.py
"""

import asyncio
import hashlib
import hmac
import json
import re
import sqlite3
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from itertools import count

import httpx
import psycopg
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from rig import cpu_seconds, rig

from driver import eventually, step  # isort: skip
from logs import RED, info  # isort: skip
from memsheriff.edges.http_server import address_of, listen

WEBHOOKS, CONNECTIONS, ROUNDS = 2000, 50, 3
BUILDS, JOBS, LOG_BYTES = 10, 100, 20 << 20


def serve_the_peer(url: str) -> None:
    app, lock, own = FastAPI(), threading.Lock(), threading.local()
    if is_sqlite := url.startswith("sqlite"):
        shared = sqlite3.connect("peer.db", isolation_level=None, check_same_thread=False)
        shared.execute("pragma journal_mode = wal")
    else:
        shared = psycopg.connect(url, autocommit=True)
    shared.execute("create table peer (digest text primary key)")

    def insert(body: bytes) -> None:
        statement = f"insert into peer values ('{hashlib.sha256(body).hexdigest()}')"
        if is_sqlite:
            with lock:  # far quicker than SQLite's own waiting
                shared.execute(statement)
        else:
            own.connection = getattr(own, "connection", None) or psycopg.connect(url, autocommit=True)
            own.connection.execute(statement)

    @app.post("/webhooks/buildkite", status_code=202)
    async def webhook(request: Request) -> dict[str, str]:
        await run_in_threadpool(insert, await request.body())
        return {"status": "accepted"}

    listener = listen("127.0.0.1", 0)
    print(address_of(listener), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


async def burst(address: str, requests: list[bytes]) -> tuple[list[float], int]:
    """Each answer's seconds, and how many were not `accepted`."""
    seconds, errors, waiting = [], 0, iter(requests)

    async def send() -> None:
        nonlocal errors
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(address).port)
        for request in waiting:
            began = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            seconds.append(time.perf_counter() - began)
            errors += not (head.startswith(b"HTTP/1.1 202") and b"accepted" in body)
        writer.close()

    await asyncio.gather(*(send() for _ in range(CONNECTIONS)))
    return seconds, errors


def signed(world, build: dict, serial: int) -> bytes:
    job = build["jobs"][serial % JOBS] | {"delivery": serial}
    event = {"event": "job.finished", "build": build | {"jobs": None}, "job": job}
    body, now = json.dumps(event | {"pipeline": world.pipeline.describe()}).encode(), int(time.time())
    digest = hmac.new(world.webhook_secret.encode(), b"%d.%s" % (now, body), hashlib.sha256).hexdigest()
    head = (
        f"POST /webhooks/buildkite HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
        f"X-Buildkite-Signature: timestamp={now},signature={digest}\r\n\r\n"
    )
    return head.encode() + body


def plant_failures(world) -> list[dict]:
    line = info("Avg prompt throughput: 812.4 tokens/s, Running: 3 reqs, Waiting: 0 reqs")
    log = (line * (LOG_BYTES // len(line)) + RED).encode()
    world.pipeline.execute = lambda *_: (1, b"")
    steps = [step(f"gpu{index}") for index in range(JOBS)]
    builds = [world.pipeline.add_build(world.github.merge("A change"), steps, steps) for _ in range(BUILDS)]
    world.pipeline.wait()
    world.pipeline.logs = dict.fromkeys(world.pipeline.logs, log)
    return builds


def main() -> int:
    p99, failed = defaultdict(list), 0
    with rig("report", 60) as (world, url, start):
        builds, serials, service = plant_failures(world), count(), start()

        def logs_read() -> int:
            return sum(line.endswith("/log") for line, _ in world.buildkite.traffic.seen)

        with subprocess.Popen([sys.executable, __file__, url], stdout=subprocess.PIPE, text=True) as peer:
            try:
                servers = {"bare": (peer.stdout.readline().strip(), peer.pid)}
                servers["memsheriff"] = (eventually(lambda: service.address), service.pid)
                eventually(logs_read)
                print("| Server | p50, ms | p99, ms | Wall, s | CPU, s | Errors | Logs read meanwhile |")
                for name, (address, pid) in [*servers.items()] * ROUNDS:
                    requests = [signed(world, builds[n % BUILDS], next(serials)) for n in range(WEBHOOKS)]
                    began, cpu, logs = time.perf_counter(), cpu_seconds(pid), logs_read()
                    seconds, errors = asyncio.run(burst(address, requests))
                    cuts = statistics.quantiles(seconds, n=100)
                    p99[name].append(cuts[98])
                    failed += errors
                    print(
                        f"| {name} | {cuts[49] * 1000:.0f} | {cuts[98] * 1000:.0f} "
                        f"| {time.perf_counter() - began:.1f} | {cpu_seconds(pid) - cpu:.1f} "
                        f"| {errors} | {logs_read() - logs} |",
                        flush=True,
                    )
            finally:
                peer.kill()
    ratio = statistics.median(p99["memsheriff"]) / statistics.median(p99["bare"])
    print(f"The median p99 is {ratio:.2f} times the peer's.")
    return int(failed or ratio > 2)


if __name__ == "__main__":
    serve_the_peer(sys.argv[1]) if sys.argv[1:] else sys.exit(main())
