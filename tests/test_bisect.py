import fcntl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from driver import MEMSHERIFF, eventually
from logs import OOM

PASS, FAIL = "print('fine')", "raise ValueError('the buffer is too small')"


def reading(size):
    return f"print('memsheriff: buffer={size} MiB')"


def history(origin, *programs):
    return [origin.commit(f"Commit {index}", {"probe.py": program}) for index, program in enumerate(programs)]


def arguments(origin, shas, *options):
    return [
        "--repo",
        origin.path,
        "--good",
        shas[0],
        "--bad",
        shas[-1],
        *options,
        "--",
        sys.executable,
        "-S",
        "probe.py",
    ]


def bisect(cli, origin, shas, *options):
    return cli.json("bisect", *arguments(origin, shas, *options))


def holder(folder):
    """A program that locks the file `held` for as long as it lives."""
    return f"import fcntl, time; f = open(r'{folder}/held', 'w'); fcntl.flock(f, 2); print(1, file=f, flush=True); time.sleep(300)"


def was_held():
    return Path("held").exists() and Path("held").read_text()


def is_let_go():
    with Path("held").open() as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def test_it_finds_the_commit_that_broke_a_command(cli, origin):
    shas = history(origin, *[PASS] * 6, *[FAIL] * 11)

    result = bisect(cli, origin, shas)

    assert (result["verdict"], result["range"], result["metric"]) == ("confirmed", [shas[6]], None)
    assert (result["culprits"][0]["sha"], result["culprits"][0]["delta"]) == (shas[6], None)


def test_it_follows_the_reading_that_moved_though_both_ends_pass(cli, origin):
    steady = "; print('memsheriff: weights=3 GiB')"
    shas = history(origin, *[reading(100) + steady] * 10, *[reading(164) + steady] * 7)

    result = bisect(cli, origin, shas)

    assert (result["verdict"], result["metric"]) == ("confirmed", "buffer")
    assert [(c["sha"], c["delta"]) for c in result["culprits"]] == [(shas[10], 64 * 2**20)]
    assert "moves buffer by +64.00 MiB" in cli.text("bisect", *arguments(origin, shas))
    assert bisect(cli, origin, shas, "--metric", "weights")["verdict"] == "no_culprit"


@pytest.mark.parametrize("untestable", ["raise SystemExit(125)", "import no_such_module"])
def test_commits_that_cannot_be_tested_leave_an_honest_range(cli, origin, untestable):
    shas = history(origin, PASS, PASS, untestable, untestable, FAIL, FAIL)

    result = bisect(cli, origin, shas)

    assert result["verdict"] != "confirmed"
    assert result["range"] == shas[2:5]


@pytest.mark.parametrize("program", [PASS, FAIL])
def test_ends_that_behave_alike_blame_nobody(cli, origin, program):
    result = bisect(cli, origin, history(origin, *[program] * 4))

    assert (result["verdict"], result["culprits"]) == ("no_culprit", [])


def test_a_script_that_was_never_committed_is_not_taken_for_a_changed_machine(cli, origin):
    shas = [origin.commit(f"Commit {index}") for index in range(4)]
    (origin.author.path / "probe.py").write_text(PASS)

    reason = bisect(cli, origin, shas)["reason"]

    assert "also on the good end" in reason and "can't open file" in reason and "absolute path" in reason


def test_two_culprits_are_each_found_with_their_share(cli, origin):
    shas = history(origin, *[reading(100)] * 3, *[reading(130)] * 6, *[reading(200) + "; " + FAIL] * 4)

    result = bisect(cli, origin, shas)

    assert (result["verdict"], result["range"]) == ("confirmed", [shas[3], shas[9]])
    assert [c["delta"] for c in result["culprits"]] == [30 * 2**20, 70 * 2**20]


def test_a_small_clean_step_is_preferred_to_a_large_noisy_reading(cli, origin):
    noise = "; import random; print(f'memsheriff: jitter={random.Random(%d).randint(1, 999)}')"
    shas = history(origin, *[reading(1000 + 4 * (index >= 11)) + noise % index for index in range(17)])

    result = bisect(cli, origin, shas)

    assert (result["verdict"], result["metric"], result["range"]) == ("confirmed", "buffer", [shas[11]])


def test_a_failure_that_hides_from_the_first_run_is_still_traced(cli, origin, tmp_path):
    shy = f"import os; first = not os.path.exists(r'{tmp_path}/ran'); open(r'{tmp_path}/ran', 'w'); assert first"
    shas = history(origin, PASS, PASS, shy, shy)

    assert bisect(cli, origin, shas)["culprits"][0]["sha"] == shas[2]


def test_a_merge_is_followed_by_its_first_parent(cli, origin):
    shas = history(origin, PASS, PASS)
    origin.author.run("checkout", "--quiet", "-b", "side", shas[0])
    origin.author.run("rm", "--quiet", "probe.py")
    (origin.author.path / "probe.py").write_text(FAIL)
    origin.author.run("add", ".")
    origin.author.run("commit", "--quiet", "-m", "On the side")
    origin.author.run("checkout", "--quiet", "-")
    origin.author.run("merge", "--quiet", "--no-ff", "-X", "theirs", "side")
    merge = origin.author.resolve("HEAD")

    assert bisect(cli, origin, [shas[0], origin.commit("After")])["range"] == [merge]


