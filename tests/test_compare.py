import pytest

from logs import OOM, TEST, engine, error, fails, gib, info, kv_short, passes, pytest_log, start

FIRST, ADDED = "tests/test_a.py::test_first", "tests/test_a.py::test_added"


def changes(result, *keys):
    return [
        (change["metric"], change["before"], change["after"], *(change[k] for k in keys))
        for change in result["changes"]
    ]


def profile(activation, estimate):
    return info(f"Estimated CUDA graph memory: {estimate} GiB total") + info(
        f"Total non KV cache memory: 20.0GiB; torch peak memory increase: {activation}GiB; weights memory: 14.0GiB."
    )


def test_engine_starts_pair_by_test_and_model_however_the_job_was_rearranged(cli):
    green = pytest_log(
        passes(engine(1), FIRST), passes(engine(2, model="a") + engine(3, model="b") + engine(4, model="c"))
    )
    red = pytest_log(passes(engine(9), ADDED), fails(engine(3, model="b") + kv_short(0.5, model="a")))

    assert changes(cli.compare(green, red), "test", "model", "engine") == [
        ("kv_cache_available", gib(2), gib(0.5), TEST, "a", 1)
    ]


def test_scripts_pair_by_command(cli):
    def run(size, available):
        return f"+++ Command (1/2): TP_SIZE={size} torchrun moe.py\n" + engine(available)

    assert changes(cli.compare(run(4, 8) + run(2, 3), run(2, 1))) == [("kv_cache_available", gib(3), gib(1))]


def test_a_graph_estimate_is_never_compared_with_an_actual_figure(cli):
    green = engine() + info("Graph capturing finished in 2 secs, took 0.80 GiB")
    red = engine() + info("Estimated CUDA graph memory: 4.9 GiB total")

    assert cli.compare(green, red)["changes"] == []


def test_ranks_are_compared_one_by_one(cli):
    def ranks(*sizes):
        lines = [
            info(f"Available KV cache memory: {size} GiB", f"(Worker_TP{rank} pid=7{rank}) ")
            for rank, size in sizes
        ]
        return start(tensor_parallel_size=2) + "".join(lines)

    result = cli.compare(ranks((0, 5), (1, 6)), ranks((1, 2), (0, 5)))

    assert changes(result, "rank") == [("kv_cache_available", gib(6), gib(2), 1)]


def test_a_lost_budget_is_split_without_counting_graphs_twice(cli):
    def split(red_activation):
        green, red = engine(5.5) + profile(3, 1), engine(1) + profile(red_activation, 4.5)
        (budget,) = cli.compare(green, red)["budgets"]
        return budget["lost"], budget["lost_to"], budget["unexplained"]

    expected = (gib(4.5), {"cudagraph_memory_estimate": gib(3.5), "peak_activation": gib(1)}, 0)
    assert split(4) == expected
    assert split(7.5) == expected  # as newer releases print it, with the estimate inside


def test_what_the_logs_do_not_explain_is_said_to_be_unexplained(cli):
    (budget,) = cli.compare(engine(6), engine(2, weights=15))["budgets"]

    assert (budget["lost_to"], budget["unexplained"]) == ({"weights": gib(1)}, gib(3))


def test_more_is_needed_is_told_from_less_is_available(cli):
    def verdict(had, has):
        (budget,) = cli.compare(engine(had), kv_short(has, needed=0.5))["budgets"]
        return budget["more_is_needed"], budget["less_is_available"]

    assert verdict(3, 0.44) == (False, True)
    assert verdict(0.44, 0.44) == (True, False)
    assert "More is needed" in cli.text("compare", "green.log", "red.log")


def test_changed_settings_are_listed_and_defaults_told_from_arguments(cli):
    def log(seqs, **settings):
        arguments = info(f"non-default args: {{'port': {seqs}01, 'max_num_seqs': {seqs}}}")
        return arguments + engine(seed=seqs, **settings)

    result = cli.compare(log(8, enforce_eager=True), log(16, enforce_eager=False, capture=1024))

    assert {(s["name"], s["before"], s["after"], s["is_default"]) for s in result["settings"]} == {
        ("max_num_seqs", "8", "16", False),
        ("enforce_eager", "True", "False", True),
        ("max_cudagraph_capture_size", "512", "1024", True),
    }


def test_free_memory_at_an_oom_is_not_compared_with_free_memory_at_the_start(cli):
    green = engine() + info(
        "Free memory on device (21.5/22.05 GiB) on startup. Desired GPU memory utilization"
    )

    assert cli.compare(green, engine() + error(OOM))["changes"] == []


def test_the_shortfall_in_mamba_blocks_is_worked_out(cli):
    cli.compare(
        engine(),
        engine() + error("ValueError: max_num_seqs (384) exceeds available Mamba cache blocks (336)."),
    )

    assert "Short by 48:" in cli.text("compare", "green.log", "red.log")


def test_values_without_a_rank_may_come_in_any_order(cli):
    def log(*sizes):
        return start(tensor_parallel_size=2) + "".join(
            info(f"Available KV cache memory: {s} GiB") for s in sizes
        )

    assert changes(cli.compare(log(5, 6), log(6, 5))) == []
    assert changes(cli.compare(log(5, 6), log(2, 5))) == [("kv_cache_available", gib(6), gib(2))]


def test_starts_of_one_model_pair_by_their_settings_even_if_a_default_changed(cli):
    green = engine(6, enforce_eager=True) + engine(4, enforce_eager=False)

    for capture in (512, 1024):
        red = engine(4, enforce_eager=False, capture=capture) + engine(5, enforce_eager=True, capture=capture)
        moved = [change for change in changes(cli.compare(green, red)) if change[0] == "kv_cache_available"]
        assert moved == [("kv_cache_available", gib(6), gib(5))]


def test_a_setting_that_became_an_object_is_listed(cli):
    green, red = (engine(speculative_config=v) for v in (None, "SpeculativeConfig(method='eagle', depth=3)"))

    assert [(s["name"], s["before"], s["after"]) for s in cli.compare(green, red)["settings"]] == [
        ("speculative_config", "None", "method=eagle, depth=3")
    ]
    assert "method=eagle" in cli.text("compare", "green.log", "red.log")


@pytest.mark.parametrize(
    "line", ["memsheriff: weights={} GiB\n", "[2026-03-04 05:06:07 TP0] Load weight end. mem usage={} GB.\n"]
)
def test_equal_values_keep_their_places(cli, line):
    green, red = ("".join(map(line.format, sizes)) for sizes in ((1, 1, 3), (1, 2, 3)))

    assert changes(cli.compare(green, red)) == [("weights", gib(1), gib(2))]


def test_mamba_blocks_are_not_compared_with_attention_blocks(cli):
    short = error("ValueError: max_num_seqs (384) exceeds available Mamba cache blocks (336).")

    assert changes(cli.compare(engine() + info("# GPU blocks: 900, # CPU blocks: 0"), engine() + short)) == []


def test_an_engine_outside_any_test_pairs_by_model(cli):
    named = pytest_log(passes(engine(9, model="a"), FIRST), passes(engine(6)))

    assert changes(cli.compare(named, kv_short(1))) == [("kv_cache_available", gib(6), gib(1))]
    assert changes(cli.compare(engine(1), named), "test") == [("kv_cache_available", gib(1), gib(6), TEST)]
