"""Measures the search beside plain bisection and git-bayesect, with one setting for every world.

Usage: uv run --with git-bayesect==1.2 python benchmarks/search.py [TRIALS [PEER_TRIALS]]
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the trials run in parallel instead

import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from search_worlds import CHANGED_MACHINES, FIRST_FIVE, HARDER, OTHERS, SIZE, Trial, World, floor

from memsheriff_bisect import Observation, Outcome, Question, Verdict, decide

BUDGET = 150
# The search's settings were chosen on seeds below this one.
FIRST_SEED = 2_000_000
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

    def observe(commit: str, fails: bool, value: float | None, fresh: bool) -> None:
        build = None if world.rerun_passed else commit
        seen.append(Observation(commit, Outcome.BAD if fails else Outcome.GOOD, value, fresh, build))
        if not (fails or world.rerun_passed):
            del runnable[commit]

    for position, fails, value in trial.known():
        observe(names[position], fails, value, fresh=False)
    commits = tuple(names[position] for position in range(1, SIZE + 1))
    earlier = (*spare, *(names[position] for position in range(-world.history, 0)))
    prior = dict(zip(commits, trial.prior, strict=True)) if world.informed else None
    truth, claims = [names[position] for position in trial.culprits], []
    for runs in range(BUDGET + 1):
        decision = decide(Question("0", commits, tuple(seen), runnable, earlier, prior=prior))
        claims += [(culprit.confidence, culprit.sha in truth) for culprit in decision.culprits]
        if not decision.wanted or runs == BUDGET:
            break
        (commit,) = decision.wanted
        observe(commit, *trial.run(0 if commit in spare else int(commit)), fresh=True)
    blamed = [culprit.sha for culprit in decision.culprits] if decision.verdict is Verdict.CONFIRMED else []
    is_right = blamed == truth if truth else decision.verdict is Verdict.NO_CULPRIT
    return Result(runs, is_right, bool(set(blamed) - set(truth)), tuple(claims))


def is_bad(trial: Trial, position: int) -> bool:
    """The peers see only pass and fail, so a reading is cut at its midpoint unless the job itself fails."""
    fails, value = trial.run(position)
    return fails if trial.world.fails else value > trial.world.sigmas / 2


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
        began = time.perf_counter()
        decide(question)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main(trials: int = 5000, peer_trials: int = 200) -> None:
    claims = []
    with ProcessPoolExecutor() as pool:

        def measure(method, world, count):
            return list(pool.map(partial(method, world), range(FIRST_SEED, FIRST_SEED + count), chunksize=20))

        print("| World | Floor | memsheriff | Plain bisection | git-bayesect |\n|---|--:|--:|--:|--:|")
        for world in (*FIRST_FIVE, *OTHERS):
            results = measure(ours, world, trials)
            claims += [claim for result in results for claim in result.claims]
            peers = " | ".join(
                cell(measure(*peer)) for peer in ((plain, world, trials), (bayesect, world, peer_trials))
            )
            least = floor(world)
            print(
                f"| {world.name} | {f'{least:.1f}' if least else ''} | {cell(results)} | {peers} |",
                flush=True,
            )
        print("\n| World, when a passed commit cannot be run again | memsheriff |\n|---|--:|")
        for world in (*(replace(world, rerun_passed=False) for world in FIRST_FIVE), *CHANGED_MACHINES):
            print(f"| {world.name} | {cell(measure(ours, world, trials))} |", flush=True)
        print("\n| Harder world, a fifth of the trials | memsheriff |\n|---|--:|")
        for world in HARDER:
            print(f"| {world.name} | {cell(measure(ours, world, trials // 5))} |", flush=True)

    print("\n| Stated confidence | Statements | Mean stated | True |\n|---|--:|--:|--:|")
    for low, high in pairwise(BINS):
        if inside := [claim for claim in claims if low <= claim[0] < high]:
            stated, true = (statistics.fmean(column) for column in zip(*inside, strict=True))
            print(f"| {low:.1%} to {min(high, 1):.1%} | {len(inside):,} | {stated:.2%} | {true:.2%} |")
    for count in (20, 150):
        seconds = one_decision_over_1000_commits(count)
        print(f"\nOne decision over 1,000 commits, {count} runs known: {1000 * seconds:.0f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
