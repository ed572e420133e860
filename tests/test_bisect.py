import fcntl
import shutil
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path

import pytest

from driver import MEMSHERIFF, eventually
from logs import OOM, fails, passes, pytest_log
from memsheriff.edges.git.repository import Repository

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


@pytest.mark.parametrize(
    ("program", "end", "why"), [(PASS, -1, "nothing was measured"), (FAIL, 0, "is not good")]
)
def test_an_end_that_is_not_what_it_was_called_is_named_and_clears_nobody(cli, origin, program, end, why):
    shas = history(origin, *[program] * 4)

    result = bisect(cli, origin, shas)

    assert (result["verdict"], result["wrong_end"], result["culprits"]) == ("inconclusive", shas[end], [])
    assert why in result["reason"] and result["runs"] <= 7


def suite(**errors):
    """Tests `a` and `b`, of which those that are named fail."""
    tests = [
        fails(f"\n{errors[name]}\n", f"t.py::{name}", errors[name])
        if name in errors
        else passes("", f"t.py::{name}")
        for name in "ab"
    ]
    return f"print({pytest_log(*tests)!r}); raise SystemExit({len(errors) and 1})"


def says(*lines):
    return f"print(*{lines!r}, sep='\\n'); raise SystemExit(1)"


BUG, OLD, SHORT = "KeyError: 'rope'", "cannot find the tokenizer", "not enough memory for 3 GiB"
STAGES = {
    "both fail at the end": (suite(), suite(a=BUG), suite(a=BUG, b=OOM)),
    "one error in two tests": (suite(), suite(a=OOM), suite(b=OOM)),
    "an old failure throughout": (suite(a=BUG), suite(a=BUG), suite(a=BUG, b=OOM)),
    "a script with two errors": (PASS, says(BUG), says(BUG, OOM)),
    "plain messages": (PASS, says(OLD), says(SHORT, OLD)),
}


@pytest.mark.parametrize("stages", STAGES.values(), ids=STAGES)
def test_the_memory_failure_is_followed_past_another_one(cli, origin, stages):
    shas = history(origin, *[program for program in stages for _ in range(2)])

    result = bisect(cli, origin, shas)

    assert (result["verdict"], result["range"]) == ("confirmed", [shas[4]])
    assert "memory" in result["failure"]["text"] and result["failure"]["test"] in ("t.py::b", None)


def test_a_plain_message_that_hides_the_memory_failure_is_not_blamed_for_it(cli, origin):
    shas = history(origin, PASS, says(OLD), says(SHORT))

    output = cli.text("bisect", *arguments(origin, shas))

    assert "Inconclusive" in output and f"Followed this failure: {SHORT}" in output


@pytest.mark.parametrize(
    ("other", "own"),
    [
        (("no rope", "make: stop"), ("arena is full", "make: stop")),
        (("check 2 is off",), ("check 7 is off",)),
    ],
)
def test_plain_messages_that_only_end_alike_are_two_failures(cli, origin, other, own):
    shas = history(origin, PASS, says(*other), says(*own))

    assert bisect(cli, origin, shas)["range"] == shas[1:]


def test_a_reading_that_only_one_end_prints_clears_nobody(cli, origin):
    result = bisect(cli, origin, history(origin, reading(1), f"{reading(1)}; {reading(900)}"))

    assert (result["verdict"], "not compared" in result["reason"]) == ("inconclusive", True)


def test_a_gain_in_one_reading_hides_no_loss_in_another_and_is_never_bad(cli, origin):
    gain = "; print('memsheriff: cache=%d MiB')"
    shas = history(origin, reading(100) + gain % 900, reading(100) + gain % 90, reading(110) + gain % 90)

    result, saving = bisect(cli, origin, shas), cli.text("bisect", *arguments(origin, shas[:2]))

    assert (result["verdict"], result["metric"], result["range"]) == ("confirmed", "buffer", [shas[2]])
    assert "saves memory" in saving and "bad" not in saving


@pytest.fixture
def installed(origin, tmp_path):
    """A project under `src`, a Python of its own, and that Python's folder for packages."""
    venv.create(tmp_path / "env", symlinks=True)
    rest = {"train.py": "import engine", "kernel.cu": ""}
    files = ({"src/engine/__init__.py": reading(size), **rest} for size in (100, 200))
    shas = [origin.commit("Set the size", own) for own in files]
    Repository(tmp_path).run("clone", "--quiet", str(origin.path), "copy")
    options = ("--repo", tmp_path / "copy", "--good", shas[0], "--bad", shas[1])
    return (*options, "--", tmp_path / "env/bin/python"), next(tmp_path.glob("env/lib/*/site-packages"))


def test_an_editable_install_gives_way_to_each_commits_code(cli, tmp_path, installed):
    command, packages = installed
    (packages / "engine.pth").write_text(f"{tmp_path}/copy/src\n")

    assert cli.json("bisect", *command, "train.py")["culprits"][0]["delta"] == 100 * 2**20


@pytest.mark.parametrize(
    "script",
    [
        ". {0}/env/bin/activate; python {0}/copy/train.py",
        "cd $TOP/src; {0}/env/bin/python -m engine.__init__",
    ],
)
def test_a_shell_script_reaches_no_working_copy(cli, tmp_path, installed, monkeypatch, script):
    command, packages = installed
    (packages / "engine.pth").write_text(f"{tmp_path}/copy/src\n")
    monkeypatch.setenv("TOP", f"{tmp_path}/copy")

    assert cli.json("bisect", *command[:-1], "sh", "-c", script.format(tmp_path))["verdict"] == "confirmed"


def test_a_project_with_nothing_to_compile_is_found_by_any_python(cli, origin):
    files = ({"src/engine/__init__.py": reading(size), "probe.py": "import engine"} for size in (100, 200))

    assert (
        bisect(cli, origin, [origin.commit("Set the size", own) for own in files])["verdict"] == "confirmed"
    )


def test_a_script_in_the_working_copy_imports_each_commits_code(cli, tmp_path, installed):
    (script := tmp_path / "copy/src/mine.py").write_text("import engine")

    assert cli.json("bisect", *installed[0], script)["culprits"][0]["delta"] == 100 * 2**20


def test_an_install_that_cannot_be_overridden_clears_nobody(cli, tmp_path, installed):
    command, packages = installed
    shutil.copytree(tmp_path / "copy/src/engine", packages / "engine")
    result = cli.json("bisect", *command, "train.py")
    assert (result["verdict"], "copy of `engine` is installed" in result["reason"]) == ("inconclusive", True)

    (packages / "engine.pth").write_text(f"import sys; sys.path.insert(0, '{tmp_path}/copy/src')\n")
    assert "imports engine from an editable install" in cli.refusal("bisect", *command, "train.py")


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


def test_a_reading_that_gets_worse_is_followed_through_an_old_failure(cli, origin):
    shas = history(origin, *[f"{reading(100)}; {FAIL}"] * 4, *[f"{reading(200)}; {FAIL}"] * 4)

    result = bisect(cli, origin, shas)

    assert (result["verdict"], result["range"], result["failure"]) == ("confirmed", [shas[4]], None)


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
