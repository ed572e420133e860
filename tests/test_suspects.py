import io
import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logs import GREEN, OOM, RED, engine, passes, pytest_log
from memsheriff.search.suspects import rank_suspects
from memsheriff_bisect.suspects import Clues, Diff, FileDiff, Frame, Moved, rank
from memsheriff_probes.facts import LogFacts

# A small training project that has nothing in common with vLLM.
PROJECT = {
    "src/painter/config.py": "class Config:\n    batch_size: int = 8\n    log_every: int = 10\n    seed = 1\n",
    "src/painter/net.py": (
        "import torch\n\n\nclass Net:\n    def __init__(self, width):\n        self.width = width\n\n"
        "    def forward(self, x):\n        # One pass.\n        return x @ self.weight\n"
    ),
    "src/painter/loop.py": "def fit(net, data):\n    for x in data:\n        net.forward(x)\n",
    "src/painter/smooth.py": "import torch\n\n\ndef start(net):\n    net.steps = 0\n",
    "src/painter/fetch.py": "RETRIES = 3\n",
    "src/painter/xpu_ops.py": "import torch\n",
    "configs/base.yaml": "precision: bf16\nname: first\n",
    "tests/test_fit.py": (
        "from painter.loop import fit\n\n\ndef test_fits():\n    fit(Net(64), pictures(4))\n\n\n"
        "def test_other():\n    assert 1\n"
    ),
    "tests/test_fetch.py": "def test_fetches():\n    fetch(batch_size=2)\n",
    "requirements.txt": "torch==2.7.0\nrich==13.0\n",
    "Dockerfile": "FROM nvidia/cuda:12.4.1-devel\n",
    ".buildkite/pipeline.yml": (
        'steps:\n  - label: ":gpu: Training"\n    agents:\n      queue: a100\n'
        '  - label: "Lint"\n    agents:\n      queue: small\n'
    ),
    "README.md": "Paints.\n",
}
# Each would mislead a ranking that goes by words, files or kinds of change alone.
DECOYS = [
    ("Explain CUDA out of memory errors in test_fits", "README.md", "Paints.", f"Training: {OOM}"),
    ("Note forward's memory use", "src/painter/net.py", "# One pass.", "# CUDA may run out of memory."),
    ("Retry more", "src/painter/fetch.py", "3", "5"),
    ("Log less often", "src/painter/config.py", "= 10", "= 50"),
    ("Bump rich", "requirements.txt", "13.0", "13.1"),
    ("Fetch larger batches in the test", "tests/test_fetch.py", "=2", "=512"),
    ("Move lint to another queue", ".buildkite/pipeline.yml", "small", "tiny"),
    ("Add a workspace", "src/painter/xpu_ops.py", "torch\n", "torch\nW = torch.zeros(9)\n"),
]
TRACEBACK = (
    'Traceback (most recent call last):\n  File "/work/src/painter/loop.py", line 3, in fit\n'
    '    net.forward(x)\n  File "/work/src/painter/net.py", line 10, in forward\n    return x @ self.weight\n'
)


def failing(error):
    return f"tests/test_fit.py::test_fits {TRACEBACK}{error}\nFAILED\nFAILED tests/test_fit.py::test_fits - {error}\n"


def edit(origin, subject, path, old, new):
    assert old in origin.read(path)
    return origin.commit(subject, {path: origin.read(path).replace(old, new)})


def among_decoys(origin, *change):
    good = origin.commit("Start", PROJECT)
    shas = [edit(origin, *entry) for entry in (*DECOYS[:4], ("Tidy", *change), *DECOYS[4:])]
    return good, shas[4]


def arguments(origin, good, log=None, baseline=None, bad="main"):
    Path("red.log").write_text(failing(OOM) if log is None else log)
    Path("green.log").write_text(baseline or "")
    more = ("--baseline", "green.log") if baseline else ()
    return "suspects", "--repo", origin.path, "--good", good, "--bad", bad, "--log", "red.log", *more


def checked(result):
    weights = [suspect["weight"] for suspect in result["suspects"]]
    assert sum(weights) == pytest.approx(1)
    assert weights == sorted(weights, reverse=True)
    assert all(suspect["weight"] > 0 and suspect["reasons"] for suspect in result["suspects"])
    return {suspect["sha"]: "\n".join(suspect["reasons"]) for suspect in result["suspects"]}


def ranked(cli, *given, **more):
    """Each commit's reasons, likeliest first."""
    return checked(cli.json(*arguments(*given, **more), "--job", ":gpu: Training 2"))


