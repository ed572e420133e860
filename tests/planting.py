"""Regressions whose jobs start no process, so that hundreds of them are cheap."""

from datetime import UTC, datetime, timedelta

from driver import step
from logs import engine, fails, kv_short, passes, pytest_log

MAX_RUNS, JOB_MINUTES = 4, 10


def plant_outputs(world, known):
    """A job of step K fails where the file `sizes/K` holds 2048. `known` spares git the question."""

    def execute(origin, commit, arguments, _variables, _meta_data):
        key = arguments[-1]
        if (is_bad := known.get((commit, key))) is None:
            is_bad = b"2048" in origin.git.run("show", f"{commit}:sizes/{key}", tolerate=[128])[1]
        test = f"tests/test_{key}.py::test_serves"
        return int(is_bad), pytest_log(fails(kv_short(), test) if is_bad else passes(engine(), test)).encode()

    world.pipeline.execute = execute


def plant_regressions(world, rng, count):
    """Each has a step and a range of its own. Gives each step's culprit, and the commit still to be built."""
    known, culprits, tips = {}, {}, []
    steps = [step(f"gpu{index}", permit_on_passed=True, minutes=JOB_MINUTES) for index in range(count)]
    plant_outputs(world, known)
    for own in steps:
        size = 40 if own is steps[0] else rng.choice((2, 2, 2, 3, 3, 3, 4, 12))
        culprit = rng.randrange(1, size + 1)
        # In a long range every commit looks as guilty as the culprit, so its budget runs out.
        names = {n: f"sizes-{n}/{own.key}" for n in range(1, size + 1) if size > MAX_RUNS}
        names[culprit] = f"sizes/{own.key}"
        for place in range(size + 1):
            files = {name: "2048\n" if place else "512\n" for n, name in names.items() if place in (0, n)}
            sha = world.github.merge(f"Change {own.key}, part {place}", files or None)
            known[sha, own.key] = place >= culprit
            if place == culprit:
                culprits[own.key] = sha
            # A while ago, so that the poll does not list them again and again.
            build = world.pipeline.add_build(sha, [own], [] if place else [own])
            world.pipeline.wait()
            build["finished_at"] = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
        tips.append((sha, own))
    world.pipeline.add_build(world.github.merge("Declare every step"), steps)
    return culprits, tips
