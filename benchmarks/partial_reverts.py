"""Counts the measurements that the partial revert needs, on simulated commits with equally likely hunks.

A pair is two hunks that cannot be tested apart, such as a rename and its use.
"""

import random
from statistics import mean

from memsheriff.patches.subsets import Measure, next_measurement
from memsheriff_bisect import Outcome

TRIALS = 200


def result(chance, size, causes, pairs):
    weights, results = {f"{index:03}": 1.0 for index in range(size)}, {}
    drawn = chance.sample(list(weights), causes + 2 * pairs)
    needed, together = set(drawn[:causes]), list(zip(drawn[causes::2], drawn[causes + 1 :: 2], strict=True))
    while isinstance(step := next_measurement(weights, results), Measure):
        if any((one in step.subset) != (other in step.subset) for one, other in together):
            results[step.subset] = Outcome.CANNOT_TEST
        else:
            results[step.subset] = Outcome.GOOD if needed <= step.subset else Outcome.BAD
    return len(results), step.subset == needed


if __name__ == "__main__":
    print("hunks  causes  pairs  measurements  exact")
    for shape in [
        (8, 1, 0),
        (32, 1, 0),
        (150, 1, 0),
        (32, 2, 0),
        (8, 1, 1),
        (32, 1, 1),
        (32, 1, 3),
        (32, 2, 1),
    ]:
        chance = random.Random(0)
        runs, exact = zip(*(result(chance, *shape) for _ in range(TRIALS)), strict=True)
        print("{:5}  {:6}  {:5}".format(*shape), f"{mean(runs):13.1f}  {mean(exact):5.0%}")
