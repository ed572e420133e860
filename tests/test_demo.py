import re
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import httpx
import pytest

from driver import eventually

ROOT = Path(__file__).parents[1]
PLANTS_IT_FIRST_OF_8, PLANTS_IT_LAST = "2", "23"  # seeds
get = partial(httpx.get, timeout=90)


def is_at_rest(url):
    """Whether the service, awake enough to answer 25 requests, does not poll meanwhile."""
    counts = set()
    with httpx.Client(base_url=httpx.URL(url).join("/"), timeout=90) as client:
        for _ in range(25):
            counts.add(re.search(r'kind="poll",outcome="done"} (\S+)', client.get("/metrics").text)[1])
            if len(counts) > 1:
                return False
            time.sleep(0.1)
    return True


def link_what_it_depends_on(site_packages):
    """Our own copies of the locked packages that the product needs, and of no others."""
    locked = uv("export", "--locked", "--no-dev", "--no-emit-project", "--no-hashes")
    needed = set(re.findall(r"^([\w.-]+)==", locked, re.M))
    tops = {
        Path(package.locate_file(file.parts[0]))
        for package in distributions()
        if re.sub(r"[_.]", "-", package.name.lower()) in needed
        for file in package.files
        if file.parts[0] not in ("..", "__pycache__")
    }
    for top in tops:
        (site_packages / top.name).symlink_to(top)


def uv(*arguments):
    return subprocess.check_output([sys.executable, "-m", "uv", *arguments], cwd=ROOT, text=True)


@pytest.fixture
def installed(tmp_path_factory):
    """The command, from a new wheel in an environment of its own."""
    folder = tmp_path_factory.mktemp("wheel")
    python = folder / "environment" / "bin" / "python"
    uv("build", "--out-dir", folder / "dist")
    uv("venv", folder / "environment", "--python", sys.executable)
    uv("pip", "install", "--python", python, "--no-deps", next((folder / "dist").glob("*.whl")))
    link_what_it_depends_on(next(folder.glob("environment/lib/*/site-packages")))
    return python.with_name("memsheriff")


def test_a_signed_webhook_ends_in_one_draft_that_names_the_planted_commit(cli, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "")  # so that the demo's value is taken back
    for module in ("demo", "scenario"):
        monkeypatch.setattr(f"memsheriff.sandbox.{module}.COMMITS", 8)

    result = cli.json("demo", "--once", "--seed", PLANTS_IT_FIRST_OF_8)

    (pull,) = result["pull_requests"]
    assert (pull["draft"], pull["title"]) == (True, "Cap max_cudagraph_capture_size at 512")
    assert "**Validated** in " in pull["body"]
    first_line = pull["body"].splitlines()[0]
    assert first_line.startswith("**Confirmed:**")
    assert result["planted"] in first_line


def test_from_the_wheel_it_keeps_serving_and_leaves_the_users_settings_alone(
    installed, tmp_path, monkeypatch
):
    monkeypatch.setenv("MEMSHERIFF_DATABASE_URL", f"sqlite:///{tmp_path}/precious.db")
    monkeypatch.setenv("MEMSHERIFF_CONFIG", "missing.toml")
    output = tmp_path / "demo.log"
    with output.open("w") as file:
        command = [installed, "demo", "--port", "0", "--seed", PLANTS_IT_LAST]
        demo = subprocess.Popen(command, stdout=file, stderr=file)

    def report_address():
        assert demo.poll() is None, output.read_text()
        return re.search(r"report is at (\S+) ", output.read_text())

    try:
        url = eventually(report_address, 300)[1]
        page = get(url).text
        job_page = get(re.search(r'href="([^"]*/builds/[^"]*)"', page)[1]).text
        overview = get(httpx.URL(url).join("/")).text
        digest = get(re.search(r"http:\S+/builds/sandbox\S+", output.read_text())[0]).text
        eventually(lambda: is_at_rest(url))
    finally:
        demo.terminate()

    assert demo.wait(120) == 0
    log = output.read_text()
    assert len(re.findall(r"Draft pull request #\d+: Cap max_cudagraph_capture_size at 512", log)) == 1
    assert re.search(r"Confirmed:[^.]*Size\s+graph\s+capture", log)
    assert "Confirmed:" in page
    headline = "9 jobs failed: 3 new, 2 known, 1 flaky, 3 infrastructure"
    assert headline in log
    assert headline in digest
    assert all("the engine is simulated" in text for text in (log, page))
    assert "use no GPU" in overview
    assert "Known once a culprit is fixed or cleared" in overview
    assert "Available KV cache memory" in job_page
    assert sorted(tmp_path.iterdir()) == [output, tmp_path / "temporary"]
    assert not list((tmp_path / "temporary").iterdir())


def test_an_unknown_scenario_is_refused_with_the_list(cli):
    assert "choose from 54352, 37584" in cli.refusal("demo", "--once", "--scenario", "1")
