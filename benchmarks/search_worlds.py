"""Simulated ranges with a planted answer. Every method meets the same luck on each commit."""

import random
from dataclasses import dataclass
from math import log2

import numpy as np

SIZE = 64


@dataclass(frozen=True)
class World:
    name: str
    flake: float = 0  # the failure rate before the culprit
    fails: float = 1  # and after it
    sigmas: float | None = None  # each step of the reading, if there is one
    culprits: int = 1
    history: int = 10
    informed: bool = False
    rerun_passed: bool = True
    machines_change: bool = False


FIRST_FIVE = (
    World("Reading with a step of 5 sigma", fails=0, sigmas=5),
    World("The same, with an informative prior", fails=0, sigmas=5, informed=True),
    World("Job fails half the time, reading steps by 20 sigma", fails=0.5, sigmas=20),
    World("Pass/fail only, deterministic"),
    World("Pass/fail only, 10% false failures", flake=0.1),
)
OTHERS = (
    World("Pass/fail only, fails half the time", fails=0.5),
    World("No culprit, 10% flake, 30 earlier results", flake=0.1, culprits=0, history=30),
    World("Two culprits, 20 sigma each", sigmas=20, culprits=2),
)
CHANGED_MACHINES = (
    World("Machines change mid-range, pass/fail", culprits=0, rerun_passed=False, machines_change=True),
    World(
        "Machines change mid-range, 20 sigma", sigmas=20, culprits=0, rerun_passed=False, machines_change=True
    ),
)
HARDER = (
    World("Reading with a step of 2 sigma", fails=0, sigmas=2),
    World("Reading with a step of 5 sigma, no earlier results", fails=0, sigmas=5, history=0),
    World("Reading is mere noise, no earlier results", fails=0, sigmas=0, culprits=0, history=0),
    World("Pass/fail only, 10% false failures and fails half the time", flake=0.1, fails=0.5),
)


class Trial:
    def __init__(self, world: World, seed: int) -> None:
        self.world, self._seed, self._luck = world, seed, {}
        chance = random.Random(seed)
        self.prior = [1 / SIZE] * SIZE
        self.culprits = sorted(chance.sample(range(1, SIZE + 1), world.culprits))
        if world.informed:
            # Three commits hold 30, 20 and 10%, and contain the culprit 70% of the time.
            favourites = chance.sample(range(1, SIZE + 1), 3)
            others = [position for position in range(1, SIZE + 1) if position not in favourites]
            shares = dict(zip(favourites, (0.3, 0.2, 0.1), strict=True))
            self.prior = [shares.get(position, 0.4 / len(others)) for position in range(1, SIZE + 1)]
            is_right = chance.random() < 0.7
            self.culprits = chance.choices(favourites, (3, 2, 1)) if is_right else [chance.choice(others)]
        self.change = chance.randint(2, SIZE - 1) if world.machines_change else None

    def run(self, position: int, *, fresh: bool = True) -> tuple[bool, float | None]:
        """Whether it fails, and its reading. Positions below 0 are history."""
        world = self.world
        if position not in self._luck:
            self._luck[position] = random.Random(f"{self._seed} {position}")
        luck = self._luck[position]
        steps = sum(position >= culprit for culprit in self.culprits)
        is_bad = steps == world.culprits > 0
        if self.change and (fresh or position >= self.change):
            steps, is_bad = 1, True
        fails = luck.random() < (world.fails if is_bad else world.flake)
        return fails, None if world.sigmas is None else steps * world.sigmas + luck.gauss(0, 1)

    def known(self) -> list[tuple[int, bool, float | None]]:
        """What CI already has: history, both ends, and where the machines change, half of the range."""
        world = self.world
        results = [(position, *self.run(position, fresh=False)) for position in range(-world.history, 1)]
        # The baseline passed, and so did the history unless the world says otherwise.
        results = [(p, fails and p < 0 and not world.culprits, value) for p, fails, value in results]
        if self.change:
            shown = {
                self.change - 1,
                self.change,
                *random.Random(self._seed).sample(range(1, SIZE), SIZE // 2),
            }
            results += [(position, *self.run(position, fresh=False)) for position in sorted(shown)]
        return [*results, (SIZE, world.fails > 0, self.run(SIZE, fresh=False)[1])]


def floor(world: World) -> float | None:
    """The culprit's entropy, divided by the most that one run can tell."""
    if not world.culprits:
        return None
    entropy = log2(SIZE) if world.culprits == 1 else log2(SIZE * (SIZE - 1) / 2)
    if world.informed:
        entropy = -sum(p * log2(p) for p in (0.35, 0.7 / 3, 0.7 / 6)) - 0.3 * log2(0.3 / (SIZE - 3))
    if world.sigmas is None:
        outcomes = np.array([[rate, 1 - rate] for rate in (world.flake, world.fails)])
    else:
        values = np.linspace(-8, 8 + world.sigmas * world.culprits, 4000)
        outcomes = np.exp(-((values - world.sigmas * np.arange(world.culprits + 1)[:, None]) ** 2) / 2)
        outcomes /= outcomes.sum(axis=1, keepdims=True)
    mixes = [[share, 1 - share] for share in np.linspace(0, 1, 201)] if world.culprits == 1 else [[1 / 3] * 3]
    return entropy / max(_bits(np.dot(mix, outcomes)) - np.dot(mix, _bits(outcomes)) for mix in mixes)


def _bits(chances: np.ndarray) -> np.ndarray:
    return -(chances * np.log2(np.maximum(chances, 1e-300))).sum(axis=-1)
