"""Replays vLLM's #51726 through `memsheriff serve`, on vLLM's real commits and its own pipeline files.

The service starts with an empty database, and gets the signed webhook of a red nightly. It is never told the
culprit. Each case must confirm that commit, open one draft for it, fail no upload job of the picker, and give
the memory failure the first GPU run within 150 calls to Buildkite. No other failure may be blamed wrongly.
It exits 1 on a miss. With --python, the simulated engine bisects first, and calls are only counted.

Usage: python benchmarks/vllm_nightly.py --repo CLONE_OF_VLLM [--way blocks|picker] [--others 0|40]
           [--python PYTHON]
"""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from rig import Launcher, cpu_seconds
from vllm_history import Day, borrow_objects
from vllm_jobs import MODEL, Incident, Script
from vllm_pipeline import uses_a_gpu

from memsheriff.edges.git.mirror import Mirror
from memsheriff.edges.git.repository import Repository
from memsheriff.model.investigation import Investigation
from memsheriff.sandbox.github_shapes import Pull
from memsheriff.sandbox.pipeline import Json, Webhook
from memsheriff.sandbox.world import PIPELINE, REPOSITORY, World, new_world
from memsheriff.store.database import Database
from memsheriff.store.investigations import Investigations
from memsheriff_bisect import Verdict

CASES = Path(__file__).absolute().parents[2] / "shared" / "data" / "history" / "suspects.json"
CULPRIT = "4988df2eb8"
MOST_CALLS = 150
PATIENCE_SECONDS, PATIENCE_WITH_A_PROBE = 100, 1800
# After the draft, the other failures get time to share the picker's rounds and to reach their verdicts.
AFTERMATH_SECONDS, AFTERMATH_RUNS = 5, 30
# The commits keep their real dates, and would be too old to revert. All else is the default.
CONFIG = f"""
[[project]]
pipeline = "{PIPELINE}"
repository = "{REPOSITORY}"
mode = "propose"
max_revert_age_days = 36500
"""
PROBE = """
[[project.probe]]
target = "vllm-engine"
models = ["nvidia/*"]
python = {python}
on_this_host = true
"""
STAND_IN = Path(__file__).absolute().with_name("models") / "Qwen3.6-27B-FP8.json"  # of the same family


@dataclass(frozen=True)
class Cost:
    """Since the service started."""

    calls: Counter
    bytes: int
    cpu_seconds: float
    runs: tuple[str, ...]  # the label of each GPU job

    def __str__(self) -> str:
        kinds = ", ".join(f"{number} {kind}" for kind, number in self.calls.most_common())
        return (
            f"{self.calls.total()} Buildkite calls ({kinds}), {self.bytes / 1e6:.1f} MB, "
            f"{self.cpu_seconds:.1f} CPU seconds, {len(self.runs)} GPU runs"
        )


