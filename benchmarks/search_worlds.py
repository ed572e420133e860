"""Simulated ranges with a planted answer. Every method meets the same luck on each commit."""

import random
from dataclasses import dataclass, replace
from math import log2
from typing import NamedTuple

import numpy as np

SIZE = 64
GIB = 50  # in sigmas, since the noise is 0.02 GiB


@dataclass(frozen=True)
class World:
    name: str
    flake: float = 0  # the failure rate before the culprit
    fails: float = 1  # and after it
    sigmas: float | None = None  # each shift of the reading, if there is one
    culprits: int = 1
    history: int = 10
    informed: bool = False
    rerun_passed: bool = True
    machines_change: bool = False
    kinds: int = 1  # of machine, drawn for each run. Their readings differ by 0.3 to 1.2 GiB
    rare: float | None = None  # the share of the second kind, if not an even one
    names: str | None = None  # what CI says of a run's machine: "hardware" or "agent"
    small_kind_fails: bool = False
    outliers: float = 0
    any_shift: bool = False  # the shift is 0.3 to 1.5 GiB, in place of `sigmas`
    mimics: bool = False  # the second kind differs from the first by exactly the shift
    changes_midway: bool = False  # the machines change after 1 to 8 runs of the search
    exact: bool = False
    needs_failure: bool = False


class Run(NamedTuple):
    fails: bool
    value: float | None
    hardware: str | None = None
    agent: str | None = None


