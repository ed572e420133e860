"""Programs and test suites that run under the probe unchanged."""

import json
import os
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

from memsheriff_probes.logs import read_log
from memsheriff_probes.probes import snapshot
from memsheriff_probes.probes.cards import CARDS
from memsheriff_probes.probes.picture import moments
from memsheriff_probes.probes.programs import parse_command
from memsheriff_probes.probes.request import BadProbeError, Mode, Probe, Program
from memsheriff_probes.probes.result import Outcome, ProbeResult, Source
from memsheriff_probes.probes.run import Session
from memsheriff_probes.probes.transcript import log_lines, parse_results, result_lines
from probing import GIB, MIB, PROBES

ALLOCATE = "import sys, torch\nkept = torch.empty(2**20, device='cuda')\n"
TRAIN = """\
import sys, torch
from layers import build

model = build(int(sys.argv[1])).to("cuda" if torch.cuda.is_available() else "cpu")
optimizer = torch.optim.Adam(model.parameters())
while __name__ == "__main__":
    model(torch.ones(4, 1024, device="cuda")).sum().backward()
    optimizer.step()
"""
LAYERS = "import torch\ndef build(width):\n    return torch.nn.Linear(1024, width, bias=False, device='cuda')"


@pytest.mark.parametrize(
    ("words", "program"),
    [
        ("python t.py -m x", Program(("t.py", "-m", "x"))),
        ("python3 -O -W ignore -m pytest -q", Program(("-m", "pytest", "-q"), ("-O", "-W", "ignore"))),
        ("python -mpytest", Program(("-m", "pytest"))),
        ("python -c pass", Program(("-c", "pass"))),
        ("pytest -k a", Program(("-m", "pytest", "-k", "a"))),
    ],
)
def test_a_command_is_taken_apart(words, program):
    Path("t.py").touch()

    assert parse_command(words.split(), "mine") == ("mine", program)


@pytest.mark.parametrize("launcher", ["torchrun", "python -m torch.distributed.run"])
def test_a_launcher_gives_the_first_rank(launcher):
    Path("t.py").touch()

    _, program = parse_command(
        f"{launcher} --standalone --nproc_per_node=8 --nnodes 2 t.py --a".split(), "mine"
    )

    assert program.arguments == ("t.py", "--a")
    assert [program.environment[name] for name in ("RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE")] == [
        "0",
        "8",
        "16",
    ]


@pytest.mark.parametrize(
    ("first_lines", "python"),
    [
        ("#!/env/bin/python3.11\n", "/env/bin/python3.11"),
        ("#!/usr/bin/env python3\n", "python3"),
        ("#!/bin/sh\n'''exec' '/a python/bin/python' \"$0\" \"$@\"\n", "/a python/bin/python"),
    ],
)
def test_an_installed_script_runs_with_its_own_interpreter(first_lines, python):
    Path("tool").write_text(first_lines)
    Path("tool").chmod(0o755)

    assert parse_command(["./tool", "x"]) == (python, Program(("./tool", "x")))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("sh t.sh", "is not a Python program"),
        ("nowhere x", "is not a program"),
        ("python gone.py", "gone.py: no such file"),
        ("python -u", "names nothing to run"),
        ("torchrun --nproc-per-node gpu -m x", "positive numbers"),
    ],
)
def test_a_command_that_cannot_run_says_what_to_do(words, advice):
    with pytest.raises(BadProbeError, match=advice):
        parse_command(words.split(), "mine")


@pytest.fixture(scope="module")
def run_code(warm_python):
    probe = Probe(
        "code",
        Mode.SIMULATED,
        CARDS["L4"],
        folder=str(PROBES),
        python=warm_python,
        program=Program(("-c", "{code}")),
    )
    with closing(Session(probe)) as session:
        yield lambda code: session.measure({"code": code})


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("sys.exit(0)", Outcome.PASSED),
        ("sys.exit(3)", Outcome.FAILED),
        ("try: kept.repeat(2**20)\nexcept Exception: sys.exit('too large')", Outcome.OUT_OF_MEMORY),
        ("try: kept.repeat(2**20)\nexcept Exception: kept.clone()", Outcome.PASSED),
        ("import threading\nthreading.Timer(0, kept.repeat, [2**20]).start()", Outcome.OUT_OF_MEMORY),
        (
            "import multiprocessing\n(p := multiprocessing.get_context('spawn').Process(target=kept.clone)).start()\np.join()",
            Outcome.CANNOT_TEST,
        ),
        ("with torch.autograd.graph.save_on_cpu(True): kept.requires_grad_().exp()", Outcome.PASSED),
        ("torch.compile(torch.nn.ReLU())._orig_mod(kept)", Outcome.PASSED),
        ("torch.multiprocessing.spawn(lambda rank: kept.repeat(2**20), nprocs=2)", Outcome.OUT_OF_MEMORY),
    ],
)
def test_how_a_program_ends(run_code, ending, outcome):
    assert run_code(ALLOCATE + ending).outcome is outcome