def test_a_timeout_ends_even_a_child_that_left_the_process_group(cli, origin, tmp_path, monkeypatch):
    hangs = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {holder(tmp_path)!r}], start_new_session=True)"
    wait = subprocess.Popen.wait

    def time_is_up_once_the_child_runs(process, timeout=None):
        if timeout == 600:
            eventually(lambda: process.poll() is not None or was_held())
            timeout = 0 if was_held() else timeout
        return wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", time_is_up_once_the_child_runs)

    assert "did not end within 600 s" in cli.refusal(
        "bisect", *arguments(origin, history(origin, PASS, hangs), "--timeout", 600)
    )
    assert eventually(is_let_go, 30)


def test_a_programs_own_metric_is_followed_into_the_run_that_it_ends(cli, origin):
    runs_out = f"; print({OOM!r}); raise SystemExit(1)"
    shas = history(origin, *[reading(100)] * 3, *[reading(150)] * 3, *[reading(200) + runs_out] * 3)

    result = bisect(cli, origin, shas)

    assert [(c["sha"], repr(c["delta"])) for c in result["culprits"]] == [
        (shas[n], "52428800") for n in (3, 6)
    ]


def test_failures_with_no_known_error_differ_by_their_exit_status(cli, origin):
    shas = history(origin, PASS, PASS, "raise SystemExit(2)", "raise SystemExit(1)", "raise SystemExit(1)")

    assert bisect(cli, origin, shas)["range"] == shas[2:4]


def test_a_step_in_a_command_that_fails_everywhere_is_not_blamed(cli, origin):
    shas = history(origin, *[f"{reading(100)}; {FAIL}"] * 4, *[f"{reading(200)}; {FAIL}"] * 4)

    result = bisect(cli, origin, shas)

    assert (result["verdict"], result["runs"] < 20) == ("no_culprit", True)


def test_a_good_commit_on_a_merged_branch_does_not_vouch_for_the_ranges_parent(cli, origin):
    start, innocent = history(origin, FAIL, FAIL)
    origin.author.run("checkout", "--quiet", "-b", "side", start)
    good = origin.commit("Mend it", {"probe.py": PASS})
    origin.author.run("checkout", "--quiet", "-")
    origin.author.run("merge", "--quiet", "--strategy=ours", "side")

    assert innocent not in bisect(cli, origin, [good, origin.author.resolve("HEAD")])["range"]


def test_max_runs_counts_the_ends(cli, origin):
    shas = history(origin, *[PASS] * 6, *[FAIL] * 11)

    result = bisect(cli, origin, shas, "--max-runs", 3)

    assert (result["verdict"], result["runs"]) == ("inconclusive", 3)
    assert shas[6] in result["range"]


def test_the_command_sees_no_token_and_nothing_that_an_earlier_run_left(cli, origin, monkeypatch):
    monkeypatch.setenv("MEMSHERIFF_GITHUB_TOKEN", "secret")
    for name in ("AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "MAX_TOKENS"):
        monkeypatch.setenv(name, "1")
    guard = (
        "import os; e = os.environ; assert not {'MEMSHERIFF_GITHUB_TOKEN', 'AWS_SECRET_ACCESS_KEY'} & {*e}; "
    )
    guard += "e['HF_TOKEN'], e['MAX_TOKENS']; os.mkdir('build'); "
    shas = history(origin, guard + PASS, guard + PASS, guard + FAIL)

    assert bisect(cli, origin, shas, "--keep-env", "HF_TOKEN")["range"] == [shas[2]]


def test_bad_input_is_named(cli, origin):
    shas = history(origin, PASS, FAIL)
    origin.author.run("checkout", "--quiet", "--orphan", "other")
    stranger = origin.commit("Unrelated")

    assert "swap them" in cli.refusal("bisect", *arguments(origin, shas[::-1]))
    assert "same commit" in cli.refusal("bisect", *arguments(origin, shas[:1]))
    assert "no ancestor" in cli.refusal("bisect", *arguments(origin, [stranger, shas[1]]))
    assert "beef: no such commit" in cli.refusal("bisect", *arguments(origin, ["beef", shas[1]]))
    assert "the metric heap" in cli.refusal("bisect", *arguments(origin, shas, "--metric", "heap"))
    assert "cannot start no-such" in cli.refusal("bisect", *arguments(origin, shas)[:-3], "no-such")


def test_an_interrupt_ends_the_commands_children_and_leaves_no_worktree(origin, tmp_path):
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {holder(tmp_path)!r}])"
    process = subprocess.Popen([*MEMSHERIFF, "bisect", *arguments(origin, history(origin, PASS, parent))])
    eventually(was_held)

    process.terminate()

    assert process.wait() == 130
    assert not list(Path("temporary").iterdir())
    assert eventually(is_let_go, 30)