FIRST_FIVE = (
    World("Reading with a shift of 5 sigma", fails=0, sigmas=5),
    World("The same, with an informative prior", fails=0, sigmas=5, informed=True),
    World("Job fails half the time, reading shifts by 20 sigma", fails=0.5, sigmas=20),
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
    World("Reading with a shift of 2 sigma", fails=0, sigmas=2),
    World("Reading with a shift of 5 sigma, no earlier results", fails=0, sigmas=5, history=0),
    World("Reading is mere noise, no earlier results", fails=0, sigmas=0, culprits=0, history=0),
    World("Pass/fail only, 10% false failures and fails half the time", flake=0.1, fails=0.5),
)
_SHIFT = World("", fails=0, sigmas=0, any_shift=True)
_NONE = replace(_SHIFT, culprits=0)
_SMALL = World("", kinds=3, small_kind_fails=True, needs_failure=True)
_FLEETS = (
    replace(_SHIFT, name="Two kinds of machine, a shift", kinds=2),
    replace(_SHIFT, name="Three kinds, a shift", kinds=3),
    replace(_SHIFT, name="Two kinds that differ by the shift", kinds=2, mimics=True),
    replace(_SHIFT, name="The same, one kind rare (10%)", kinds=2, mimics=True, rare=0.1),
    replace(_SHIFT, name="Three kinds, hardware named, a shift", kinds=3, names="hardware"),
    replace(_SHIFT, name="Three kinds, six agents named, a shift", kinds=3, names="agent"),
    replace(_NONE, name="Two kinds, no shift", kinds=2),
    replace(_NONE, name="Three kinds, no shift", kinds=3),
    replace(_NONE, name="Two kinds, one rare (10%), no shift", kinds=2, rare=0.1),
    replace(_SHIFT, name="One reading in ten an outlier, a shift", outliers=0.1),
    replace(_NONE, name="One reading in ten an outlier, no shift", outliers=0.1),
    replace(_SMALL, name="Fails on the small kind of three, no culprit", culprits=0),
    replace(_SMALL, name="Fails on the small kind of two, no culprit", culprits=0, kinds=2),
    replace(_SMALL, name="The same, with its reading", culprits=0, kinds=2, sigmas=0),
    replace(_SMALL, name="The same, hardware named", culprits=0, kinds=2, sigmas=0, names="hardware"),
    replace(_SMALL, name="Fails on the small kind of three, and after a culprit"),
    replace(_SHIFT, name="Machines change during the search, a shift", changes_midway=True),
    replace(_NONE, name="The same, no shift but an outlier at the bad end", changes_midway=True),
    World("Machines break during the search, pass/fail", changes_midway=True),
    World("10% flake, and a shift that is a bystander", flake=0.1, fails=0.1, sigmas=20, needs_failure=True),
)
# Each with ten earlier results, as the service has, and with none, as `bisect` has.
FLEETS = tuple((world, replace(world, history=0)) for world in _FLEETS)
FLEETS_WITHOUT_RERUNS = tuple(replace(_FLEETS[index], rerun_passed=False) for index in (0, 4, 6, 9, 12, 13))
PROBE = World("Simulated probe, no earlier results", fails=0, sigmas=20, history=0, exact=True)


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
        self._plant_machines(random.Random(f"{seed} machines"))

    def _plant_machines(self, chance: random.Random) -> None:
        world = self.world
        self.shift = chance.uniform(0.3, 1.5) * GIB if world.any_shift else world.sigmas or 0
        gap = chance.uniform(0.3, 1.2 / max(1, world.kinds - 1)) * GIB
        gap = self.shift if world.mimics else gap
        self._offsets = [0, gap, chance.uniform(gap + 0.3 * GIB, 1.2 * GIB)][: world.kinds]
        self._runs_until_change = chance.randint(1, 8) if world.changes_midway else None
        self._new_offset = chance.choice((-1, 1)) * self.shift  # the change that misleads most

    @property
    def truth(self) -> list[int]:
        """A shift is not to blame for a failure that comes as often without it."""
        world = self.world
        return [] if world.needs_failure and world.fails == world.flake else self.culprits

    def run(self, position: int, *, fresh: bool = True) -> Run:
        """Positions below 0 are history."""
        world = self.world
        if position not in self._luck:
            self._luck[position] = random.Random(f"{self._seed} {position}")
        luck = self._luck[position]
        shifts = sum(position >= culprit for culprit in self.culprits)
        is_bad = shifts == world.culprits > 0
        if self.change and (fresh or position >= self.change):
            shifts, is_bad = 1, True
        fails = luck.random() < (world.fails if is_bad else world.flake)
        value = shifts * self.shift + (0 if world.sigmas is None or world.exact else luck.gauss(0, 1))
        kind = 0
        if world.kinds > 1:
            kind = int(luck.random() < world.rare) if world.rare else luck.randrange(world.kinds)
        value += self._offsets[kind]
        fails |= world.small_kind_fails and kind == world.kinds - 1
        if world.outliers and luck.random() < world.outliers:
            value += luck.choice((-1, 1)) * luck.uniform(0.3, 2) * GIB
        if fresh and self._runs_until_change is not None:
            self._runs_until_change -= 1
            if self._runs_until_change < 0:
                value, fails = value + self._new_offset, world.sigmas is None
        hardware = f"card {kind}" if world.names == "hardware" else None
        agent = f"agent {kind}.{luck.randrange(2)}" if world.names == "agent" else None
        return Run(fails, None if world.sigmas is None else value, hardware, agent)

    def known(self) -> list[tuple[int, Run]]:
        """What CI already has: history, both ends, and where the machines change, half of the range."""
        world = self.world
        results = [(position, self.run(position, fresh=False)) for position in range(-world.history, 1)]
        if world.small_kind_fails:
            results[-1] = 0, self._until(0, lambda run: not run.fails)
            return [*results, (SIZE, self._until(SIZE, lambda run: run.fails))]
        # The baseline passed, and so did the history unless the world says otherwise.
        results = [(p, run._replace(fails=run.fails and p < 0 and not self.truth)) for p, run in results]
        if self.change:
            shown = {
                self.change - 1,
                self.change,
                *random.Random(self._seed).sample(range(1, SIZE), SIZE // 2),
            }
            results += [(position, self.run(position, fresh=False)) for position in sorted(shown)]
        last = self.run(SIZE, fresh=False)
        if world.any_shift and not world.culprits:
            # Nobody searches ends that agree, so these differ by bad luck.
            if world.changes_midway:
                last = last._replace(value=last.value + self.shift)
            else:
                last = self._until(SIZE, lambda run: abs(run.value - results[-1][1].value) > 0.2 * GIB)
        return [*results, (SIZE, last._replace(fails=world.fails > 0))]

    def _until(self, position: int, is_wanted) -> Run:
        while not is_wanted(run := self.run(position, fresh=False)):
            pass
        return run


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
