"""Times each page over HTTP, in ms, with 5 million readings and 2,000 investigations in SQLite.

    python benchmarks/dashboard.py FOLDER

FOLDER takes about 2 GB. It is filled once, and used again by later runs.
"""

import gc
import random
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import sqlalchemy as sa
from dashboard_data import BUILDS, INVESTIGATIONS, PROJECT, SERIES, WIDEST, seed

from memsheriff.config import Config, Project, Settings
from memsheriff.context import Installation
from memsheriff.edges.http_server import address_of, listen, serving
from memsheriff.web.app import create_app
from memsheriff.web.views import strip

REQUESTS, TOKEN = 20, "the-benchmarks-token"
PATHS = (
    "/healthz",  # the floor: the client and the server, doing nothing
    "/",
    "/investigations?before={investigation}",
    "/investigations?state=waiting",
    "/investigations?state=red&cause=memory",
    "/investigations?q=job+nothing",
    "/investigations?q=the+KV+cache+is+too+small",
    "/investigations/{investigation}",
    f"/investigations/{WIDEST}",
    "/builds",
    f"/builds/{PROJECT}/{{build}}",
    "/series",
    "/series?q=model-7&order=name",
    "/series/{series}",
    "/activity",
    "/setup",
    "/api/v1/overview",
    "/api/v1/investigations",
    "/api/v1/investigations/{investigation}",
    "/api/v1/series",
    "/api/v1/series/{series}",
)


def main(folder):
    is_new = not (folder / "memsheriff.db").exists()
    given = {"data_dir": folder, "access_token": TOKEN, "git_url": str(folder)}  # so nothing is asked outside
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    config = Config(project=(Project(pipeline=PROJECT, repository="bench/project"),))
    installation = Installation(Settings.model_validate(defaults | given), config)
    database, queries, chooser = installation.database, [], random.Random(0)
    if is_new:
        seed(database)
    for table in ("readings", "points", "series", "investigations"):
        print(f"{database.read(sa.text(f'select count(*) as n from {table}'))[0]['n']:,} {table}")
    sa.event.listen(database.engine, "before_cursor_execute", lambda *call: queries.append(call[2]))

    def measure(http, path):
        url = path.format(
            investigation=chooser.randint(1, INVESTIGATIONS),
            series=chooser.randint(1, SERIES),
            build=chooser.randint(1, BUILDS),
        )
        strip._replay.cache_clear()  # as on a first visit
        queries.clear()
        wall, cpu = time.perf_counter(), time.process_time()
        http.get(url).raise_for_status()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return 1000 * wall, 1000 * cpu, sum(query != "BEGIN" for query in queries)

    print("\n| Address | Wall p95 | CPU median | CPU p95 | Queries |\n|---|--:|--:|--:|--:|")
    with listen("127.0.0.1", 0) as listener, serving(create_app(installation, lambda _: ""), listener):
        gc.freeze()  # as `serve` does
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(
            base_url=address_of(listener), headers=headers, trust_env=False, timeout=60
        ) as http:
            for path in PATHS:
                measure(http, path)  # the first request compiles the templates and the queries
                runs = np.array([measure(http, path) for _ in range(REQUESTS)])
                wall, cpu, _ = np.percentile(runs, 95, axis=0)
                figures = (wall, np.median(runs[:, 1]), cpu, runs[:, 2].max())
                print(f"| `{path}` | {' | '.join(f'{figure:.0f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