@pytest.mark.parametrize("is_new", [True, False])
def test_a_message_that_only_the_red_log_prints_points_to_the_commit_that_added_it(cli, origin, is_new):
    message = 'net.steps = 0\n    log.info("Keeping %d separate copies of the averaged weights", n)'
    good, culprit = among_decoys(origin, "src/painter/smooth.py", "net.steps = 0", message)
    line = "INFO Keeping {} separate copies of the averaged weights\n"
    red, green = line.format(3) + failing(OOM), "Started\n" if is_new else line.format(2)

    first = cli.json(*arguments(origin, good, red, green))["suspects"][0]

    assert (first["sha"] == culprit and "only the failing log prints" in first["reasons"][0]) == is_new


@pytest.mark.parametrize(
    ("path", "old", "new", "reason"),
    [
        ("src/painter/config.py", "= 8", "= 64", "`batch_size: int = 8` to `batch_size: int = 64`"),
        ("configs/base.yaml", "bf16", "fp32", "`precision: bf16` to `precision: fp32`"),
        (
            "src/painter/smooth.py",
            "= 0\n",
            "= 0\n    net.mean = torch.zeros(net.width, 65536)\n",
            "Allocates",
        ),
        ("src/painter/smooth.py", "= 0\n", "= 0\n    net.mean = net.weight.clone()\n", "Copies a tensor"),
        ("src/painter/net.py", "return x @", "return self.widen(x) @", "near `src/painter/net.py:10`"),
        ("requirements.txt", "2.7.0", "2.8.0", "`torch==2.8.0`"),
        ("Dockerfile", "12.4.1", "13.0.0", "nvidia/cuda:13.0.0"),
        ("tests/test_fit.py", "pictures(4)", "pictures(400)", "the failing test, `test_fits`"),
        (".buildkite/pipeline.yml", "a100", "l4", "how CI runs `Training`"),
    ],
)
def test_each_kind_of_culprit_comes_before_the_decoys(cli, origin, path, old, new, reason):
    good, culprit = among_decoys(origin, path, old, new)

    suspects = ranked(cli, origin, good)

    assert (len(suspects), next(iter(suspects))) == (9, culprit), suspects
    assert reason in suspects[culprit]
    assert "only documentation" in list(suspects.values())[-1]


@pytest.mark.parametrize(
    ("line", "error", "reason"),
    [
        (
            "net.warm_up(lazy_start=True)",
            "TypeError: got an unexpected argument 'lazy_start'",
            "`lazy_start`",
        ),
        (
            'raise ValueError(f"a width of {w} is too odd to smooth over")',
            "ValueError: a width of 7 is too odd to smooth over",
            "own text",
        ),
    ],
)
def test_an_error_leads_to_the_commit_that_wrote_its_words(cli, origin, line, error, reason):
    good, culprit = among_decoys(origin, "src/painter/smooth.py", "net.steps = 0", line)

    suspects = ranked(cli, origin, good, failing(error))

    assert next(iter(suspects)) == culprit
    assert reason in suspects[culprit]


def test_a_new_default_counts_most_when_it_is_for_what_failed(cli, origin):
    good = origin.commit("Start", {"a.py": "a = 0\n", "b.py": "b = 0\n"})
    other = origin.commit("Compress logs by default", {"a.py": "a = on()\n"})
    culprit = origin.commit("Shuffle training pictures by default", {"b.py": "b = on()\n"})

    suspects = ranked(cli, origin, good, failing("AssertionError"))

    assert list(suspects) == [culprit, other]
    assert "a default for what failed: `training`" in suspects[culprit]
    assert "for what failed" not in suspects[other]


@pytest.mark.parametrize(
    ("own", "other", "reason"),
    [
        ('fit(net="unet")', 'fit(net="resnet")', "what the failing test runs: `unet`"),
        ('patch("nets.unet.Net.grow")', 'patch("nets.resnet.grow")', "`grow`, which the failing test uses"),
    ],
)
def test_what_the_failing_test_runs_counts_and_its_neighbours_do_not(cli, origin, own, other, reason):
    tests = f"def test_other():\n    {other}\n\n\ndef test_fits():\n    {own}\n"
    net = "def grow(x):\n    return x\n"
    good = origin.commit("Start", {"tests/test_fit.py": tests, "nets/unet.py": net, "nets/resnet.py": net})
    neighbour = edit(origin, "Tidy", "nets/resnet.py", "return x", "return x + x")
    culprit = edit(origin, "Tidy", "nets/unet.py", "return x", "return x + x")

    suspects = ranked(cli, origin, good, failing("AssertionError"))

    assert reason in suspects[culprit]
    assert list(suspects.items())[1] == (neighbour, "Nothing ties it to the failure")


