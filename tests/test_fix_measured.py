"""With a command that shows the failure, each fix is run before it is offered."""

import re
import sys
from pathlib import Path

import pytest

from fixing import arguments, changed, commit, fix
from logs import GREEN, OOM, RED, read
from memsheriff.patches.hunks import CulpritHunk, single_lines
from memsheriff.patches.local_rig import with_failing_settings
from memsheriff_probes.probes.bundle import bundle

TESTS = {"tests/test_engine.py": "def test_serves():\n    LLM('m', max_model_len=8192)\n"}
# It fails as the red log does while the test's length is above what `config.py` leaves room for.
JOB = f"""
import re, runpy
length = int(re.search(r"len=(\\d+)", open("tests/test_engine.py").read())[1])
config = runpy.run_path("config.py")
if length > config["room"]:
    raise SystemExit({RED!r})
"""
RUN = ("--", sys.executable, "-SB", "job.py")
PEAK = ("--", sys.executable, "-SBc", "import k; print(f'memsheriff: peak={k.rows} MiB')")


def strategies(result):
    return [(proposal["strategy"], proposal["is_measured"]) for proposal in result["proposals"]]


@pytest.mark.parametrize(("room", "length"), [(5200, 4096), (5000, 2048), (700, 512)])
def test_a_setting_gets_the_mildest_value_that_passes_with_a_margin(cli, origin, room, length):
    commit(origin, {**TESTS, "job.py": JOB, "config.py": f"room = {room}\n"})

    result = fix(cli, origin, RED, None, None, *RUN)

    assert strategies(result) == [("fit_test", True)]
    assert changed(result["proposals"][0]) == [f"    LLM('m', max_model_len={length})"]
    assert "Unmeasured" not in result["proposals"][0]["reason"]


def test_a_value_so_bold_that_something_else_breaks_does_not_hide_the_milder_ones(cli, origin):
    job = JOB + "assert length >= 2048, 'the prompt is too long'\n"
    commit(origin, {**TESTS, "job.py": job, "config.py": "room = 5200\n"})

    (proposal,) = fix(cli, origin, RED, None, None, *RUN)["proposals"]

    assert (proposal["is_measured"], changed(proposal)) == (True, ["    LLM('m', max_model_len=4096)"])


@pytest.mark.parametrize(
    ("room", "expected"),
    [
        ("9000 - CAPTURE_SIZE", [("cap_default", True), ("fit_test", True), ("revert", True)]),
        ("0", [("revert", True)]),
    ],
)
def test_a_measured_cap_comes_first_and_what_does_not_cure_is_dropped(cli, origin, room, expected):
    commit(origin, {**TESTS, "job.py": JOB, "config.py": "CAPTURE_SIZE = 512\nroom = 9000 - CAPTURE_SIZE\n"})
    culprit = commit(origin, {"config.py": f"CAPTURE_SIZE = 2048\nroom = {room}\n", "b.py": "x = 1\n"})

    result = fix(cli, origin, RED, GREEN, culprit, *RUN)

    assert [each for each in strategies(result) if each[0] != "partial_revert"] == expected
    assert ("Dropped `Restore max_cudagraph_capture_size" in " ".join(result["notes"])) == (room == "0")


def test_a_measured_revert_outranks_an_edit_that_no_run_could_judge(cli, origin):
    commit(origin, {**TESTS, "k.py": "rows = len('s')\n"})
    culprit = commit(origin, {"k.py": "rows = len('s' * 900)\n"})

    first, *others = strategies(fix(cli, origin, RED, None, culprit, *PEAK))

    assert (first, set(others)) == (("revert", True), {("fit_test", False)})


def test_a_command_that_fails_for_another_reason_measures_nothing(cli, origin):
    commit(origin, {**TESTS, "job.py": "import absent\n"})

    result = fix(cli, origin, RED, None, None, *RUN)

    assert strategies(result) == [("fit_test", False)]
    assert "not for memory" in result["notes"][0]


def test_a_command_that_fails_only_once_measures_nothing(cli, origin, tmp_path):
    once = f"import os\nif os.path.exists(seen := {str(tmp_path / 'seen')!r}): raise SystemExit\nos.mkdir(seen)\n"
    commit(origin, {**TESTS, "job.py": once + JOB, "config.py": "room = 0\n"})

    result = fix(cli, origin, RED, None, None, *RUN)

    assert strategies(result) == [("fit_test", False)]
    assert "only now and then" in result["notes"][0]


def test_deleting_the_culprits_own_test_is_no_partial_revert(cli, origin):
    commit(origin, {"job.py": "import os\nraise SystemExit(os.path.exists('tests/test_big.py'))\n"})
    culprit = commit(origin, {"tests/test_big.py": "def test_big(): ...\n", "a.py": "x = 1\n"})

    assert [name for name, _ in strategies(fix(cli, origin, RED, None, culprit, *RUN))] == ["revert"]


def test_past_the_budget_a_fix_is_unmeasured(cli, origin):
    commit(origin, {**TESTS, "job.py": JOB, "config.py": "room = 700\n"})

    assert strategies(fix(cli, origin, RED, None, None, "--max-runs", "2", *RUN)) == [("fit_test", False)]


