"""Fixes to the product, when the culprit is known."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixing import arguments, changed, commit, fix, patched
from logs import BUSY, GREEN, OOM, RED, engine, error, fails, kv_short, passes, pytest_log
from memsheriff.patches import hunks
from memsheriff.patches.source import feeds
from memsheriff.patches.subsets import Answer, Measure, next_measurement
from memsheriff.sandbox import threads
from memsheriff_bisect import Outcome

TESTS = {"tests/test_engine.py": "def test_serves():\n    LLM('m')\n"}


def job(folder, name):
    command = [sys.executable, "-B", "ci/run.py", f"tests/test_{name}.py"]
    return subprocess.run(command, cwd=folder, env={"CARD": "NVIDIA H200"}, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["dflash", "ngram"])
@pytest.mark.parametrize("has_baseline", [True, False])
def test_the_samples_default_is_capped_and_its_jobs_pass_again(cli, origin, name, has_baseline):
    sample, (edit,) = Path(threads.__file__).parent / "sample", threads.SCENARIOS["54352"].culprit.edits
    origin.commit("Start", {str(f.relative_to(sample)): f.read_text() for f in sample.rglob("*.py")})
    green = job(origin.worktree, name).stdout
    culprit = origin.commit(
        "Widen the capture", {edit.path: origin.read(edit.path).replace(edit.old, edit.new)}
    )
    origin.commit("Later", {edit.path: "# A later line.\n" + origin.read(edit.path)})

    red = job(origin.worktree, name).stdout
    *stop_gaps, cap, revert = fix(cli, origin, red, green if has_baseline else None, culprit)["proposals"]

    assert changed(cap) == ["        return min(widest_batch, DEFAULT_CAPTURE_SIZE)"]
    assert (cap["strategy"], cap["knobs"][0]["after"], revert["strategy"]) == ("cap_default", 512, "revert")
    assert [job(patched(origin, cap), each).returncode for each in ("dflash", "ngram")] == [0, 0]
    assert all(p["is_stop_gap"] and p["reason"].startswith("Stop-gap") for p in stop_gaps)
    assert job(patched(origin, stop_gaps[0]), name).returncode == 0


# The logs show max_cudagraph_capture_size going from 512 to 2,048.
RAISED = {
    "a constant": (
        "a.py",
        "CAPTURE_SIZE = 512\n",
        "CAPTURE_SIZE = 2048  # more\n",
        "CAPTURE_SIZE = 512  # more",
    ),
    "a field": (
        "a.py",
        "class C:\n    graph_limit: int = field(default=512)\n",
        "class C:\n    graph_limit: int = field(default=2048)\n",
        "    graph_limit: int = field(default=512)",
    ),
    "a bound": (
        "a.py",
        "def f(n):\n    capture_size = min(n * 2, 512)\n",
        "def f(n):\n    capture_size = min(n * 2, 4096)\n",
        "    capture_size = min(n * 2, 512)",
    ),
    "a new step": (
        "a.py",
        "def f(n):\n    capture_size = min(n, 512)\n",
        "def f(n):\n    capture_size = min(n, 512)\n    if n:\n        capture_size = max(capture_size, n * 8)\n",
        "        capture_size = min(max(capture_size, n * 8), 512)",
    ),
    "not the user's own choice": (
        "a.py",
        "def f(self):\n    self.capture_size = self.given or 512\n",
        "def f(self):\n    self.capture_size = self.given or self.seqs * 8\n",
        "    self.capture_size = self.given or min(self.seqs * 8, 512)",
    ),
    "a step on the way": (
        "a.py",
        "def capture_size(c):\n    width = 2\n    return c.seqs * width\n",
        "def capture_size(c):\n    width = 1 + c.drafts\n    return c.seqs * width\n",
        "    return min(c.seqs * width, 512)",
    ),
    "under another name": (
        "a.py",
        "def widest_graph(c):\n    return 512\n",
        "def widest_graph(c):\n    return (c.seqs *\n            8)\n",
        "    return (min(c.seqs *\n            8, 512))",
    ),
    "a list's new members": (
        "a.py",
        "def f(c):\n    sizes = [1, 512]\n    c.capture_size = max(sizes)\n",
        "def f(c):\n    sizes = [1, 512]\n    sizes += [n * 8 for n in c.seqs]\n    c.capture_size = max(sizes)\n",
        "    sizes += [n * 8 for n in c.seqs if n * 8 <= 512]",
    ),
    "a list's new members, beside the old ceiling": (
        "a.py",
        "def f(c):\n    capture_size = min(c.limit, 512)\n    sizes = [capture_size]\n    c.capture_size = sizes[-1]\n",
        "def f(c):\n    capture_size = min(c.limit, 512)\n    sizes = [capture_size]\n    wide = {n * 8 for n in c.seqs}\n"
        "    sizes += [n for n in wide if n <= c.tokens]\n    c.capture_size = sizes[-1]\n",
        "    sizes += [n for n in wide if n <= c.tokens and n <= capture_size]",
    ),
    "C++": (
        "a.h",
        "constexpr int kCaptureSize = 512;\n",
        "constexpr int kCaptureSize = 2048;\n",
        "constexpr int kCaptureSize = 512;",
    ),
    "YAML": ("a.yaml", "capture_size: 512\n", "capture_size: 2048\n", "capture_size: 512"),
}


@pytest.mark.parametrize("name", RAISED)
def test_the_raised_value_is_taken_back_and_unmeasured_it_follows_the_edit_of_the_test(cli, origin, name):
    path, before, after, line = RAISED[name]
    commit(origin, {**TESTS, path: before, "other.py": "TIMEOUT = 512\nPAGE_SIZE = 1\n"})
    culprit = commit(
        origin, {path: after, "other.py": "TIMEOUT = 2048\nPAGE_SIZE = 2\n", "feature.py": "x = 1\n"}
    )

    proposals = fix(cli, origin, RED, GREEN, culprit)["proposals"]

    assert (proposals[1]["files"], changed(proposals[1])) == ([path], line.split("\n"))
    assert [p["strategy"] for p in proposals] == ["fit_test", "cap_default", "revert"]
    assert not any(p["is_measured"] or "Unmeasured" not in p["reason"] for p in proposals)


def caps(result):
    return [proposal for proposal in result["proposals"] if proposal["strategy"] == "cap_default"]


@pytest.mark.parametrize(
    ("added", "condition"),
    [
        ("sizes += [n * 8 for n in (c.seqs + [1])]", "(c.seqs + [1]) if n * 8 <= 512]"),
        ("drafts = [name for name in c.layers]\n    sizes += [512 * len(drafts)]", None),
        ("seqs = [n for n in c.seqs]\n    sizes += [seqs[-1] * 8]", None),
    ],
)
def test_a_list_is_filtered_only_if_its_members_are_the_setting(cli, origin, added, condition):
    source = (
        "def f(c):\n    capture_size = c.given\n    sizes = [512]\n    {}\n    c.capture_size = sizes[-1]\n"
    )
    commit(origin, {"a.py": source.format("pass")})
    culprit = commit(origin, {"a.py": source.format(added)})

    (cap,) = caps(fix(cli, origin, RED, GREEN, culprit))

    assert changed(cap)[0].endswith(condition) if condition else cap["patch"] is None


def test_a_test_objects_too_if_the_value_is_its_parameter(cli, origin):
    test = "@pytest.mark.parametrize('n', [{}])\ndef test_widest(n):\n    assert widest() == n\n"
    commit(origin, {"a.py": "CAPTURE_SIZE = 512\n", "tests/test_a.py": test.format(512)})
    culprit = commit(origin, {"a.py": "CAPTURE_SIZE = 2048\n", "tests/test_a.py": test.format(2048)})

    (cap,) = caps(fix(cli, origin, RED, GREEN, culprit))

    assert "tests/test_a.py::test_widest" in cap["arithmetic"][-1]


def dies_in(path, line, function, message=OOM):
    return (
        f'Traceback (most recent call last):\n  File "/app/{path}", line {line}, in {function}\n{message}\n'
    )


@pytest.mark.parametrize("line", [6, 900])  # the log may be of another commit
def test_without_a_baseline_only_what_feeds_the_allocating_line_is_restored(cli, origin, line):
    source = (
        "def f(n):\n    rows = min(\n        n,\n        {} * 1024)\n    assert rows >= n\n    torch.empty(rows)\n"
        "def buffer_size(c):\n    max_model_len = c.length\n    return max_model_len * {}\n"
    )
    commit(origin, {"a.py": source.format(64, 2), "b.py": "CACHE_SIZE = 1\n"})
    culprit = commit(origin, {"a.py": source.format(128, 40), "b.py": "CACHE_SIZE = 3\n"})

    (cap,) = caps(fix(cli, origin, engine() + dies_in("a.py", line, "f"), None, culprit))

    assert changed(cap) == ["        64 * 1024)"]
    assert "`a.py:5`" in cap["arithmetic"][-1]


@pytest.mark.parametrize(
    "reading", ['bool(int(os.getenv("RESERVE", "{}")))', 'os.environ.get("RESERVE", "{}").lower() == "1"']
)
def test_a_shrunken_cache_gets_its_switch_back_and_never_a_smaller_budget(cli, origin, reading):
    def files(on, share):
        table = f'"RESERVE": lambda: {reading.format(int(on))}, "COLOUR": lambda: os.getenv("COLOUR", "{int(on)}")'
        return {
            "envs.py": f"if TYPE_CHECKING:\n    RESERVE: bool = {on}\nTABLE = {{{table}}}\n",
            "config.py": f"class Cache:\n    gpu_memory_utilization: float = {share}\n",
            "worker.py": "def size(c, total):\n    held = 9 if envs.RESERVE else 0\n    print(envs.COLOUR)\n"
            "    available_kv_cache = total * c.gpu_memory_utilization - held\n",
        }

    commit(origin, files(False, 0.9))
    culprit = commit(origin, files(True, 0.92))
    green, red = engine(6.0, gpu_memory_utilization=0.9), engine(2.0, gpu_memory_utilization=0.92)

    (cap,) = caps(fix(cli, origin, red, green, culprit))

    assert changed(cap)[0] == "    RESERVE: bool = False"
    assert re.findall(r'"(\d)"\)', changed(cap)[1]) == ["0", "1"]


@pytest.mark.parametrize(
    ("before", "after", "use", "red", "is_restored"),
    [
        (2, 4, "torch.empty(n * X)", "oom", True),
        (2, 4, "torch.empty(n // X)", "oom", False),
        ("128 * 1024", "256 * 256", "torch.empty(X)", "oom", False),
        ("1 << 20", "2 << 10", "torch.empty(X)", "oom", False),
        ("dict(device=0)", "dict(device=1)", "torch.empty(n, **X)", "oom", False),
        (False, True, "torch.empty(n, dtype=wide if X else narrow)", "oom", True),
        (True, False, "torch.empty(n, dtype=wide if X else narrow)", "oom", False),
        (0.01, 0.02, "torch.randn(n) * X", "oom", False),
        (2, 4, "torch.empty(n * X)", "busy", False),
        (2, 4, "available_kv_cache = n - X", "short", True),
        (0.5, 0.6, "available_kv_cache = n * X", "short", False),
        (2, 4, "available_kv_cache = n - weights / X", "short", False),
    ],
)
def test_a_value_is_restored_only_if_it_moved_towards_the_shortage(
    cli, origin, before, after, use, red, is_restored
):
    commit(origin, {"a.py": f"X = {before}\ndef f(n):\n    {use}\n"})
    culprit = commit(origin, {"a.py": f"X = {after}\ndef f(n):\n    {use}\n"})
    log = kv_short() if red == "short" else dies_in("a.py", 3, "f", OOM if red == "oom" else BUSY)

    assert bool(caps(fix(cli, origin, log, None, culprit))) == is_restored


def test_the_repository_is_not_searched_once_for_each_changed_number(cli, origin, monkeypatch):
    searches, search = [], feeds.files_with
    monkeypatch.setattr(feeds, "files_with", lambda *asked: searches.append(asked) or search(*asked))
    budget = "def f(n):\n    available_kv_cache = n - X7\n"
    commit(origin, {"a.py": "".join(f"X{n} = 2\n" for n in range(20)), "b.py": budget})
    culprit = commit(origin, {"a.py": "".join(f"X{n} = 4\n" for n in range(20))})

    (cap,) = caps(fix(cli, origin, kv_short(), None, culprit))

    assert (changed(cap), len(searches)) == (["X7 = 2"], 1)


def test_a_cap_says_what_is_lost_and_names_the_culprits_tests_that_object(cli, origin):
    old = "def test_old():\n    assert config().capture_size > 0\n"
    new = (
        "def test_wide():\n    assert config().capture_size == wide()\ndef test_else():\n    assert works()\n"
    )
    commit(origin, {"a.py": "def f(n):\n    capture_size = 512\n", "tests/test_a.py": old})
    culprit = commit(
        origin, {"a.py": "def f(n):\n    capture_size = max(512, n)\n", "tests/test_a.py": old + new}
    )

    (cap,) = caps(fix(cli, origin, RED, GREEN, culprit))

    assert "may take its whole effect away" in cap["reason"]
    assert cap["arithmetic"][-1].endswith("with it: `tests/test_a.py::test_wide`.")


@pytest.mark.parametrize(
    ("red", "note"),
    [
        (dies_in("a.py", 1, "f", "AssertionError: Workspace is locked"), "no memory failure"),
        (error(OOM, "load_model"), "The model fitted before"),
        (pytest_log(fails(error(BUSY))), "card was in use"),
        (GREEN, "no memory failure"),
    ],
    ids=["assertion", "weights", "busy", "green"],
)
def test_a_culprit_always_gets_its_revert(cli, origin, red, note):
    commit(origin, {**TESTS, "a.py": "x = 'a'\n"})

    result = fix(cli, origin, red, None, commit(origin, {"a.py": "x = 'b'\n"}))

    assert [p["strategy"] for p in result["proposals"]] == ["revert"]
    assert note in " ".join(result["notes"])
    assert "smaller one" not in " ".join(result["notes"])


def test_words_about_a_setting_with_no_place_and_no_value_follow_the_revert(cli, origin):
    commit(origin, {"a.py": "x = 'a'\n"})
    red = error(OOM.replace("4.00 GiB", "4.00 MiB"), "profile_run")

    first, *others = fix(cli, origin, red, None, commit(origin, {"a.py": "x = 'b'\n"}))["proposals"]

    assert first["strategy"] == "revert"
    assert {(other["patch"], other["knobs"][0]["before"]) for other in others} == {(None, None)}


def test_of_a_huge_culprit_only_the_likeliest_files_are_read(cli, origin, monkeypatch):
    monkeypatch.setattr(hunks, "MOST_FILES", 2)
    commit(origin, {"z.py": "CAPTURE_SIZE = 512\n"})
    culprit = commit(origin, {"z.py": "CAPTURE_SIZE = 2048\n", **{f"docs/{n}.md": "x" for n in range(5)}})

    result = fix(cli, origin, RED, GREEN, culprit)

    assert [len(p["files"]) for p in result["proposals"]] == [1, 6]
    assert "4 more, which only the revert undoes" in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("name", "before", "after"), [("gpu_memory_utilization", 0.9, 0.8), ("use_graphs", False, True)]
)
def test_a_default_that_was_lowered_or_switched_is_restored(cli, origin, name, before, after):
    commit(origin, {**TESTS, "a.py": f"def start({name}={before}): ...\n"})
    culprit = commit(origin, {"a.py": f"def start({name}={after}): ...\n", "b.py": "x = 1\n"})
    green, red = pytest_log(passes(engine(**{name: before}))), pytest_log(fails(kv_short(**{name: after})))

    (cap,) = caps(fix(cli, origin, red, green, culprit))

    assert changed(cap) == [f"def start({name}={before}): ..."]


def test_a_default_that_cannot_be_found_is_given_in_words(cli, origin):
    commit(origin, {**TESTS, "a.py": "mode = 'narrow'\n"})
    culprit = commit(origin, {"a.py": "mode = 'wide'\n"})

    stop_gap, words, *_ = fix(cli, origin, RED, GREEN, culprit)["proposals"]

    assert (words["strategy"], words["patch"], words["knobs"][0]["after"]) == ("cap_default", None, 512)
    assert stop_gap["is_stop_gap"]


def test_a_culprit_that_only_changed_the_test_gets_a_test_fix(cli, origin):
    commit(origin, {"tests/test_engine.py": "def test_serves():\n    LLM('m', max_model_len=512)\n"})
    culprit = commit(
        origin, {"tests/test_engine.py": "def test_serves():\n    LLM('m', max_model_len=8192)\n"}
    )

    first, *_, last = fix(cli, origin, pytest_log(fails(kv_short())), None, culprit)["proposals"]

    assert (first["strategy"], first["is_stop_gap"], last["strategy"]) == ("fit_test", False, "revert")


def test_drift_is_fixed_before_anything_fails(cli, origin):
    commit(origin, {"a.py": "CAPTURE_SIZE = 512\n"})
    culprit = commit(origin, {"a.py": "CAPTURE_SIZE = 2048\n", "b.py": "x = 1\n"})

    proposals = fix(cli, origin, pytest_log(passes(engine(4.0, capture=2048))), GREEN, culprit)["proposals"]

    assert [p["strategy"] for p in proposals] == ["cap_default", "revert"]
    assert "Available KV cache fell from 6.00 GiB to 4.00 GiB." in proposals[0]["arithmetic"]


def test_a_revert_that_conflicts_is_given_in_words(cli, origin):
    commit(origin, {**TESTS, "a.py": "x = 'a'\n"})
    culprit, later = commit(origin, {"a.py": "x = 'b'\n"}), commit(origin, {"a.py": "x = 'c'\n"})

    last = fix(cli, origin, RED, None, culprit)["proposals"][-1]

    assert (last["strategy"], last["patch"]) == ("revert", None)
    assert later[:10] in last["reason"]


def kernel(rows="table", helper="old", note="a", head=""):
    parts = [
        f"{head}def {helper}(): return 1",
        f"note = '{note}'",
        "table, query = 8, 900",
        f"rows = {rows}",
        f"peak = rows * {helper}()",
    ]
    return "\n\n\n".join(parts) + "\n"


PROBE = [sys.executable, "-Bc", "import k; print(f'memsheriff: peak={k.peak} MiB')"]


def test_a_probe_finds_the_one_line_among_a_rename_and_new_files(cli, origin):
    commit(origin, {**TESTS, "k.py": kernel(), "gone.txt": "x\n"})
    (origin.worktree / "gone.txt").unlink()
    culprit = commit(origin, {"k.py": kernel("query", "new", "b"), "image.bin": b"\0\1"}, "Rework (#7)")
    commit(origin, {"k.py": kernel("query", "new", "b").replace("table, query", "later = 1\n\ntable, query")})

    proposals = fix(cli, origin, RED, None, culprit, "--metric", "peak", "--", *PROBE)["proposals"]

    assert (changed(proposals[0], "-"), changed(proposals[0])) == (["rows = query"], ["rows = table"])
    assert proposals[0]["title"] == 'Partly revert "Rework" (#7)'
    row = {"metric": "peak", "before": 8 << 20, "red": 900 << 20, "after": 8 << 20, "is_size": True}
    assert proposals[0]["figures"] == [row | {"source": "command"}]
    assert [p["is_stop_gap"] for p in proposals] == [False, False, True]


def test_pass_and_fail_are_enough_even_where_the_full_revert_conflicts(cli, origin):
    commit(origin, {**TESTS, "k.py": kernel()})
    culprit = commit(origin, {"k.py": kernel("query", note="b")})
    commit(origin, {"k.py": kernel("query", note="c")})

    command = [sys.executable, "-Bc", "import k; exit(k.peak > 100)"]
    first, *_, last = fix(cli, origin, RED, None, culprit, "--", *command)["proposals"]

    assert (changed(first), last["patch"]) == (["rows = table"], None)


def test_a_command_that_shows_nothing_proves_nothing(cli, origin):
    commit(origin, {**TESTS, "k.py": kernel()})
    culprit = commit(origin, {"k.py": kernel("query", note="b")})
    usual = arguments(origin, culprit=culprit)

    assert "no reading improves" in " ".join(fix(cli, origin, RED, None, culprit, "--", "true")["notes"])
    assert "still fails" in " ".join(fix(cli, origin, RED, None, culprit, "--", "false")["notes"])
    assert "cannot start" in cli("fix", *usual, "--", "./absent").err
    assert "those that are: peak" in cli("fix", *usual, "--metric", "typo", "--", *PROBE).err


def test_a_commit_that_saved_memory_is_not_partly_reverted(cli, origin):
    commit(origin, {**TESTS, "k.py": kernel("query")})
    culprit = commit(origin, {"k.py": kernel(note="b")})

    assert "no reading improves" in " ".join(fix(cli, origin, RED, None, culprit, "--", *PROBE)["notes"])


def search(size, measure, most=1000):
    weights, results = {f"h{index:03}": 1.0 for index in range(size)}, {}
    while isinstance(step := next_measurement(weights, results, most), Measure):
        assert step.subset not in results
        results[step.subset] = measure({int(key[1:]) for key in step.subset})
    assert next_measurement(weights, dict(reversed(results.items())), most) == step
    return step, results


@given(st.integers(1, 120), st.data())
def test_the_search_finds_exactly_the_needed_hunks_in_few_measurements(size, data):
    needed = data.draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=3))

    answer, results = search(size, lambda undone: Outcome.GOOD if needed <= undone else Outcome.BAD)

    assert answer == Answer(frozenset(f"h{index:03}" for index in needed), is_minimal=True)
    assert len(results) <= 1 + len(needed) * (math.ceil(math.log2(size)) + 1)


@given(st.integers(3, 30), st.data())
def test_hunks_that_only_work_together_do_not_mislead_the_search(size, data):
    cause, *pair = data.draw(st.lists(st.integers(0, size - 1), min_size=3, max_size=3, unique=True))

    def measure(undone):
        if len(undone & set(pair)) == 1:
            return Outcome.CANNOT_TEST
        return Outcome.GOOD if cause in undone else Outcome.BAD

    assert search(size, measure)[0].subset == {f"h{cause:03}"}


@given(st.integers(1, 12), st.integers(1, 15), st.randoms())
def test_whatever_the_results_the_answer_was_measured_good_within_the_budget(size, most, chance):
    answer, results = search(size, lambda _: chance.choice(list(Outcome)), most)

    assert len(results) <= most
    assert results[answer.subset] is Outcome.GOOD if answer.subset else Outcome.GOOD not in results.values()


@pytest.mark.skipif("VLLM_REPO" not in os.environ, reason="set VLLM_REPO to a clone of vLLM")
def test_a_default_that_vllm_raised_for_one_card_is_restored(cli):
    for name, tokens, output in (("green", 8192, passes), ("red", 16384, fails)):
        start = engine(max_num_batched_tokens=tokens)
        Path(f"{name}.log").write_text(pytest_log(output(start + (error(OOM) if name == "red" else ""))))
    where = ["--repo", os.environ["VLLM_REPO"], "--commit", "b745d08de1", "--culprit", "4988df2eb8"]

    first = caps(cli.json("fix", *where, "--log", "red.log", "--baseline", "green.log"))[0]

    assert [line.strip() for line in changed(first)] == ["UsageContext.OPENAI_API_SERVER: 8192,"]
