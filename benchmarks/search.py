"""Measures the search beside plain bisection and git-bayesect, with one setting for every world.

Usage: uv run --with git-bayesect==1.2 python benchmarks/search.py [--trials N] [--keep FOLDER]
With `--keep`, a run that was stopped goes on where it was, and more trials add to it.
Empty the folder when the search changes.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the trials run in parallel instead

import argparse
import hashlib
import importlib.util
import json
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import search_worlds as worlds
from search_worlds import SIZE, Run, Trial, World, floor

from memsheriff_bisect import Observation, Outcome, Question, Verdict, decide

BUDGET, BATCH = 150, 25
# The search's settings were chosen on seeds below this one.
FIRST_SEED = 4_000_000
BINS = (0.25, 0.5, 0.75, 0.9, 0.98, 0.997, 1.01)


class Result(NamedTuple):
    runs: int
    is_right: bool
    is_wrong: bool  # it confirmed an innocent commit
    claims: tuple[tuple[float, bool], ...] = ()  # stated confidences, and whether each was true


def ours(world: World, seed: int) -> Result:
    trial = Trial(world, seed)
    names = {position: str(position) for position in range(-world.history, SIZE + 1)}
    # Before a real baseline there are commits that were never run, with their gates still closed.
    spare = ("spare 1", "spare 2", "spare 3")
    seen, runnable = [], dict.fromkeys((*spare, *names.values()), 1.0)

    def observe(commit: str, run: Run, fresh: bool) -> None:
        outcome, build = Outcome.BAD if run.fails else Outcome.GOOD, None if world.rerun_passed else commit
        seen.append(Observation(commit, outcome, run.value, fresh, build, run.hardware, run.agent))
        if not (run.fails or world.rerun_passed):
            del runnable[commit]

    for position, run in trial.known():
        observe(names[position], run, fresh=False)
    commits = tuple(names[position] for position in range(1, SIZE + 1))
    earlier = (*spare, *(names[position] for position in range(-world.history, 0)))
    prior = dict(zip(commits, trial.prior, strict=True)) if world.informed else None
    truth, claims = [names[position] for position in trial.truth], []
    kind = {"prior": prior, "needs_failure": world.needs_failure, "is_exact": world.exact}
    for runs in range(BUDGET + 1):
        decision = decide(Question("0", commits, tuple(seen), runnable, earlier, **kind))
        claims += [(culprit.confidence, culprit.sha in truth) for culprit in decision.culprits]
        if not decision.wanted or runs == BUDGET:
            break
        (commit,) = decision.wanted
        observe(commit, trial.run(0 if commit in spare else int(commit)), fresh=True)
    blamed = [culprit.sha for culprit in decision.culprits] if decision.verdict is Verdict.CONFIRMED else []
    is_right = blamed == truth if truth else decision.verdict is Verdict.NO_CULPRIT
    if world.changes_midway and world.sigmas is None:  # every commit fails from then on, so no run can tell
        is_right |= decision.verdict is Verdict.NO_CULPRIT
    return Result(runs, is_right, bool(set(blamed) - set(truth)), tuple(claims))


def is_bad(trial: Trial, position: int) -> bool:
    """The peers see only pass and fail, so a reading is cut at its midpoint unless the job itself fails."""
    run = trial.run(position)
    return run.fails if trial.world.fails else run.value > trial.world.sigmas / 2


def plain(world: World, seed: int) -> Result:
    trial, low, high, runs = Trial(world, seed), 0, SIZE, 0
    while high - low > 1:
        middle, runs = (low + high) // 2, runs + 1
        low, high = (low, middle) if is_bad(trial, middle) else (middle, high)
    return Result(runs, [high] == trial.culprits, high not in trial.culprits)


def bayesect(world: World, seed: int) -> Result:
    from git_bayesect import Bisector

    np.seterr(divide="ignore", invalid="ignore")  # it takes the logarithm of the good commit's zero weight
    trial = Trial(world, seed)
    search = Bisector(np.array([*reversed(trial.prior), 0]))  # its index 0 is the newest commit
    search.record(SIZE, False)
    search.record(0, True)
    for runs in range(BUDGET):
        if search.distribution.max() >= 0.95:
            blamed = SIZE - int(search.distribution.argmax())
            return Result(runs, [blamed] == trial.culprits, blamed not in trial.culprits)
        index = int(search.select())
        search.record(index, is_bad(trial, SIZE - index))
    return Result(BUDGET, False, False)


def cell(results: list[Result]) -> str:
    runs, right, wrong = (statistics.fmean(result[column] for result in results) for column in range(3))
    return f"{runs:.2f} / {right:.1%} / {wrong:.2%}" if results else ""


def one_decision_over_1000_commits(observations: int) -> float:
    chance, commits = random.Random(1), tuple(map(str, range(1001)))
    seen = tuple(
        Observation(
            commits[p],
            Outcome.BAD if p > 600 else Outcome.GOOD,
            5 * (p > 600) + chance.gauss(0, 1),
            p % 2 == 1,
        )
        for p in (0, 1000, *chance.sample(range(1001), observations))
    )
    prior = {commit: chance.random() for commit in commits}
    question = Question("0", commits[1:], seen, dict.fromkeys(commits, 1.0), prior=prior, at_once=3)
    times = []
    for _ in range(20):
        began = time.process_time()
        decide(question)
        times.append(time.process_time() - began)
    return statistics.median(times)


class Bench:
    def __init__(self, pool: ProcessPoolExecutor, keep: Path | None) -> None:
        self._pool, self._keep = pool, keep
        self.of_ours: list[list[Result]] = []

    def cell(self, method, world: World, trials: int) -> str:
        seeds = range(FIRST_SEED, FIRST_SEED + trials)
        batches = (seeds[start : start + BATCH] for start in range(0, trials, BATCH))
        results = list(
            chain.from_iterable(self._pool.map(partial(batch, method, world, self._keep), batches))
        )
        if method is ours:
            self.of_ours.append(results)
        return cell(results)


def batch(method, world: World, keep: Path | None, seeds: range) -> list[Result]:
    name = hashlib.sha256(f"{method.__name__} {world} {seeds}".encode()).hexdigest()[:16]
    file = keep and keep / f"{name}.json"
    if file and file.exists():
        return [Result(*row) for row in json.loads(file.read_text())]
    results = [method(world, seed) for seed in seeds]
    if file:
        file.write_text(json.dumps(results))
    return results


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def table(*heads: str) -> None:
    print()
    row(*heads)
    print(f"|---|{'--:|' * (len(heads) - 1)}")


def calibration(by_world: list[list[Result]]) -> None:
    claims = [claim for results in by_world for result in results for claim in result.claims]
    table("Stated confidence", "Statements", "Mean stated", "True")
    for low, high in pairwise(BINS):
        if inside := [claim for claim in claims if low <= claim[0] < high]:
            stated, true = (statistics.fmean(column) for column in zip(*inside, strict=True))
            row(f"{low:.1%} to {min(high, 1):.1%}", f"{len(inside):,}", f"{stated:.2%}", f"{true:.2%}")


def report(bench: Bench, trials: int, other_trials: int, peer_trials: int) -> None:
    has_peer = peer_trials and importlib.util.find_spec("git_bayesect")
    table("World", "Floor", "memsheriff", "Plain bisection", "git-bayesect")
    for world in (*worlds.FIRST_FIVE, *worlds.OTHERS):
        least = floor(world)
        peer = bench.cell(bayesect, world, peer_trials) if has_peer else "not run"
        own, simple = (bench.cell(method, world, trials) for method in (ours, plain))
        row(world.name, f"{least:.1f}" if least else "", own, simple, peer)
    calibration(bench.of_ours)
    table("Fleet", "Ten earlier results", "None")
    for pair in worlds.FLEETS:
        row(pair[0].name, *(bench.cell(ours, world, other_trials) for world in pair))
    table("World, when a passed commit cannot be run again", "memsheriff")
    first = (replace(world, rerun_passed=False) for world in worlds.FIRST_FIVE)
    for world in (*first, *worlds.CHANGED_MACHINES, *worlds.FLEETS_WITHOUT_RERUNS):
        row(world.name, bench.cell(ours, world, other_trials))
    table("Other world", "memsheriff")
    for world in (*worlds.HARDER, worlds.PROBE):
        row(world.name, bench.cell(ours, world, other_trials))

    wrong = [statistics.fmean(result.is_wrong for result in results) for results in bench.of_ours]
    print(
        f"\nWrongly confirmed, {len(wrong)} worlds: mean {statistics.fmean(wrong):.2%}, most {max(wrong):.2%}"
    )
    calibration(bench.of_ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000, help="for each world of the first table")
    parser.add_argument("--other-trials", type=int, default=300, help="for each other world")
    parser.add_argument("--peer-trials", type=int, default=200, help="for git-bayesect, which is slow")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.processes) as pool:
        report(Bench(pool, options.keep), options.trials, options.other_trials, options.peer_trials)
    for count in (20, 150):
        seconds = one_decision_over_1000_commits(count)
        print(f"\nOne decision over 1,000 commits, {count} runs known: {1000 * seconds:.0f} ms of CPU")


if __name__ == "__main__":
    main()