def test_a_jobs_name_alone_leads_to_the_code_that_changes_with_such_tests(cli, origin):
    origin.commit("Start", PROJECT)
    for n in range(6):
        origin.commit("Work", {"tests/fetching/test_a.py": f"n = {n}\n", "a.py": f"a = {n}\n"})
        good = origin.commit("Work", {"tests/training/test_b.py": f"n = {n}\n", "b.py": f"b = {n}\n"})
    routine = origin.commit("Tidy", {"b.py": 'import log\nlogger.info("Hello")\nb = 5\n'})
    other = edit(origin, "Tidy", "a.py", "5", "f()")
    culprit = edit(origin, "Tidy", "b.py", "5", "f()")

    suspects = ranked(cli, origin, good, "The command exited with status 1\n")

    assert list(suspects) == [culprit, other, routine]
    assert "along with tests named like `Training`" in suspects[culprit]


def test_the_commit_that_added_the_job_leads_one_that_only_changed_it(cli, origin):
    good = origin.commit("Start", {".buildkite/pipeline.yml": "steps:\n"})
    step = "steps:\n  - label: Training\n    timeout: 5\n"
    added = origin.commit("Tidy", {".buildkite/pipeline.yml": step})
    changed = edit(origin, "Tidy", ".buildkite/pipeline.yml", "5", "9")

    suspects = ranked(cli, origin, good)

    assert "Adds the failing job, `Training`" in suspects[added]
    assert "Changes how CI runs `Training`" in suspects[changed]


@pytest.mark.parametrize(
    "error",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. Of the allocated memory "
        "9 GiB is allocated by PyTorch, with 1 GiB allocated in private pools (e.g., CUDA Graphs).",
        "RuntimeError: CUDA error: out of memory\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1",
    ],
)
def test_what_every_such_error_says_points_at_no_commit(cli, origin, error):
    good = origin.commit("Start", PROJECT)
    sha = origin.commit("Move private torch graph pools out of blocking launch", {"a.py": "a = f()\n"})

    assert ranked(cli, origin, good, f"{error}\n") == {sha: "Nothing ties it to the failure"}


def test_what_only_looks_like_a_dependency_or_is_for_another_platform_counts_little(cli, origin):
    good = origin.commit("Start", {"CMakeLists.txt": "project(a)\n", "a.py": "a = 0\n"})
    note = 'project(a)\nmessage(STATUS "Skipped "\n  "(needs SM90 and CUDA >= 12.0).")\n'
    message = origin.commit("Tidy", {"CMakeLists.txt": note})
    gaudi = edit(origin, "Drop the old HPU backend", "a.py", "0", "f()")
    host = edit(origin, "Avoid a copy to the CPU", "a.py", "f()", "g()")

    suspects = ranked(cli, origin, good)

    assert "Changes a dependency" not in suspects[message]
    assert "for Gaudi" in suspects[gaudi]
    assert "for CPUs" not in suspects[host]


def test_of_two_changes_to_the_failing_function_the_one_at_the_failing_line_leads(cli, origin):
    body = "".join(f"    step_{n}(size)\n" for n in range(30))
    good = origin.commit("Start", {"a.py": f"def plan(size):\n{body}    assert size\n"})
    far = edit(origin, "Tidy", "a.py", "step_1(size)", "step_1(size, size, size)")
    near = edit(origin, "Tidy", "a.py", "step_28(size)", "size = step_28(size)")

    suspects = ranked(cli, origin, good, '  File "/w/a.py", line 32, in plan\nAssertionError\n')

    assert list(suspects) == [near, far]
    assert "Changes `plan` in `a.py`, which is in the traceback" in suspects[far]


def test_a_baseline_points_at_the_setting_that_moved(cli, origin):
    good = origin.commit("Start", {"a.py": "DEFAULT_CAPTURE_SIZE = 512\n", "b.py": "import torch\n"})
    culprit = origin.commit("Tidy", {"a.py": "DEFAULT_CAPTURE_SIZE = 2048\n"})
    loud = origin.commit(
        "Add a KV cache memory buffer", {"b.py": "import torch\nkv_cache = torch.empty(9)\n"}
    )

    without, suspects = ranked(cli, origin, good, RED), ranked(cli, origin, good, RED, GREEN)

    assert (list(without), list(suspects)) == ([loud, culprit], [culprit, loud])
    assert "`max_cudagraph_capture_size`, which went from `512` to `2048`" in suspects[culprit]


