import ast
import json
import subprocess
import sys
import time
import venv
import zipfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from driver import MEMSHERIFF, eventually
from memsheriff.cli import application
from memsheriff_probes.probes import child
from memsheriff_probes.probes.bundle import bundle
from memsheriff_probes.probes.command import parser
from memsheriff_probes.probes.request import BadProbeError, Mode, Probe
from memsheriff_probes.probes.result import Outcome
from memsheriff_probes.probes.run import Session
from memsheriff_probes.probes.transcript import parse_results
from probing import GIB

OPS = """\
import torch

class Attention:
    def decode(self, query, block_table):
        rows = {rows}.shape[0]
        tmp_out = torch.empty(
            rows, 64, 64, 128,  # heads, partitions, head size
            dtype=query.dtype, device=query.device,
        )
        assert block_table.shape[0] * block_table.shape[1] <= 65536
"""
PROBE = """\
import torch
from engine.ops import Attention

def decode(num_tokens=8192, max_num_seqs=64, block_size=16):
    print("decoding", num_tokens)
    query = torch.empty(num_tokens, 64, 128, dtype=torch.float16, device="cuda")
    Attention().decode(query, torch.zeros(max_num_seqs, block_size, dtype=torch.int32, device="cuda"))
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def python_with(modules):
    """An interpreter that has only these modules."""
    venv.create("env", symlinks=True)
    for name, text in modules.items():
        write(next(Path("env/lib").glob("*/site-packages")) / name, text)
    return "env/bin/python"


WITHOUT_A_CARD = "__version__ = '2.9'\nclass cuda:\n    is_available = staticmethod(lambda: False)"
CARD_STAND_IN = """\
from types import SimpleNamespace as Names

class OutOfMemoryError(RuntimeError): pass
state = Names(limit=2**40, trace=[], observer=None, capturing=False)

def empty(size):
    import sys
    caller = sys._getframe(1)
    frames = [{"filename": caller.f_code.co_filename, "line": caller.f_lineno, "name": "f"}]
    state.trace.append({"action": "oom" if size > state.limit else "alloc", "addr": 0, "size": size, "frames": frames})
    if size > state.limit:
        state.observer(0, size, state.limit, 0)
        raise OutOfMemoryError("HIP out of memory.")

_C = Names(_cuda_attach_out_of_memory_observer=lambda observer: setattr(state, "observer", observer))
cuda = Names(
    is_available=lambda: True, get_device_name=lambda: "Big card", current_device=lambda: 0, synchronize=lambda: None,
    get_device_properties=lambda device: Names(total_memory=2**40), mem_get_info=lambda: (2**40 - 99, 2**40),
    set_per_process_memory_fraction=lambda share: setattr(state, "limit", share * 2**40),
    memory_stats=dict, memory_reserved=lambda: 0, is_current_stream_capturing=lambda: state.capturing,
    memory=Names(_record_memory_history=dict, _snapshot=lambda: {"segments": [], "device_traces": [state.trace]}),
)
"""


def test_a_buffer_that_is_sized_by_the_wrong_knob_is_named_across_two_jobs(cli, warm_python):
    write("ci/probe.py", PROBE)
    write("engine/ops.py", OPS.format(rows="block_table"))
    cli.text("probe", "--bundle", "probe.pyz")
    arguments = [
        "ci/probe.py:decode",
        "--mode=simulated",
        "--card=MI300X",
        "--set=num_tokens=262144",
        "--exit-code",
        f"--python={warm_python}",
    ]
    arguments += ["--sweep=num_tokens=131072", "--sweep=max_num_seqs=1024", "--sweep=block_size=128"]
    # Without site-packages, as on a machine that has nothing of ours.
    job = [sys.executable, "-S", "probe.pyz", *arguments, "--neighbours"]
    Path("green.log").write_bytes(subprocess.check_output(job))
    write("engine/ops.py", "\n\n" + OPS.format(rows="query"))

    red = cli("probe", *arguments, "--baseline", "green.log", "--json")

    found = json.loads(red.out)
    assert (red.status, found["source"], found["oom"]["cause"]) == (1, "simulated", "device_oom")
    largest = found["sites"][0]
    assert (largest["file"], largest["line"], largest["bytes"]) == ("engine/ops.py", 8, 256 * GIB)
    assert (largest["function"], largest["scales_with"]["num_tokens"]) == ("Attention.decode", 1)
    assert found["changes"][0]["sentence"] == "`tmp_out` now grows with num_tokens; it grew with max_num_seqs"
    assert red.err.count("decoding") == 1
    (green,) = parse_results(Path("green.log").read_text())
    (broken,) = green.neighbourhood.failing
    assert (broken.changes, broken.place.line) == ({"max_num_seqs": 1024, "block_size": 128}, 10)
    assert cli.json("extract", "green.log")["cause"] == "none"
    assert not list(Path().rglob("__pycache__"))


UNRULY = """\
import os, subprocess, sys, time

def probe(kind, size=1):
    if kind == "hang":
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
        with open("pids.part", "w") as file:
            print(os.getpid(), helper.pid, file=file)
        os.rename("pids.part", "pids")
        time.sleep(600)
    hoard = [bytearray(b"x") * 2**24 for _ in range(256 if kind == "hoard" else 0)]
    return {"secrets": sum(name.startswith("MEMSHERIFF_") for name in os.environ)}
