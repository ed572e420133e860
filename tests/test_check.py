"""`memsheriff check`, on real git."""

import json
import sys
from pathlib import Path

import pytest

from checking import COMMAND, CRASH, commits, probes
from logs import OOM
from memsheriff_probes.probes.result import Outcome
from probing import GIB

LIMIT = ("--fail-over", "5%")
OUT_OF_MEMORY = f"print({OOM!r}); raise SystemExit(1)\n"
SECOND = "print('memsheriff: buffer_bytes=5')\n"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def arguments(origin, shas, *options, command=COMMAND):
    return ["check", "--repo", origin.path, "--base", shas[0], "--head", shas[1], *options, "--", *command]


def check(cli, origin, shas, *options, **command):
    output = cli(*arguments(origin, shas, "--json", *options, **command))
    return output.status, json.loads(output.out)


def test_it_names_the_line_that_grew_though_it_moved(cli, origin):
    shas = commits(origin, probes(2, line=7), probes(3, line=9))

    status, found = check(cli, origin, shas, *LIMIT)

    assert (status, found["gate"]["causes"]) == (1, ["exceeded"])
    assert [(c["metric"], c["before"], c["after"]) for c in found["changes"]] == [
        ("peak_bytes", 2 * GIB, 3 * GIB)
    ]
    (site,) = found["sites"]
    assert [site[key] for key in ("file", "line", "before", "after")] == ["net.py", 9, 2 * GIB, 3 * GIB]
    markdown = cli(*arguments(origin, shas, *LIMIT, "--markdown")).out
    assert markdown.startswith("**The memory check fails.**")
    assert "| `net.py:9` | `logits` | 2.00 GiB | 3.00 GiB | +1.00 GiB |" in markdown
    assert "Nothing was judged" in cli.text(*arguments(origin, shas))
    assert "lacks commits of the base" in cli.text(*arguments(origin, shas[::-1], *LIMIT))


def test_each_model_and_each_test_is_compared_with_its_own(cli, origin):
    base = probes(1, model="small") + probes(8, model="large") + probes(4, tests={"t.py::a": 4, "t.py::b": 1})
    head = probes(8, model="large") + probes(2, model="small") + probes(4, tests={"t.py::a": 4, "t.py::b": 3})
    shas = commits(origin, base, head)

    _, found = check(cli, origin, shas, *LIMIT)

    assert [(s["model"], s["test"], s["after"]) for s in found["sites"]] == [
        (None, "t.py::b", 3 * GIB),
        ("small", None, 2 * GIB),
    ]
    assert [change["after"] for change in found["gate"]["exceeded"]] == [2 * GIB, 3 * GIB]
    assert "`net.py:step` of `small` on `L4`" in cli(*arguments(origin, shas, *LIMIT, "--markdown")).out


UNTESTED = probes(1, model="odd", outcome=Outcome.CANNOT_TEST)


@pytest.mark.parametrize(
    ("base", "head", "unmeasured", "causes"),
    [
        (probes(2), probes(1), [], []),
        (SECOND.replace("5", "9"), SECOND.replace(")", ", end='')"), [], []),
        (probes(2) + OUT_OF_MEMORY, probes(2) + SECOND, [], []),
        (probes(2) + CRASH, probes(2), [], []),
        (probes(2), probes(2) + CRASH, ["head_failed"], []),
        (probes(2), CRASH, ["head_failed"], None),
        (probes(2) + UNTESTED, probes(2) + UNTESTED, ["head_failed"], []),
        (probes(2), probes(2) + OUT_OF_MEMORY, ["head_failed"], ["memory_failure"]),
        (CRASH, probes(2), ["base_failed"], None),
        (probes(2) + CRASH, probes(2) + SECOND, ["base_failed"], []),
        (probes(2) + SECOND, probes(2), [], ["lost_reading"]),
    ],
    ids=range(11),
)
def test_what_was_not_measured_does_not_pass(cli, origin, base, head, unmeasured, causes):
    status, found = check(cli, origin, commits(origin, base, head), *LIMIT)

    assert (found["unmeasured"], found.get("gate", {}).get("causes")) == (unmeasured, causes)
    assert status == bool(unmeasured or causes) != found["passed"]