class Replay:
    def __init__(self, world: World, day: Day, script: Script, launcher: Launcher) -> None:
        self._world, self._day, self._script = world, day, script
        self.nightly = day.plant(world, script)
        self._runs: list[str] = []
        self.to_first_run: Cost | None = None
        self.to_draft: Cost | None = None
        self.to_end: Cost | None = None
        world.pipeline.execute = self._execute
        state = Path("state").absolute()
        _spare_the_first_clone(world, state)
        self.service = launcher.start("serve", data_dir=state, **world.settings).ready()
        self._database = Database(f"sqlite:///{state}/memsheriff.db")

    def play(self, patience: float) -> None:
        pipeline = self._world.pipeline
        _wait(lambda: self.service.address, PATIENCE_SECONDS)
        pipeline.webhook = Webhook(f"{self.service.address}/webhooks/buildkite", self._world.webhook_secret)
        pipeline.deliver("build.finished", self.nightly)
        if _wait(self._drafts, patience):
            self.to_draft = self._cost()
            pipeline.deliver("build.finished", self.nightly)  # a repeat must not bring a second draft
            time.sleep(AFTERMATH_SECONDS)
            _wait(self._others_had_their_turn, PATIENCE_SECONDS)
        self.to_end = self._cost()

    def misses(self, most_calls: float) -> Iterator[str]:
        incident, found = self._script.incident, self._investigation()
        blamed = found and (found.decision.verdict, [culprit.sha for culprit in found.decision.culprits])
        if blamed != (Verdict.CONFIRMED, [incident.culprit]):
            yield f"{CULPRIT} is not confirmed: {found and found.decision.reason}"
        if (drafts := [pull.draft for pull in self._drafts()]) != [True]:
            yield f"{len(drafts)} pull requests for {CULPRIT}, and not one draft: {found and found.refusal}"
        for step, blamed in self.confirmed_others():
            if blamed != [self._script.others[step]]:
                yield f"{step} is blamed on the wrong commit, {blamed}"
        if self._script.others and set(self._runs) <= {incident.job}:
            yield "no other failure got a run, so nothing competed with it"
        uploads = (job for job in self._jobs() if str(job["step_key"]).startswith("upload-more-jobs"))
        if failed := [job["web_url"] for job in uploads if job["state"] == "failed"]:
            yield f"a pick failed these upload jobs: {', '.join(failed)}"
        if not (first := self.to_first_run):
            yield "the memory failure got no GPU run"
        elif len(first.runs) > 1 or first.calls.total() > most_calls:
            yield f"its first run was number {len(first.runs)}, after {first.calls.total()} calls"

    def close(self) -> None:
        self._world.pipeline.webhook = None
        self._world.pipeline.agent_is_free.clear()
        self.service.kill()
        self._database.close()

    def _execute(self, _origin, commit: str, arguments, _variables, _meta_data) -> tuple[int, bytes]:
        step = self._day.steps[arguments[0]]
        if uses_a_gpu(step):
            self._runs.append(step.label)
        if step.label == self._script.incident.job and not self.to_first_run:
            self.to_first_run = self._cost()
        status, log = self._script.output(commit, step)
        return status, log.encode()

    def _cost(self) -> Cost:
        traffic = self._world.buildkite.traffic
        calls = Counter(_kind_of(line) for line, _ in list(traffic.seen))
        return Cost(calls, traffic.bytes_sent, cpu_seconds(self.service.pid), tuple(self._runs))

    def _jobs(self) -> list[Json]:
        return [job for build in self._world.pipeline.builds for job in build["jobs"]]

    def _drafts(self) -> list[Pull]:
        return [pull for pull in self._world.github.opened if CULPRIT in pull.head]

    def confirmed_others(self) -> Iterator[tuple[str, list[str]]]:
        store = Investigations(self._database)
        for one in store.of_build(PIPELINE, self.nightly["number"]):
            step = store.primary(one.id).steps[0]
            if step in self._script.others and one.decision.verdict is Verdict.CONFIRMED:
                yield step, [culprit.sha for culprit in one.decision.culprits]

    def _others_had_their_turn(self) -> bool:
        steps = (step for step, _ in self.confirmed_others())
        return len(self._runs) >= AFTERMATH_RUNS or set(steps) == self._script.others.keys()

    def _investigation(self) -> Investigation | None:
        store, test = Investigations(self._database), self._script.incident.test
        of_the_nightly = store.of_build(PIPELINE, self.nightly["number"])
        return next((one for one in of_the_nightly if store.primary(one.id).test == test), None)


def _kind_of(request: str) -> str:
    last = request.rpartition("/")[2]
    return "build" if last.isdecimal() else {"builds": "list"}.get(last, last)


def _spare_the_first_clone(world: World, state: Path) -> None:
    """The service's mirror borrows vLLM's 300 MB too. It still fetches and pushes over HTTP."""
    mirror = Mirror(state / "mirrors", world.github.url, REPOSITORY, "main", None).repository
    mirror.path.mkdir(parents=True)
    mirror.run("init", "--quiet", "--bare", "--template=")
    borrow_objects(mirror, world.origin.git)


