"""Repositories, and gits, that differ from today's usual ones."""

import os
import subprocess
import sys
from contextlib import closing

import git
import pytest
import sqlalchemy as sa

from memsheriff.edges.git.mirror import Mirror
from memsheriff.edges.git.pipeline_files import declared_steps
from memsheriff.edges.git.repository import require_recent_git
from memsheriff.edges.git.scratch import scratch_worktree
from memsheriff.sandbox.origin import Origin
from memsheriff.store.database import Database

LATIN_1 = os.fsdecode(b"caf\xe9.py")


@pytest.mark.parametrize("default", ["sha1", "sha256"])
@pytest.mark.parametrize("theirs", ["sha1", "sha256"])
def test_a_mirror_takes_the_remotes_hash_whatever_the_hosts_default(tmp_path, monkeypatch, theirs, default):
    monkeypatch.setenv("GIT_DEFAULT_HASH", theirs)
    origin = Origin(tmp_path / "origin", "a/b")
    sha = origin.commit("Start")
    monkeypatch.setenv("GIT_DEFAULT_HASH", default)

    assert Mirror(tmp_path / "mirrors", str(origin.root), "a/b", "main", None).fetch().tip == sha


def test_a_scratch_checkout_has_the_tags_where_reftable_is_the_default(origin, monkeypatch):
    """It needs git 2.45 to fail, since older ones know no other format."""
    sha = origin.commit("Start")
    origin.git.run("tag", "v1.0")
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")

    with scratch_worktree(origin.git) as scratch:
        assert scratch.text("describe", "--tags", sha) == "v1.0"


def test_a_git_that_is_too_old_is_named(cli, origin, monkeypatch):
    origin.commit("Start")
    culprit = origin.commit("Add", {"file": "text"})
    monkeypatch.setattr(git.Git, "version_info", (2, 31, 1))
    require_recent_git.cache_clear()

    assert "git 2.31 is too old" in cli.refusal("revert", "--repo", origin.path, culprit)


def test_a_missing_git_is_named_in_one_line(tmp_path):
    command = [sys.executable, "-c", "from memsheriff.cli import main; main()", "revert", "HEAD"]

    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True, check=False)

    assert done.returncode == 2
    assert done.stderr == "memsheriff: git cannot be run; install it, and put it on the PATH\n"


def test_a_pipeline_file_nested_without_end_declares_nothing(origin):
    files = {".buildkite/deep.yml": "[" * 200_000, ".buildkite/plain.yml": "steps: [{key: gpu}]"}

    assert list(declared_steps(origin.git, origin.commit("Start", files))) == ["gpu"]


def test_a_culprit_with_a_file_whose_name_is_latin_1_is_reverted_and_shown(database_url, bot, site):
    bot.drafted("Widen the capture", {LATIN_1: "SIZE = 2048\n"})

    assert "caf?.py" in site.api("/investigations/1")["proposal"]["files"]
    assert "caf?.py" in site.text("/investigations/1")
    assert [site.get(path).status_code for path in ("/", "/api/v1/overview", "/activity")] == [200] * 3


def test_postgresql_can_look_into_json_that_held_a_nul(postgresql):
    value = sa.cast(sa.literal({"odd": "a\0b", "plain": "\\u0000"}, sa.JSON), sa.JSON)

    with closing(Database(postgresql)) as database:
        found = [database.column(sa.select(value[key].as_string())) for key in ("odd", "plain")]

    assert found == [["a\N{REPLACEMENT CHARACTER}b"], ["\\u0000"]]