def test_a_drift_between_two_passing_logs_is_ranked_too(cli, origin):
    good, culprit = among_decoys(origin, "src/painter/smooth.py", "= 0\n", "= 0\n    w = torch.ones(9)\n")
    later = pytest_log(passes(engine(available=4.0, weights=16.0)))

    assert next(iter(ranked(cli, origin, good, later, GREEN))) == culprit
    assert "ranked for what moved since the baseline" in cli.text(*arguments(origin, good, later, GREEN))


def test_a_merge_is_one_suspect_with_all_that_it_brought(cli, origin):
    good = origin.commit("Start", PROJECT)
    origin.author.run("checkout", "--quiet", "-b", "side")
    edit(origin, "Tidy", "src/painter/config.py", "= 8", "= 64")
    edit(origin, *DECOYS[0])
    origin.author.run("checkout", "--quiet", "main")
    other = edit(origin, *DECOYS[2])
    origin.author.run("merge", "--quiet", "--no-ff", "--message", "Merge side", "side")

    suspects = ranked(cli, origin, good)

    assert list(suspects) == [origin.git.resolve("main"), other]
    assert "batch_size: int = 64" in suspects[origin.git.resolve("main")]


def test_odd_files_and_commits_hide_no_culprit(cli, origin):
    good = origin.commit("Start", PROJECT)
    empty = origin.commit("Nothing")
    (origin.worktree / "src/painter/net.py").rename(origin.worktree / "src/painter/nët work.py")
    renamed = origin.commit("Rename")
    (origin.worktree / "weights.bin").write_bytes(bytes(range(256)) * 9)
    (origin.worktree / "latin.py").write_bytes("café = 1\r\n".encode("latin-1"))
    (origin.worktree / 'tab\t"and\nline.py').write_text(f"{good}\ndiff --git a/x b/x\n")
    (origin.worktree / "link.py").symlink_to("nowhere")
    origin.commit("Add odd files")
    files = {"huge.py": "x = 1\n" * 400_000, "lost.py": "lost = 1\n", "wide.py": "a " * 400_000}
    files["src/painter/config.py"] = origin.read("src/painter/config.py").replace("= 8", "= 64")
    culprit = origin.commit("Add more", files)
    blob = origin.git.text("rev-parse", "main:lost.py")
    (origin.path / "objects" / blob[:2] / blob[2:]).unlink()

    suspects = ranked(cli, origin, good)

    assert (len(suspects), next(iter(suspects))) == (4, culprit)
    assert "batch_size: int = 64" in suspects[culprit]
    assert (suspects[empty], "lines" in suspects[renamed]) == ("Changes no file", False)
    assert "Add odd files" in cli.text(*arguments(origin, good))


def test_a_submodule_is_a_dependency(cli, origin):
    good = origin.commit("Start", PROJECT)
    origin.author.run("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},kernels")
    origin.author.run("commit", "--quiet", "--message", "Tidy")

    assert "Changes a dependency in `kernels`" in ranked(cli, origin, good)[origin.git.resolve("main")]


def test_a_clone_without_blobs_is_ranked_by_paths_and_left_as_it_was(cli, origin, tmp_path, caplog):
    good, culprit = among_decoys(origin, "tests/test_fit.py", "pictures(4)", "pictures(400)")
    origin.git.run("config", "uploadpack.allowFilter", "true")
    origin.git.run(
        "clone", "--quiet", "--bare", "--filter=blob:none", origin.path.as_uri(), f"{tmp_path}/thin"
    )
    origin.path = tmp_path / "thin"
    before = sorted(origin.path.rglob("*"))

    suspects = ranked(cli, origin, good)

    assert "the failing test's file" in suspects[culprit]
    assert "only their paths count" in caplog.text
    assert sorted(origin.path.rglob("*")) == before


def test_a_subfolder_and_standard_input_give_the_same_ranking(cli, origin, tmp_path, monkeypatch):
    good, _ = among_decoys(origin, "tests/test_fit.py", "pictures(4)", "pictures(400)")
    origin.git.run("clone", "--quiet", str(origin.path), f"{tmp_path}/clone")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(failing(OOM).encode())))

    piped = cli.json("suspects", "--repo", "clone/src", "--good", good, "--bad", "HEAD", "--log", "-")

    assert piped == cli.json(*arguments(origin, good))


