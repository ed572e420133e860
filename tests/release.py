"""Keeps this release's database, with an investigation in flight, for every later release to finish.

Run `python tests/release.py` just before a release. It writes tests/releases/VERSION.sql.
"""

import json
import os
import re
import sqlite3
import tempfile
from contextlib import chdir, closing
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from driver import Story
from fleet import Launcher
from logs import GREEN, RED
from memsheriff.sandbox.faults import Fault
from memsheriff.sandbox.world import new_world

RELEASES = Path(__file__).absolute().parent / "releases"
_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}")


def tell(story):
    """Every kept database comes from this story, so it must not change. Gives the culprit."""
    story.configure(mode="propose")
    story.ran(gpu=GREEN)
    story.gated()
    (culprit,) = story.gated(gpu=RED)
    story.build()
    return culprit


def names_in(story):
    """What differs each time that the story is told, in a fixed order."""
    builds = story.pipeline.builds
    shas = [build["commit"] for build in builds]
    jobs = [job["id"] for build in builds for job in build["jobs"]]
    return [*shas, *(sha[:10] for sha in shas), *jobs, story.pipeline.url, story.github.url]


def restore(kept, story, path):
    """Makes the kept database true of this telling: its commits, its jobs, its clock and its open gate."""
    head, _, text = kept.read_text().partition("\n")
    made = json.loads(head.removeprefix("-- "))
    names = dict(zip(made["names"], names_in(story), strict=True))
    text = re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], text)
    age = datetime.now(UTC) - datetime.fromisoformat(made["at"])
    text = _TIME.sub(lambda found: f"{datetime.fromisoformat(found[0]) + age:%Y-%m-%d %H:%M:%S.%f}", text)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(text)
    for build in story.pipeline.builds:
        for gate in (job for job in build["jobs"] if job["id"] == names[made["gate"]]):
            story.pipeline.unblock(build, gate)


def _keep(story, launcher):
    tell(story)
    names = names_in(story)
    # Killed as Buildkite opens the first gate: the run is only intended, and its task is still taken.
    story.buildkite.traffic.faults.append(Fault("/unblock$", None, then=lambda: worker.kill()))
    worker = launcher.start("worker", data_dir="state", **story.world.settings)
    worker.wait()
    with closing(sqlite3.connect("state/memsheriff.db")) as database:
        ((gate,),) = database.execute("select target from runs")
        database.execute("pragma foreign_keys = on")
        database.execute("delete from workflow_status where status = 'SUCCESS'")
        statements = [
            re.sub(r"\s*\n\s*", " ", re.sub(r"\s--.*\n", "\n", s)) if s.startswith("CREATE") else s
            for s in database.iterdump()
        ]
    made = {"at": datetime.now(UTC).isoformat(), "gate": gate, "names": names}
    RELEASES.mkdir(exist_ok=True)
    kept = RELEASES / f"{version('memsheriff')}.sql"
    kept.write_text("\n".join([f"-- {json.dumps(made)}", *statements, ""]))
    print(f"Wrote {kept}")


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith("MEMSHERIFF_")]:
        del os.environ[name]
    os.environ["no_proxy"] = "127.0.0.1"
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        new_world(Path(folder, "world")) as world,
        closing(Launcher()) as launcher,
    ):
        _keep(Story(world, None), launcher)
