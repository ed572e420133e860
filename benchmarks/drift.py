"""Feeds seeded series to the drift detector one build at a time, beside Apache Otava if it is installed.

Usage: PYTHONPATH=bisect python benchmarks/drift.py [--seed N] [--series N] [--quiet N] [--peer N]
"""

import argparse
import importlib.util
import statistics
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from memsheriff_bisect.drift import Point, Sensitivity, Shape, find_changes

GIB, BUILDS, QUIET = 2**30, 200, 60
SENSITIVITY = Sensitivity(resolution=0.01 * GIB, min_size=0.02 * GIB)
# Told a series and the first build to judge, a detector yields the ranges that it reports after each build.
Detector = Callable[[list[int], int], Iterator[list[tuple[int, int]]]]


def memsheriff(values: list[int], first: int) -> Iterator[list[tuple[int, int]]]:
    points = [Point(*point) for point in enumerate(values)]
    for count in range(first + 1, len(values) + 1):
        yield [(f.last_good, f.first_changed) for f in find_changes(points[:count], SENSITIVITY)]


def otava(values: list[int], first: int) -> Iterator[list[tuple[int, int]]]:
    """Its default window and p-value. Its minimum is relative, and is ours at these series' 6 GiB."""
    from otava.analysis import compute_change_points

    for count in range(max(first + 1, SENSITIVITY.min_history), len(values) + 1):
        found, _ = compute_change_points([v / GIB for v in values[:count]], min_magnitude=0.0199 / 6)
        yield [(point.index - 1, point.index) for point in found]


def logged(gib) -> list[int]:
    return [round(value * GIB) for value in np.round(gib, 2).tolist()]


def quiet(rng, count=BUILDS):
    sigma = rng.choice([0.02, 0.03, 0.05, 0.1])
    return 6 + rng.uniform(0, 0.01) + rng.normal(0, sigma, count), sigma


def noisy_step(rng):
    values, sigma = quiet(rng, QUIET + 3)
    values[QUIET:] += rng.choice([-5, 5]) * sigma
    return values


def noiseless_step(rng):
    return [6] * QUIET + [6 + rng.choice([-1, 1]) * rng.choice([0.02, 0.03, 0.1, 1, 5])]


def creep(rng):
    values, sigma = quiet(rng, QUIET + 60)
    return values + rng.choice([-0.1, 0.1]) * sigma * np.maximum(0, np.arange(len(values)) - QUIET + 1)


def noiseless_creep(rng):
    return 6 - rng.uniform(0.002, 0.005) * np.maximum(0, np.arange(QUIET + 60) - QUIET + 1)


def outliers(rng):
    values, sigma = quiet(rng)
    values[rng.integers(BUILDS)] += rng.choice([-1, 1]) * rng.uniform(5, 50) * sigma
    return values


def wandering(rng):
    values, _ = quiet(rng)
    for i in range(1, BUILDS):
        values[i] += (values[i - 1] - 6) / 2
    return values


CHANGED = {
    "Shift of 5 sigma, within 3 builds": noisy_step,
    "Noiseless shift, at once": noiseless_step,
    "Creep of 0.1 sigma a build, within 60": creep,
    "Noiseless creep, within 60": noiseless_creep,
}
UNCHANGED = {
    "Normal noise": lambda rng: quiet(rng)[0],
    "One outlier": outliers,
    "Rounding flicker": lambda rng: 6 + 0.01 * (rng.random(BUILDS) < rng.uniform(0.02, 0.98)),
    "Random budget, 2 to 5 levels": lambda rng: rng.choice(np.arange(4, rng.integers(6, 10)), BUILDS),
    "Random budget, uniform": lambda rng: rng.uniform(0.4, 11.6, BUILDS),
    "Random budget, one level 9 times in 10": lambda rng: 6 - 2 * (rng.random(BUILDS) < 0.1),
    "Noise that lingers (correlation 0.5)": wandering,
}


def series(make, seed: int, count: int) -> Iterator[list[int]]:
    return (logged(make(np.random.default_rng([seed, i]))) for i in range(count))


def found(detector: Detector, make, seed: int, count: int) -> str:
    """A change counts if it is placed no more than two builds before it began."""
    delays = []
    for values in series(make, seed, count):
        for delay, ranges in enumerate(detector(values, QUIET), 1):
            if any(last >= QUIET - 2 for _, last in ranges):
                delays.append(delay)
                break
    return f"{len(delays):,} of {count:,}" + (f", median {statistics.median(delays):g}" if delays else "")


def alarms(detector: Detector, make, seed: int, count: int) -> str:
    return f"{sum(any(detector(values, 0)) for values in series(make, seed, count)):,} of {count:,}"


def milliseconds(detector: Detector, make, seed: int, count: int) -> str:
    made = list(series(make, seed, count))
    list(detector(made[0], BUILDS - 1))  # the first call pays for imports
    began = time.process_time()
    for values in made:
        list(detector(values, BUILDS - 1))
    return f"{(time.process_time() - began) * 1000 / count:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=8, help="the thresholds were chosen on lower seeds")
    parser.add_argument("--series", type=int, default=300, help="series of each kind")
    parser.add_argument("--quiet", type=int, default=5000, help="series of normal noise")
    parser.add_argument("--peer", type=int, default=20, help="series of each kind for Otava, which is slow")
    options = parser.parse_args()
    has_peer = options.peer > 0 and importlib.util.find_spec("otava") is not None
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="scipy")

    def row(name, measure, make, count, peer_count):
        peer = measure(otava, make, options.seed, peer_count) if has_peer else "not run"
        print(f"| {name} | {measure(memsheriff, make, options.seed, count)} | {peer} |", flush=True)

    print("| Series | memsheriff | Otava |\n|---|--:|--:|")
    for name, make in CHANGED.items():
        more = 10 if make in (noisy_step, noiseless_step) else 1  # these take only a few builds each
        row(f"Found: {name}", found, make, options.series * more, options.peer * more)
    for name, make in UNCHANGED.items():
        count = options.quiet if name == "Normal noise" else options.series
        row(f"False alarms: {name}", alarms, make, count, options.peer)
    for name, shape in {
        "quiet": 0,
        "3 steps": np.arange(BUILDS) // 50,
        "creep": np.arange(BUILDS) / 200,
    }.items():
        row(
            f"CPU ms for 200 points: {name}",
            milliseconds,
            lambda r, s=shape: quiet(r)[0] - s,
            200,
            options.peer,
        )
    for make in (creep, noiseless_creep):
        shapes = [
            {finding.shape for finding in find_changes([Point(*p) for p in enumerate(values)], SENSITIVITY)}
            for values in series(make, options.seed, options.series)
        ]
        gradual = shapes.count({Shape.GRADUAL})
        print(f"| Named creep in the end: {make.__name__} | {gradual} of {len(shapes)} | |")


if __name__ == "__main__":
    main()