def _wait(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)
    return bool(condition())


def _with_the_engine(python: Path) -> str:
    """The probe's settings. The model's `config.json` is put into a hub cache, so that nothing is fetched."""
    model, revision = Path("hf/hub", f"models--{MODEL.replace('/', '--')}"), "0" * 40
    for folder in (model / "refs", model / "snapshots" / revision):
        folder.mkdir(parents=True)
    (model / "refs/main").write_text(revision)
    shutil.copy(STAND_IN, model / "snapshots" / revision / "config.json")
    os.environ.update(HF_HOME=str(Path("hf").absolute()), HF_HUB_OFFLINE="1")
    return PROBE.format(python=json.dumps(str(python)))


def run_case(day: Day, way: str, others: int, keep: Path | None, python: Path | None) -> bool:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memsheriff-nightly-")))
        stack.enter_context(chdir(folder))
        Path("memsheriff.toml").write_text(CONFIG + (_with_the_engine(python) if python else ""))
        world = stack.enter_context(new_world(folder / "world"))
        world.pipeline.has_picker = way == "picker"
        for limit in world.buildkite.limits.values():
            limit.requests = 10**7  # calls are counted, and not waited for
        launcher = stack.enter_context(closing(Launcher()))
        with closing(Replay(world, day, day.script(others), launcher)) as replay:
            replay.play(PATIENCE_WITH_A_PROBE if python else PATIENCE_SECONDS)
            # In the minutes that the engine bisects, the early warning reads the nightly's other logs.
            misses = list(replay.misses(math.inf if python else MOST_CALLS))
            confirmed = len(list(replay.confirmed_others()))
        jobs = [job for job in replay.nightly["jobs"] if not job.get("retry_source")]
        red, size = sum(job["state"] == "failed" for job in jobs), len(json.dumps(jobs))
        print(f"With {way}. The nightly has {len(jobs)} jobs, {red} of them red, in {size / 1e6:.1f} MB.")
        print(f"  To the memory failure's first run: {replay.to_first_run}")
        print(f"  To its draft: {replay.to_draft}")
        print(f"  To the end: {replay.to_end}, {confirmed} other failures confirmed")
        for pull in world.github.opened:
            print(f"  Opened from {pull.head}: {pull.title}")
        print("\n".join(f"  MISS: {miss}" for miss in misses) or "  Every check passes.", flush=True)
        if keep:
            shutil.copytree("state", keep / f"{way}-{others}", dirs_exist_ok=True)
            shutil.copy(replay.service.output, keep / f"{way}-{others}" / "serve.log")
    return not misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repo", type=Path, required=True, help="a clone of vLLM")
    parser.add_argument("--cases", type=Path, default=CASES, help="the file that names the failing job")
    parser.add_argument("--way", choices=("blocks", "picker"), action="append")
    parser.add_argument("--others", type=int, action="append", help="other red jobs in the nightly")
    parser.add_argument("--keep", type=Path, help="a folder for each case's database and log")
    parser.add_argument("--python", type=Path, help="lets the simulated engine bisect, in this environment")
    options = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    for name in [name for name in os.environ if name.startswith("MEMSHERIFF_")]:
        del os.environ[name]  # the user's own database and App have no part in this
    case = next(one for one in json.loads(options.cases.read_text()) if one["culprit"].startswith(CULPRIT))
    incident = Incident(case["job"], case["test"], case["error"], case["culprit"])
    day, keep = Day(Repository.open(options.repo), incident), options.keep and options.keep.absolute()
    cases = product(options.way or ("blocks", "picker"), options.others or (0, 40))
    python = options.python and options.python.absolute()
    passed = [run_case(day, way, others, keep, python) for way, others in cases]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