def test_a_failed_command_is_quoted_and_fails_without_a_limit_too(cli, origin):
    shas = commits(origin, probes(2), CRASH)

    crashed, absent = cli(*arguments(origin, shas)), cli(*arguments(origin, shas, command=["absent"]))

    assert (crashed.status, absent.status) == (1, 1)
    assert "no such layer" in crashed.out
    assert "cannot start absent" in absent.out


def test_two_runs_of_an_installed_copy_of_a_compiled_project_are_no_pass(cli, origin, monkeypatch):
    Path("site-packages/layers").mkdir(parents=True)
    Path("site-packages/layers/__init__.py").write_text(probes(2))
    monkeypatch.setenv("PYTHONPATH", str(Path("site-packages").absolute()))
    versions = (
        {"measure.py": "import layers", "src/layers/__init__.py": probes(size), "ops.cu": ""}
        for size in (2, 3)
    )

    status, found = check(cli, origin, [origin.commit("Change", files) for files in versions], *LIMIT)

    assert (status, found["unmeasured"]) == (1, ["installed_copy"])


def test_it_refuses_what_could_show_nothing(cli, origin):
    shas = commits(origin, "print(1)", "print(2)")

    for options in ((), LIMIT):
        output = cli(*arguments(origin, shas, *options))
        assert (output.status, output.out) == (2, "")
        assert "give --card" in output.err
    assert "same commit" in cli.refusal(*arguments(origin, [shas[1], "HEAD"]))
    assert "nowhere" in cli.refusal(*arguments(origin, ["nowhere", "HEAD"]))


def test_the_base_runs_again_only_if_something_that_it_depends_on_has_changed(cli, origin, monkeypatch):
    count = "import sys; open(sys.argv[1], 'a').write('.')\n"
    shas = commits(origin, count + probes(2), count + probes(3))
    runs, model, packages = (
        Path("runs").absolute(),
        Path("a model").absolute(),
        Path("env/lib/python3/site-packages"),
    )
    for folder in (model, packages, Path("env/bin/python")):
        folder.mkdir(parents=True)
    (model / "config.json").write_text("{}")
    command = [*COMMAND, runs, model, f"--python={Path('env/bin/python').absolute()}"]

    def base_ran(*options):
        runs.write_text("")
        _, found = check(cli, origin, shas, *LIMIT, *options, command=command)
        assert found.pop("base")["cached"] == (runs.read_text() == ".")
        assert (results.setdefault("first", json.dumps(found))) == json.dumps(found)
        return runs.read_text() == ".."

    results = {}
    assert base_ran()
    monkeypatch.setenv("BUILDKITE_JOB_ID", "another")
    assert not base_ran()
    assert base_ran("--no-cache")
    monkeypatch.setenv("CI_BATCH", "16")
    assert base_ran()
    (model / "config.json").write_text("{ }")
    assert base_ran()
    (model / "override.json").write_text("{}")
    assert base_ran()
    (packages / "torch-9.dist-info").mkdir()
    assert base_ran()
    for kept in Path("cache/memsheriff/runs").iterdir():
        kept.write_text("damaged")
    assert base_ran()


def test_a_gain_over_a_cached_base_is_not_believed(cli, origin, tmp_path):
    program = f"print(f\"memsheriff: peak={{int(open(r'{tmp_path}/batch').read()) * FACTOR}} GiB\")"
    shas = commits(origin, program.replace("FACTOR", "1"), program.replace("FACTOR", "3"))

    for batch in "41":
        Path("batch").write_text(batch)
        assert check(cli, origin, shas, *LIMIT)[0] == 1


def test_a_base_that_failed_is_not_kept(cli, origin):
    shas = commits(origin, probes(2) + CRASH, probes(2))

    assert [check(cli, origin, shas, *LIMIT)[1]["base"]["cached"] for _ in range(2)] == [False, False]


def test_with_a_card_it_measures_an_unchanged_program(cli, origin, warm_python):
    program = "import torch\nx = torch.zeros(1 << 28, device='cuda')\ny = x.{}()\n"
    shas = commits(origin, program.format("half"), program.format("double"))

    status, found = check(cli, origin, shas, *LIMIT, "--card", "L4", command=[sys.executable, "measure.py"])

    assert status == 1
    assert [(s["file"], s["line"], s["before"], s["after"]) for s in found["sites"]] == [
        ("measure.py", 3, GIB // 2, 2 * GIB)
    ]