def test_the_report_shows_five_suspects_and_no_secret_or_escape(cli, origin):
    token = "hf_" + "a1" * 17
    line = f'buffer = torch.zeros(9, name="{"x" * 95}\x1b[2J {token}")'
    good, culprit = among_decoys(origin, "src/painter/smooth.py", "net.steps = 0", line)

    text = cli.text(*arguments(origin, good))

    assert text.startswith("9 commits, ranked for tests/test_fit.py::test_fits\n")
    assert f"{culprit[:10]} Tidy\n\n• Allocates in src/painter/smooth.py" in text
    assert "4 other commits" in text
    assert "hf_a1" not in text
    assert "\x1b" not in text
    assert "only documentation" not in text
    assert "only documentation" in cli.text(*arguments(origin, good), "--full")


def test_bad_input_is_named(cli, origin):
    good = origin.commit("Start", PROJECT)
    origin.author.run("checkout", "--quiet", "-b", "side")
    origin.commit("Aside")
    origin.author.run("checkout", "--quiet", "main")
    origin.commit("Later")
    Path("cut.gz").write_bytes(b"\x1f\x8b\x08\x00" + b"\xff" * 40)
    usual = arguments(origin, good)

    assert "nope: no such commit" in cli.refusal(*arguments(origin, "nope"))
    assert "nope: no such commit" in cli.refusal(*arguments(origin, good, bad="nope"))
    assert "swap them" in cli.refusal(*arguments(origin, "main", bad=good))
    assert "the same commit" in cli.refusal(*arguments(origin, "main"))
    assert "no ancestor" in cli.refusal(*arguments(origin, "side"))
    assert "gone.log: No such file" in cli.refusal(*usual, "--log", "gone.log")
    assert "gone.log: No such file" in cli.refusal(*usual, "--baseline", "gone.log")
    assert "cut.gz" in cli.refusal(*usual, "--log", "cut.gz")
    assert "is a folder" in cli.refusal(*usual, "--log", ".")
    assert "only one of the two logs" in cli.refusal(*usual, "--log", "-", "--baseline", "-")


def test_a_caller_needs_no_failure_and_no_commits(origin):
    shas = [origin.commit("Start", PROJECT), origin.commit("Nothing")]
    nothing = {"failure": None, "job": None, "red": LogFacts(), "green": None}

    assert [suspect.sha for suspect in rank_suspects(origin.git, shas, **nothing)] == shas
    assert rank_suspects(origin.git, [], **nothing) == []


def test_every_public_log_gives_a_ranking(cli, origin, shared):
    good = origin.commit("Start", PROJECT)
    shas = {edit(origin, *decoy) for decoy in DECOYS[:3]}

    for log in (*sorted(shared.glob("logs/*.log"))[::3], shared / "buildkite/vllm-64854.log"):
        assert checked(cli.json(*arguments(origin, good), "--log", log)).keys() == shas


@pytest.mark.skipif("VLLM_REPO" not in os.environ, reason="set VLLM_REPO to a clone of vLLM")
def test_a_changed_default_in_vllms_history(cli, shared):
    case = json.loads((shared / "history/suspects.json").read_text())[0]
    Path("red.log").write_text(f"{case['error']}\nFAILED {case['test']}\n")
    ends = ("--good", case["good"], "--bad", case["bad"])

    suspects = checked(cli.json("suspects", "--repo", os.environ["VLLM_REPO"], *ends, "--log", "red.log"))

    assert len(suspects) == 40
    assert case["culprit"] in list(suspects)[:3]


TEXT = st.text(max_size=30) | st.sampled_from(
    ["x = torch.zeros(1)", "torch==2.1", "size = 1", "size = 2", "(["]
)
LINES = st.lists(TEXT, max_size=3).map(tuple)
PATHS = TEXT | st.sampled_from(list(PROJECT))
FILES = st.lists(st.builds(FileDiff, PATHS, LINES, LINES, LINES, st.booleans()), max_size=3).map(tuple)
CLUES = st.builds(
    Clues,
    **dict.fromkeys(("job", "error", "test_source", "case_source"), TEXT),
    test=PATHS,
    frames=st.tuples(st.builds(Frame, PATHS, TEXT)),
    settings=st.tuples(st.builds(Moved, TEXT, TEXT, TEXT)),
    is_memory=st.booleans(),
)


@given(st.lists(st.tuples(TEXT, FILES), min_size=1, max_size=5), CLUES)
def test_any_diffs_give_a_prior_that_rules_no_commit_out(commits, clues):
    suspects = rank([Diff(str(index), *commit) for index, commit in enumerate(commits)], clues)

    assert sorted(int(suspect.sha) for suspect in suspects) == list(range(len(commits)))
    assert sum(suspect.weight for suspect in suspects) == pytest.approx(1)
    assert min(suspect.weight for suspect in suspects) >= 0.1 / len(commits)
    assert all(r.isprintable() and r.count("`") % 2 == 0 for suspect in suspects for r in suspect.reasons)
