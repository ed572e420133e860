"""Sweeps, on workloads whose sizes are plain formulas."""

from hypothesis import given
from hypothesis import strategies as st

from memsheriff_probes.probes.neighbours import explore, newly_failing
from memsheriff_probes.probes.result import Figure, Measurement, Outcome, OutOfMemory, Place, Shortage, Site
from memsheriff_probes.probes.sweeps import sweep
from memsheriff_probes.probes.trials import Trials


def trials(workload, capacity=None, seconds=60, **centre):
    def measure(changes):
        try:
            sizes = workload(**centre | changes)
        except AssertionError as error:
            return Measurement(
                Outcome.FAILED, "AssertionError", (Place("a.py", 9, "build", error.args[0][:4]),)
            )
        sites = tuple(Site(Place("a.py", 1, "build", name=name), size, size) for name, size in sizes.items())
        peak = sum(sizes.values())
        oom = OutOfMemory(Shortage.DEVICE) if capacity and peak > capacity else None
        outcome = Outcome.OUT_OF_MEMORY if oom else Outcome.PASSED
        return Measurement(outcome, oom=oom, peak_bytes=peak, sites=sites, ran_to_end=True)

    return Trials(measure, centre, measure({}), seconds)


def swept(workload, n, named=(), **options):
    made = trials(workload, n=n, **options)
    found, sites = sweep(made, "n", named, made.base.sites)
    return found, {site.place.name: site for site in sites}


def test_each_site_gets_its_own_exponent_even_at_a_cap():
    found, sites = swept(
        lambda n: {
            "weights": 100,
            "offsets": 4 * (n + 1),
            "scores": n * n,
            "capped": min(n, 1024),
            "halves": n // 8,
        },
        1024,
    )

    exponents = {name: site.scales_with["n"] for name, site in sites.items()}
    assert exponents == {"weights": 0, "offsets": 1, "scores": 2, "capped": 1, "halves": 1}
    assert {name: site.flat_from for name, site in sites.items() if site.flat_from} == {"capped": {"n": 1024}}
    assert (found.paddings, found.boundaries) == ((), ())


@given(step=st.integers(2, 512), steps=st.floats(0.3, 40), power=st.sampled_from([1, 2]))
def test_padding_is_found_with_its_step_and_its_waste(step, steps, power):
    n = max(step // 4 + 1, round(step * steps))
    padded = -(-n // step) * step

    found, sites = swept(lambda n: {"buffer": 64 * (-(-n // step) * step) ** power}, n)

    (padding,) = found.paddings
    assert (padding.step, padding.padded_to) == (step, padded)
    assert (padding.wasted_bytes, sites["buffer"].scales_with) == (
        64 * (padded**power - n**power),
        {"n": power},
    )


def test_a_value_far_below_its_padding_still_shows_it():
    found, sites = swept(lambda n: {"block_table": 4 * (-(-n // 128) * 128)}, 8)

    assert [(each.padded_to, each.wasted_bytes) for each in found.paddings] == [(128, 4 * 120)]
    assert sites["block_table"].scales_with == {"n": 1}


def test_a_floor_is_not_padding():
    assert swept(lambda n: {"workspace": max(64 * n, 8192)}, 100)[0].paddings == ()


@given(limit=st.integers(1, 6399))
def test_the_boundary_is_exact_from_either_side(limit):
    found, _ = swept(lambda n: {"buffer": n}, 100, capacity=limit)

    assert [(edge.passes_at, edge.fails_at) for edge in found.boundaries] == [(limit, limit + 1)]


def test_a_knob_that_takes_only_some_values_keeps_the_nearest_that_it_takes():
    def workload(n):
        assert n & (n - 1) == 0, "pow2"
        return {"buffer": n}

    (edge,) = swept(workload, 64, capacity=200)[0].boundaries

    assert (edge.passes_at, edge.fails_at, edge.failing.cause) == (128, 256, Shortage.DEVICE)


def test_a_sweep_that_runs_out_of_time_says_so():
    found, sites = swept(lambda n: {"buffer": n}, 100, seconds=-1)

    assert (found.finished, len(found.points), sites["buffer"].scales_with) == (False, 1, {})


def workspace(ceiling, max_num_seqs=256, block_size=16):
    def build(max_model_len, max_num_seqs, block_size):
        tokens = min(max(8 * max_model_len, 4 * max_num_seqs * block_size), ceiling)
        assert tokens >= max_num_seqs * block_size, "fits"
        return {"workspace": tokens * 576 * 2}

    return trials(build, max_model_len=131072, max_num_seqs=max_num_seqs, block_size=block_size)


def test_a_halved_workspace_fails_only_where_two_knobs_are_at_their_edges():
    before, after = (explore(workspace(ceiling), {}) for ceiling in (128 * 1024, 64 * 1024))

    (broken,) = newly_failing(before.failing, after)

    assert (broken.changes, broken.outcome) == ({"max_num_seqs": 1024, "block_size": 128}, Outcome.FAILED)
    assert after.tried < 30


def test_what_already_failed_is_not_held_against_a_change():
    edges = {"max_num_seqs": (4096,)}
    halved, whole = (explore(workspace(ceiling), edges) for ceiling in (64 * 1024, 128 * 1024))

    assert whole.failing
    assert newly_failing(halved.failing, whole) == ()
    assert {
        each.changes["max_num_seqs"] * each.changes["block_size"]
        for each in newly_failing(whole.failing, halved)
    } == {131072}


def test_a_knob_at_its_usual_edge_is_still_doubled():
    before, after = (explore(workspace(size, 1024, 64), {"block_size": (64,)}) for size in (2**17, 2**16))

    assert [each.changes for each in newly_failing(before.failing, after)] == [{"max_num_seqs": 2048}]


def test_a_knob_that_the_engine_overrules_is_not_tested_nor_paired():
    always_64 = Measurement(Outcome.PASSED, figures=(Figure("block_size", 64, False),))

    around = explore(Trials(lambda _: always_64, {"block_size": 64, "n": 8}, always_64, 60), {})

    assert (around.tested, around.untested) == (2, 3)  # n at 1 and 64; blocks of 16, 32 and 128


def test_a_value_that_fails_alone_does_not_hide_a_pair():
    def build(a, b):
        assert a < 64, "alone"
        assert a * b < 32 * 64, "pair"
        return {}

    around = explore(trials(build, a=8, b=8), {})

    assert [each.changes for each in around.failing] == [{"a": 64}, {"a": 32, "b": 64}]


def test_a_shortage_that_a_cure_uncovers_is_not_held_against_it():
    def short(of):
        return Measurement(Outcome.OUT_OF_MEMORY, oom=OutOfMemory(of))

    def cured(changes):
        return short(Shortage.KV_CACHE) if changes.get("length", 0) > 8 else Measurement(Outcome.PASSED)

    before = explore(Trials(lambda _: short(Shortage.DEVICE), {"length": 8}, short(Shortage.DEVICE), 60), {})
    after = explore(Trials(cured, {"length": 8}, cured({}), 60), {})

    assert (len(after.failing), newly_failing(before.failing, after)) == (1, ())
    assert newly_failing((), after) == after.failing