def test_one_line_of_a_hunk_is_undone(cli, origin):
    before, after = (
        "a = 'x'\nrows = len('s')\nb = 'x'\n",
        "a = 'y'\nnew = 1\nrows = len('s' * 900)\nb = 'y'\n",
    )
    commit(origin, {"k.py": before})
    culprit = commit(origin, {"k.py": after})

    first = fix(cli, origin, RED, None, culprit, *PEAK)["proposals"][0]

    assert (changed(first, "-"), changed(first)) == (["rows = len('s' * 900)"], ["rows = len('s')"])
    assert "900.00 MiB" in cli.text("fix", *arguments(origin, culprit=culprit), *PEAK)


@pytest.mark.parametrize(
    ("before", "after", "undone"),
    [
        pytest.param(
            "a = 0\nif a == 0:\n    rows = len('s')\n",
            "a = 0\nif a == 0:\n    rows = len('s' * 900)\nelif a == 1:\n    rows = len('s')\n",
            ["    rows = len('s' * 900)", "elif a == 1:"],
            id="a branch does not join the one above",
        ),
        pytest.param(
            "a, rows, width = 0, 1, 1\nif a:\n    rows = 2\nrows *= width\n",
            "a, rows, width = 0, 1, 1\nif a:\n    rows = 2\nelse:\n    rows = 3\n    width = 3\nrows *= width\n",
            ["else:", "    rows = 3", "    width = 3"],
            id="nor does the end of one",
        ),
        pytest.param(
            "s = ['s']\nrows = len(s)\n",
            "s = ['s']\nheld = s.extend('s' * 900)\nif not s:\n    print(held)\nrows = len(s)\n",
            ["held = s.extend('s' * 900)", "if not s:", "    print(held)"],
            id="no name is left undefined on a path that did not run",
        ),
        pytest.param(
            "t = dict(a=500)\nrows = t.get('a', 1)\n",
            "t = dict(a=500)\nt = dict(\n    b=1,\n    a=900,\n)\nrows = t.get('a', 1)\n",
            ["t = dict(", "    b=1,", "    a=900,", ")"],
            id="a value that neither commit had is not restored",
        ),
        pytest.param(
            "s = ['s']\nrows = len(s)\n",
            "s = ['s']\nnew = 1\ns += [\n    c for c in 's' * 900\n]\nrows = len(s)\n",
            ["s += [", "    c for c in 's' * 900", "]"],
            id="no empty brackets stay",
        ),
    ],
)
def test_single_lines_are_undone_without_breaking_up_a_block(cli, origin, before, after, undone):
    commit(origin, {"k.py": before})
    culprit = commit(origin, {"k.py": after, "feature.py": "x = 1\n"})

    first = fix(cli, origin, RED, None, culprit, *PEAK)["proposals"][0]

    assert changed(first, "-") == undone


@pytest.mark.parametrize(
    ("removed", "added"), [("ab", "xy"), ("", "xy"), ("ab", ""), ("abcd", "cx"), ("c", "xcy"), ("abc", "cba")]
)
def test_all_the_lines_of_a_hunk_undo_the_hunk(removed, added):
    lines = list(added)

    for part in reversed(list(single_lines(CulpritHunk("f:1", "f", 1, 0, tuple(added), tuple(removed))))):
        lines[part.start : part.start + len(part.added)] = part.removed

    assert lines == list(removed)


def test_a_built_in_probe_gets_the_failing_engines_settings_before_its_own():
    red = read(RED)

    command = with_failing_settings(["probe", "vllm-engine", "--card", "H100"], red, red.failures[0])

    assert command == ["probe", "vllm-engine", "--card=L4", "--set=max_model_len=8192", "--card", "H100"]


KERNEL = """
import torch

def serve(num_seqs=128, num_tokens=1 << 20):
    lengths, query = torch.empty(num_seqs, device="cuda"), torch.empty(num_tokens, device="cuda")
    num_rows = len(lengths)
    total_num_rows = query.shape[0]
    width = min(num_tokens, 64 * 1024)
    assert width >= num_seqs * 64
    return len(torch.empty(total_num_rows * width // 8, device="cuda"))
"""


def test_a_probe_accepts_one_guess_and_rejects_the_halving_for_a_neighbour(cli, origin, warm_python):
    commit(origin, {"kernel.py": KERNEL})
    red = f'Traceback (most recent call last):\n  File "/app/kernel.py", line 9, in serve\n{OOM}\n'
    Path("probe.pyz").write_bytes(bundle())
    probe = [
        sys.executable,
        Path("probe.pyz").resolve(),
        "kernel.py:serve",
        "--card=L4",
        f"--python={warm_python}",
    ]

    result = fix(cli, origin, red, None, None, "--", *probe)

    (first,) = (proposal for proposal in result["proposals"] if proposal["patch"])
    assert (changed(first), first["figures"][0]["source"]) == (
        ["    total_num_rows = len(lengths)"],
        "simulated",
    )
    assert re.search(
        r"Dropped `Size width by 32 \* 1024`. It breaks a neighbour.*AssertionError",
        " ".join(result["notes"]),
    )
