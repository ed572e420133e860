"""The GitHub Action and the Buildkite step, with their own commands run as those services would run them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from check_jsonschema.cli import main as check_jsonschema
from click.testing import CliRunner

from checking import COMMAND, commits, probes
from memsheriff.sandbox.world import REPOSITORY

ROOT = Path(__file__).parents[1]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
WORKFLOWS = sorted((ROOT / "integrations/github").glob("*.yml"))
STEP = ROOT / "integrations/buildkite/step.yml"


@pytest.fixture
def runner(tmp_path):
    """The variables of a job in which the Action has installed memsheriff."""
    (tmp_path / "memsheriff").symlink_to(Path(sys.executable).parents[1])
    return os.environ | {
        "RUNNER_TEMP": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_EVENT_NAME": "pull_request",
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }


def run_step(name, variables, folder=".", **inputs):
    (step,) = (step for step in ACTION["runs"]["steps"] if step["name"] == name)
    inputs = {key: each.get("default") for key, each in ACTION["inputs"].items()} | inputs
    given = {
        key: inputs[value.removeprefix("${{ inputs.").removesuffix(" }}")]
        for key, value in step["env"].items()
    }
    return subprocess.run(
        ["bash", "-ec", step["run"]], cwd=folder, env=variables | given, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("schema", "file"), [("github-actions", ROOT / "action.yml"), ("buildkite", STEP)], ids=["action", "step"]
)
def test_the_files_follow_their_published_schemas(schema, file):
    result = CliRunner().invoke(check_jsonschema, ["--builtin-schema", f"vendor.{schema}", str(file)])
    assert result.exit_code == 0, result.output


def test_actionlint_accepts_the_workflows_with_this_action(origin):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    files = {
        f".github/workflows/{file.name}": file.read_text().replace("OWNER/memsheriff@COMMIT", "./")
        for file in WORKFLOWS
    }
    Path("project/.git").mkdir(parents=True)
    origin.export(
        origin.commit("Check", files | {"action.yml": (ROOT / "action.yml").read_text()}),
        Path("project").absolute(),
    )

    done = subprocess.run(["actionlint"], cwd="project", capture_output=True, text=True)

    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_action_fails_the_job_with_a_summary_and_never_runs_a_pull_request_with_secrets(origin, runner):
    commits(origin, probes(2), probes(3))
    script = f"command -v memsheriff\n{shlex.join(COMMAND)}"

    refused = run_step(
        "Check", runner | {"GITHUB_EVENT_NAME": "pull_request_target"}, origin.path, run=script
    )
    assert (refused.returncode, Path("summary.md").exists()) == (2, False)

    assert run_step("Check", runner, origin.path, run=script).returncode == 1
    assert "`net.py:7`" in Path("summary.md").read_text()

    assert run_step("Check", runner, origin.path, run=script, base="absent").returncode == 2
    assert "could not run" in Path("memsheriff-report.md").read_text()
    assert run_step("Check", runner, origin.path, run=script, **{"set-up": "exit 7"}).returncode == 7


def test_the_action_keeps_one_comment_of_its_own_up_to_date(story, runner):
    github = story.github
    github.access.login = "github-actions[bot]"
    pull = github.open("Widen the head")
    github.say(pull.number, "Mine\n<!-- memory check memory -->")
    runner |= {"GITHUB_API_URL": github.url, "GITHUB_REPOSITORY": REPOSITORY}

    def comment(report, sha=pull.sha):
        Path("event.json").write_text(
            json.dumps({"pull_request": {"number": pull.number, "head": {"sha": sha}}})
        )
        Path("memsheriff-report.md").write_text(report)
        done = run_step("Comment", runner, token=github.token)
        assert done.returncode == 0, done.stderr
        return done.stdout

    comment("First")
    comment("Second")
    comment("Overtaken", sha="1" * 40)
    github.access.permissions = dict.fromkeys(github.access.permissions, "read")

    assert comment("Refused").startswith("::warning::")
    assert [each.body.split()[0] for each in github.comments] == ["Mine", "Second"]


def test_the_buildkite_step_annotates_against_the_merge_base(origin, runner):
    base, head = commits(origin, probes(2), probes(3))
    origin.git.run(
        "branch", "target", origin.git.text("commit-tree", f"{head}^{{tree}}", "-p", base, "-m", "Later")
    )
    subprocess.run(["git", "clone", "--quiet", origin.path, "checkout"], check=True)
    Path("buildkite-agent").write_text('#!/bin/sh\n{ echo "$@"; cat; } > ../annotation\n')
    Path("buildkite-agent").chmod(0o755)
    (step,) = yaml.safe_load(STEP.read_text())["steps"]
    script = (
        step["command"]
        .replace("$$", "$")
        .replace("--card L4 -- python train.py", f"-- {shlex.join(COMMAND)}")
    )
    path = f"{Path.cwd()}:{Path(sys.executable).parent}:{os.environ['PATH']}"

    done = subprocess.run(
        ["sh", "-ec", script],
        cwd="checkout",
        env=runner | {"PATH": path, "BUILDKITE_PULL_REQUEST_BASE_BRANCH": "target"},
    )

    assert done.returncode == 1
    assert (
        Path("annotation")
        .read_text()
        .startswith("annotate --context memory-check --style error\n**The memory check fails")
    )
