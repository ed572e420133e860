import json
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import httpx
import pytest

from driver import MEMSHERIFF, eventually

ROOT = Path(__file__).parents[1]
get = partial(httpx.get, timeout=90)


def demo(*options, command=MEMSHERIFF):
    done = subprocess.run([*command, "demo", "--once", "--json", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "the engine is simulated" in done.stderr
    return json.loads(done.stdout)


def polls(url):
    metrics = get(httpx.URL(url).join("/metrics")).text
    return float(re.search(r'kind="poll",outcome="done"} (\S+)', metrics)[1])


# These seeds plant the culprit first and last.
@pytest.mark.parametrize("seed", [31, 23])
def test_a_signed_webhook_ends_in_one_draft_that_names_the_planted_commit(seed):
    result = demo("--seed", str(seed))

    (pull,) = result["pull_requests"]
    assert pull["draft"]
    assert pull["title"] == "Cap max_cudagraph_capture_size at 512"
    assert "**Validated** in " in pull["body"]
    first_line = pull["body"].splitlines()[0]
    assert first_line.startswith("**Confirmed:**")
    assert result["planted"] in first_line


def test_it_keeps_serving_open_pages_and_leaves_the_users_own_settings_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMSHERIFF_DATABASE_URL", f"sqlite:///{tmp_path}/precious.db")
    monkeypatch.setenv("MEMSHERIFF_CONFIG", "missing.toml")
    with Path("progress").open("w") as progress:
        process = subprocess.Popen(
            [*MEMSHERIFF, "demo", "--port", "0"], stdout=subprocess.DEVNULL, stderr=progress
        )

    def report_address():
        assert process.poll() is None, Path("progress").read_text()
        return re.search(r"report is at (\S+) ", Path("progress").read_text())

    try:
        url = eventually(report_address, 300)[1]
        page = get(url).text
        job_page = get(re.search(r'href="([^"]*/builds/[^"]*)"', page)[1]).text
        overview = get(httpx.URL(url).join("/")).text
        began, before = time.monotonic(), polls(url)
        time.sleep(2.5)  # nothing should happen, and a slow machine only does less of it
        resting_polls, seconds = polls(url) - before, time.monotonic() - began
    finally:
        process.terminate()

    assert process.wait(120) == 0
    assert resting_polls <= 3 + seconds / 20  # three may be left from the story
    assert "Confirmed:" in page
    assert "the engine is simulated" in page
    assert "use no GPU" in overview
    assert "Known once a culprit is fixed or cleared" in overview
    assert "Available KV cache memory" in job_page
    assert sorted(path.name for path in tmp_path.iterdir()) == ["progress", "temporary"]
    assert not list((tmp_path / "temporary").iterdir())


def test_an_unknown_scenario_is_refused_with_the_list(cli):
    assert "choose from 54352, 37584" in cli.refusal("demo", "--once", "--scenario", "1")


def test_the_wheel_works_outside_the_checkout(tmp_path):
    def uv(*arguments):
        subprocess.run([sys.executable, "-m", "uv", *arguments, "--quiet"], check=True, cwd=ROOT)

    python = tmp_path / "environment" / "bin" / "python"
    uv("build", "--out-dir", tmp_path / "dist")
    uv("venv", tmp_path / "environment", "--python", sys.executable)
    uv("export", "--locked", "--no-dev", "--no-emit-project", "--output-file", tmp_path / "locked.txt")
    uv("pip", "install", "--python", python, "--requirement", tmp_path / "locked.txt")
    uv("pip", "install", "--python", python, "--no-deps", next((tmp_path / "dist").glob("*.whl")))

    assert len(demo(command=[os.fspath(python.with_name("memsheriff"))])["pull_requests"]) == 1