"""


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


def test_a_probe_that_hangs_or_hoards_is_stopped_with_all_that_it_started(monkeypatch):
    write("unruly.py", UNRULY)
    python = python_with({"torch.py": CARD_STAND_IN})
    probe = Probe("unruly.py:probe", Mode.GPU, python=python, host_memory=GIB // 4)
    # The time is up once the probe hangs, however slow the machine is.
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 1000 * Path("pids").exists())
    monkeypatch.setattr(child, "time", clock)
    with closing(Session(probe)) as session:
        for knobs, mistake in [
            ({}, "needs a value for kind; give it with --set kind=VALUE"),
            ({"kind": "", "sice": 2}, "has no knob sice; it has: kind, size"),
            ({"kind": "", "size": "big"}, "size takes a value like 1"),
        ]:
            with pytest.raises(BadProbeError, match=mistake):
                session.measure(knobs)
        assert session.measure({"kind": "calm"}).value_of("secrets") == 0
        hung = session.measure({"kind": "hang"})
    with closing(Session(probe)) as session:
        hoarded = session.measure({"kind": "hoard"})

    assert hung.outcome is hoarded.outcome is Outcome.CANNOT_TEST
    assert (
        "did not end within 900 s" in hung.reason and "more than 256.00 MiB of host memory" in hoarded.reason
    )
    eventually(lambda: not any(map(is_running, Path("pids").read_text().split())), 10)


def test_a_child_does_not_outlive_a_command_that_is_killed():
    write("p.py", "")
    python = python_with(
        {"torch.py": "import os, time\nos.symlink(str(os.getpid()), 'pid')\ntime.sleep(600)"}
    )
    with subprocess.Popen([*MEMSHERIFF, "probe", "p.py:f", "--python", python]) as command:
        eventually(Path("pid").is_symlink)
        command.kill()

    eventually(lambda: not is_running(Path("pid").readlink()), 10)


def test_a_missing_function_is_bad_input_and_a_second_card_cannot_be_tested(cli, warm_python):
    write("p.py", "import torch\ndef reads():\n    torch.ones(1).cuda(1)")

    untested = cli("probe", "p.py:reads", "--mode", "simulated", "--exit-code")  # on the real interpreter

    assert (untested.status, "Cannot test at p.py:3: one card" in untested.out) == (125, True)
    assert cli.refusal("probe", "p.py:raeds", "--python", warm_python).endswith(
        "p.py has no function raeds; it has: reads"
    )


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("", "name a probe"),
        ("p.py", "give FILE.py:FUNCTION"),
        ("gone.py:f", "gone.py: no such file"),
        ("p.py:f --card T1000", "choose from L4, A100"),
        ("p.py:f --set n", "--set takes KNOB=VALUE"),
        ("p.py:f --sweep n=0", "positive whole numbers"),
        ("p.py:f --python nowhere", "is not a program"),
        ("p.py:f --python true", "did not load torch"),
        ("p.py:f --timeout nan", "positive number"),
        ("p.py:f --baseline p.py", "holds no probe's result"),
        ("vllm-engine", "needs --model"),
        ("vllm-config --set trust_remote_code=true", "has no knob trust_remote_code"),
        ("vllm-config --set dtype=int4", "dtype takes auto or"),
        ("vllm-config --log p.py", "shows no engine start"),
    ],
)
def test_bad_input_says_what_to_do(cli, arguments, advice):
    write("p.py", "def f(): pass")

    assert advice in cli.refusal("probe", *arguments.split())


@pytest.mark.parametrize(
    ("modules", "advice"),
    [
        ({}, "name the project's interpreter with --python"),
        ({"torch.py": WITHOUT_A_CARD}, "use --mode simulated"),
    ],
)
def test_an_interpreter_without_torch_or_a_card_is_told_so(cli, modules, advice):
    write("p.py", "def f(): pass")

    assert advice in cli.refusal("probe", "p.py:f", "--mode", "gpu", "--python", python_with(modules))


def test_on_a_stand_in_for_a_card_the_cap_makes_a_capture_run_out(cli):
    write(
        "p.py",
        "import torch\ndef f():\n  kept = torch.empty(7)\n  torch.state.capturing = True\n  torch.empty(2**35)",
    )

    found = cli.json("probe", "p.py:f", "--card", "L4", "--python", python_with({"torch.py": CARD_STAND_IN}))

    assert (found["source"], found["card"]) == ("gpu", "Big card, capped to L4")
    assert (found["oom"]["cause"], found["oom"]["requested"]) == ("capture_oom", 2**35)
    assert [(site["name"], site["bytes"]) for site in found["sites"]] == [("kept", 7)]


def test_the_bundle_is_reproducible_and_needs_only_python_3_10_and_torch(monkeypatch):
    Path("probe.pyz").write_bytes(bundle())
    monkeypatch.setattr(time, "time", lambda: 2e9)

    assert bundle() == Path("probe.pyz").read_bytes()
    with zipfile.ZipFile("probe.pyz") as archive:
        trees = [ast.parse(archive.read(name), feature_version=(3, 10)) for name in archive.namelist()]
        own = {
            name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            for name in archive.namelist()
        }
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in imported - own} - sys.stdlib_module_names == {"torch"}


def test_the_bundle_takes_the_commands_options():
    ours = {
        name
        for option in typer.main.get_command(application()).commands["probe"].params
        for name in option.opts
    }

    assert {name for name in ours if name.startswith("--")} - {"--full"} <= set(
        parser().format_help().replace(",", " ").split()
    )
