import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memsheriff.edges.git.changes import Hunk
from memsheriff.patches.dependents import follow


def lines(**changed):
    return "".join(changed.get(f"l{number}", f"line {number}") + "\n" for number in range(1, 31))


def revert(cli, origin, sha):
    return cli.json("revert", "--repo", origin.path, sha, "--onto", "main")


def tree_after(origin, patch):
    origin.author.run("apply", "--index", stdin=patch.encode())
    return origin.author.text("write-tree")


def test_the_patch_gives_the_tree_that_git_revert_does(cli, origin):
    origin.commit("Start", {"a.py": lines(), "old name.txt": lines()})
    (origin.worktree / "old name.txt").rename(origin.worktree / "nëw name.txt")
    (origin.worktree / "image.bin").write_bytes(bytes(range(256)))
    (origin.worktree / "latin.txt").write_bytes("café\r\n".encode("latin-1"))
    culprit = origin.commit("Culprit", {"a.py": lines(l5="changed")})
    neighbour = origin.commit("Neighbour", {"a.py": "header\n" + lines(l5="changed", l25="elsewhere")})
    origin.commit("Bystander", {"b.py": "x\n"})

    result = revert(cli, origin, culprit)

    assert (result["applies"], result["dependents"], result["same_files"]) == (True, [], [neighbour])
    assert result["files"] == ["a.py", "image.bin", "latin.txt", "nëw name.txt", "old name.txt"]
    ours = tree_after(origin, result["patch"])
    origin.author.run("reset", "--hard")
    origin.author.run("revert", "--no-commit", culprit)
    assert ours == origin.author.text("write-tree") == result["tree"]


def test_dependents_are_followed_through_shifts_and_renames(cli, origin):
    origin.commit("Start", {"a.py": lines()})
    culprit = origin.commit("Culprit", {"a.py": lines(l10="changed")})
    shifted = origin.commit("Shift", {"a.py": "1\n2\n3\n" + lines(l10="changed")})
    same_number = origin.commit(
        "Edit what is now line 10", {"a.py": "1\n2\n3\n" + lines(l7="no", l10="changed")}
    )
    (origin.worktree / "a.py").rename(origin.worktree / "b.py")
    renamed = origin.commit("Rename")
    stacked = [
        origin.commit("Stack", {"b.py": "1\n2\n3\n" + lines(l7="no", l10=text)}) for text in ("again", "more")
    ]

    result = revert(cli, origin, culprit)

    assert (result["applies"], result["conflicts"], result["patch"]) == (False, ["b.py"], None)
    assert (result["dependents"], result["same_files"]) == (stacked, [shifted, same_number, renamed])


def test_a_merge_is_reverted_against_its_first_parent(cli, origin):
    start = origin.commit("Start", {"a.py": lines()})
    side = origin.commit("Side", {"a.py": lines(l3="side")})
    origin.author.run("reset", "--hard", start)
    origin.commit("Main", {"a.py": lines(l20="main")})
    origin.author.run("merge", "--no-ff", "--message", "Merge", side)

    for sha in ("main", side):
        result = revert(cli, origin, sha)
        assert ("-side\n+line 3" in result["patch"], result["dependents"]) == (True, [])


def test_what_is_already_reverted_does_not_apply(cli, origin):
    origin.commit("Start", {"a.py": lines()})
    culprit = origin.commit("Culprit", {"a.py": lines(l5="changed")})
    undone = origin.commit("Undo", {"a.py": lines()})

    result = revert(cli, origin, culprit)

    assert (result["applies"], result["conflicts"], result["dependents"]) == (False, [], [undone])
    assert "would change nothing" in cli.text("revert", "--repo", origin.path, culprit)


def test_the_users_checkout_is_not_touched_and_its_hooks_do_not_run(cli, origin):
    origin.commit("Start", {"a.py": lines()})
    origin.commit("Culprit", {"a.py": lines(l5="changed")})
    subprocess.run(["git", "clone", "--quiet", origin.path, "mine"], check=True)
    Path("mine/a.py").write_text("work in progress")
    for name in ("post-checkout", "reference-transaction"):
        Path("mine/.git/hooks", name).write_text(f"#!/bin/sh\ntouch {Path.cwd()}/mine/hook-ran\n")
        Path("mine/.git/hooks", name).chmod(0o755)

    def everything():
        return {path: path.read_bytes() for path in Path("mine").rglob("*") if path.is_file()}

    before = everything()
    assert "applies cleanly" in cli.text("revert", "--repo", "mine", "HEAD")
    assert everything() == before
    assert not list(Path("temporary").iterdir())


def test_bad_input_is_named(cli, origin):
    first, second = origin.commit("One", {"a": "1"}), origin.commit("Two", {"a": "2"})

    assert "nowhere: no such folder" in cli.refusal("revert", "--repo", "nowhere", first)
    assert "not a git repository" in cli.refusal("revert", "--repo", "temporary", first)
    assert "beef: no such commit" in cli.refusal("revert", "--repo", origin.path, "beef")
    assert "no such commit" in cli.refusal("revert", "--repo", origin.path, "--onto=--all", first)
    assert "not in the history" in cli.refusal("revert", "--repo", origin.path, second, "--onto", first)


@given(st.integers(1, 9), st.integers(1, 4), st.integers(1, 12), st.integers(0, 4), st.integers(0, 4))
def test_a_followed_span_keeps_every_line_that_survived(start, length, at, removed, added):
    old = list(range(20))
    new = old[:at] + [None] * added + old[at + removed :]

    first, end = follow((start, start + length), [Hunk((at, at + removed), (at, at + added))])

    assert [line for line in new[first:end] if line] == [
        line for line in old[start : start + length] if line in new
    ]


@pytest.mark.skipif("VLLM_REPO" not in os.environ, reason="set VLLM_REPO to a clone of vLLM")
@pytest.mark.parametrize(
    ("sha", "onto", "tree", "dependent"),
    [
        ("45f526d652", "9515c20868", "2b3d44baf4fb332358b3b7c13876a182b56d996c", ""),
        ("4741239db7", "4c966e440e", "57d24c30dc5efb846309b1d88656f9b37eb6b2d5", ""),
        ("4741239db7", "70fbdb26e9", None, "9df8da548e"),
    ],
)
def test_real_reverts_in_vllms_history(cli, sha, onto, tree, dependent):
    result = cli.json("revert", "--repo", os.environ["VLLM_REPO"], sha, "--onto", onto)

    assert (result["tree"], "".join(found[:10] for found in result["dependents"])) == (tree, dependent)
    assert result["conflicts"] == ([] if tree else ["vllm/v1/attention/backends/mla/common.py"])
