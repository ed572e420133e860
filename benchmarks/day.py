"""Replays days of a project of vLLM's size through `memsheriff serve`, as fast as it keeps up.

A day is 40 commits. Each has a build of 300 steps, of which 5 run and the rest wait behind gates, and twice a
day all 300 run. One commit a day breaks one step, and is bisected, drafted and reverted.
It exits 1 if a day needs half of Buildkite's limit, or if later days cost clearly more than earlier ones.

Usage: [.ci/with-postgres] python benchmarks/day.py [DAYS]
"""

import json
import re
import sys
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import httpx
import sqlalchemy as sa
from rig import cpu_seconds, rig

from driver import eventually, step  # isort: skip
from memsheriff.store.database import Database
from planting import plant_outputs

COMMITS, STEPS, UNGATED = 40, 300, 5
POLL_SECONDS = 10
POLLS = r'memsheriff_tasks_total{kind="poll",outcome="done"} (\S+)'
SWEEPS, DAILY_LIMIT = 1440, 50 * 1440  # in a real day
MOST_GROWTH = 1.25


def count(database: Database, rows: str) -> int:
    return database.read(sa.text(f"select count(*) as n from {rows}"))[0]["n"]


def size(database: Database) -> int:
    query = "select pg_database_size(current_database()) as n"
    if database.is_sqlite:
        query = "select page_count * page_size as n from pragma_page_count(), pragma_page_size()"
    return database.read(sa.text(query))[0]["n"]


def calls(world) -> Counter:
    kinds = Counter()
    for line, _ in list(world.buildkite.traffic.seen):
        kinds["list" if line.endswith("/builds") else "log" if line.endswith("/log") else "other"] += 1
    kinds["GitHub"] = sum(".git/" not in line for line, _ in list(world.github.traffic.seen))
    return kinds


class Replay:
    def __init__(self, world, database: Database, address: str, days: int) -> None:
        self._world, self._database = world, database
        self._http = httpx.Client(
            base_url=address, headers={"X-Buildkite-Token": world.webhook_secret}, timeout=60
        )
        self._steps, self._known = [step(f"gpu{index}") for index in range(STEPS)], {}
        self._clock = datetime.now(UTC) - timedelta(days=2)
        self._between = timedelta(days=1) / (COMMITS * days)  # the service reads green jobs only while new
        self._ran, self._is_adding = 0, False
        plant_outputs(world, self._known)
        world.pipeline.deliver = self._happened

    def day(self, number: int) -> None:
        victim = self._steps[-1 - number].key
        for place in range(COMMITS):
            sha = self._world.github.merge(
                f"Change {place} of day {number}", {f"sizes/{victim}": "2048"} if place == 27 else None
            )
            self._known.update({(sha, one.key): one.key == victim and place >= 27 for one in self._steps})
            self._build(sha, self._steps[:UNGATED])
            if place % 20 == 19:
                self._build(sha, self._steps)
        github = self._world.github
        eventually(lambda: len(github.comments) > number and count(self._database, "logs") >= self._ran, 900)
        github.accept(github.opened[number])

    def _build(self, sha: str, run: list) -> None:
        pipeline, self._clock = self._world.pipeline, self._clock + self._between
        self._is_adding = True
        with pipeline.lock:
            build = pipeline.add_build(sha, self._steps, run, created_at=self._clock.isoformat())
        pipeline.wait()
        self._is_adding = False
        for job in (job for job in build["jobs"] if job.get("started_at")):
            self._deliver("job.finished", build, job)
        self._deliver("build.finished", build)
        self._ran += len(run)
        eventually(lambda: not count(self._database, "events where handled_at is null"), 600)

    def _happened(self, event: str, build: dict, job: dict | None = None) -> None:
        # Also after a rerun. By the wall clock, the poll's overlap would span days of the replay.
        if build["finished_at"]:
            build["finished_at"] = self._clock.isoformat()
        if not self._is_adding:
            self._deliver(event, build, job)

    def _deliver(self, event: str, build: dict, job: dict | None = None) -> None:
        payload = {"event": event, "build": build | {"jobs": None}, "job": job}
        body = payload | {"pipeline": self._world.pipeline.describe()}
        self._http.post("/webhooks/buildkite", json=body).raise_for_status()


def main(days: int) -> int:
    with rig("propose", POLL_SECONDS) as (world, url, start), closing(Database(url)) as database:
        world.github.merge("Start")
        service = start()
        replay = Replay(world, database, eventually(lambda: service.address), days)
        began, cpu, empty = time.monotonic(), cpu_seconds(service.pid), size(database)
        spent = [cpu]
        for number in range(days):
            replay.day(number)
            spent.append(cpu_seconds(service.pid))
            so_far = {
                "days": number + 1,
                "wall seconds": round(time.monotonic() - began),
                "CPU seconds": round(cpu_seconds(service.pid) - cpu, 1),
                "peak MB": round(service.peak_bytes / 1e6),
                "database growth MB": round((size(database) - empty) / 1e6, 1),
                "calls": calls(world),
                "polls": int(float(re.search(POLLS, service.get("/metrics").text)[1])),
                "drafts": len(world.github.opened),
            }
            print(json.dumps(so_far), flush=True)
    return judge(so_far, [after - before for before, after in pairwise(spent)])


def judge(total: dict, cpu_of_each_day: list[float]) -> int:
    made = total["calls"]
    # Lists come with time and the rest with builds. All count here as if the sweep made them.
    daily = (made["log"] + made["other"]) / total["days"] + SWEEPS * made["list"] / total["polls"]
    half = max(1, total["days"] // 2)
    growth = sum(cpu_of_each_day[-half:]) / sum(cpu_of_each_day[:half])
    print(f"A day makes {daily:,.0f} requests to Buildkite, {daily / DAILY_LIMIT:.0%} of one user's limit.")
    print(f"The later days take {growth:.2f} times the CPU of the earlier ones.")
    return int(daily > DAILY_LIMIT / 2 or growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1))