def test_each_test_has_its_own_peak_and_lines_and_a_series_in_the_log(run_code):
    arguments = ["suite.py", "--noconftest", "-c", os.devnull, "--rootdir=.", "-p", "no:cacheprovider"]
    arguments += ["--disable-plugin-autoload", "-p", "xdist", "-n2"]

    found = run_code(f"import pytest; raise SystemExit(pytest.main({arguments}))")

    peaks = {"test_buffer[8]": 8 * MIB, "test_buffer[2]": 2 * MIB, "test_too_large": 100 * GIB}
    peaks["test_learns"] = 3 * MIB + 4  # also what follows an assertion on a made-up value
    peaks = {f"suite.py::{name}": peak for name, peak in peaks.items()}
    assert {test.name: test.measurement.peak_bytes for test in found.tests} == peaks
    assert (found.outcome, found.notes[0]) == (Outcome.OUT_OF_MEMORY, "Skipped tests are not measured: 1.")
    assert [(s.place.name, s.bytes) for s in found.tests[1].measurement.sites] == [("buffer", 2 * MIB)]
    result = ProbeResult("pytest", Source.SIMULATED, "L4", {}, found)
    log = "\n".join([*log_lines(result), *result_lines(result), ""])
    facts = read_log([log.encode()])
    assert {r.test: r.value for r in facts.readings if r.test and r.metric == "peak_bytes"} == peaks
    assert [(f.test, f.cause) for f in facts.failures] == [("suite.py::test_too_large", "device_oom")]
    assert parse_results(log) == [result]


def test_an_endless_training_script_is_swept_pictured_and_written_as_a_snapshot(cli, warm_python):
    Path("train.py").write_text(TRAIN)
    Path("layers.py").write_text(LAYERS)
    options = "--mode simulated --card 4090:1GiB --steps 2 --set width=1024 --sweep width=16384,32768"
    files = "--picture peak.html --snapshot peak.pickle"

    ran = cli("probe", *options.split(), *files.split(), "--json", "--", warm_python, "train.py", "{width}")

    status, found = ran.status, json.loads(ran.out)
    sites = {(site["file"], site["line"]): site["bytes"] for site in found["sites"]}
    assert (status, sites["layers.py", 3], found["split"]["optimizer_state"]) == (0, 4 * MIB, 8 * MIB)
    (edge,) = found["sweeps"][0]["boundaries"]
    assert 20_000 < edge["passes_at"] < 502 * MIB / (5 * 4096), "five copies, in what the context leaves"
    history = snapshot.read_snapshot(Path("peak.pickle"))
    assert history.peak_bytes == found["peak_bytes"]
    assert {"metric": "peak_reserved", "value": history.value_of("peak_reserved")} in found["readings"]
    peak = max(moments(snapshot.load(Path("peak.pickle")), 10), key=lambda moment: moment.total)
    assert {use: peak.held.get(use, 0) for use in found["split"]} == found["split"]
    assert "optimizer state: 8.00 MiB" in Path("peak.html").read_text()
    viewer = [sys.executable, "-P", Path(find_spec("torch").origin).parent / "cuda/_memory_viz.py"]
    assert "segments" in subprocess.check_output([*viewer, "stats", "peak.pickle"], text=True)


CARD_STAND_IN = """\
import sys
from types import SimpleNamespace as Names

trace = []

def empty(size):
    caller = sys._getframe(1)
    frames = [{"filename": caller.f_code.co_filename, "line": caller.f_lineno, "name": "f"}]
    trace.extend({"action": action, "addr": 0, "size": size, "frames": frames} for action in ("alloc", "free_completed"))

def record(enabled="all", **_):
    if not enabled:
        trace.clear()

memory = Names(_record_memory_history=record, _snapshot=lambda: {"segments": [], "device_traces": [trace]})
cuda = Names(is_available=lambda: True, memory_allocated=lambda: 0, memory=memory)
"""


@pytest.mark.parametrize("options", [["-q"], ["-v", "-n1", "-p", "xdist"]])
def test_on_a_stand_in_for_a_card_the_plugin_prints_each_tests_reading(options):
    Path("torch.py").write_text(CARD_STAND_IN)
    Path("test_a.py").write_text(
        "import torch\ndef test_large(): torch.empty(4096)\ndef test_small(): torch.empty(7)\ndef test_host(): pass"
    )
    plugin = ["-p", "memsheriff_probes.probes.pytest_plugin", "--disable-plugin-autoload", "--memsheriff"]

    log = subprocess.check_output([sys.executable, "-m", "pytest", *plugin, *options])

    facts = read_log([log])
    assert [(r.test, r.value, r.source) for r in facts.readings] == [
        ("test_a.py::test_large", 4096, "gpu"),
        ("test_a.py::test_small", 7, "gpu"),
    ]
    assert b"test_a.py:3" in log and not facts.failures
