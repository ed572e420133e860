"""A result on its way through a log, a comparison and a report. None of this needs torch."""

import base64
import pickle
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forms import FORMS
from memsheriff.report.probes import comparison_blocks, result_blocks
from memsheriff.text.document import Code
from memsheriff.text.markdown import to_markdown
from memsheriff_probes.logs import read_log
from memsheriff_probes.probes.card_state import CardState, combine
from memsheriff_probes.probes.changes import compare_sites
from memsheriff_probes.probes.places import Project
from memsheriff_probes.probes.result import (
    Measurement,
    Outcome,
    OutOfMemory,
    Place,
    ProbeResult,
    Shortage,
    Site,
    Source,
)
from memsheriff_probes.probes.snapshot import analyse
from memsheriff_probes.probes.transcript import log_lines, parse_results, result_lines
from probing import MIB


def site(statement, size, line=1, file="ops.py", function="decode", **scales_with):
    name = statement.partition(" = ")[0] if " = " in statement else ""
    return Site(Place(file, line, function, statement, name), size * MIB, size * MIB, scales_with)


def result(*sites, **changes):
    found = Measurement(Outcome.PASSED, peak_bytes=sum(s.bytes for s in sites), sites=sites, ran_to_end=True)
    return ProbeResult("p.py:f", Source.SIMULATED, "H100", {"n": 1, "name": None}, replace(found, **changes))


LARGE = result(*(site(f"x{n} = empty({n**7})", n, n, tokens=1.0) for n in range(1, 200)))


@pytest.mark.parametrize("form", ["plain", "raw Buildkite", "ISO timestamps", "a web paste", "CRLF"])
def test_a_result_survives_a_jobs_log(form):
    lines = result_lines(LARGE)
    log = FORMS[form]("\n".join(["hello", lines[0], "another process's line", *lines[1:], ""]))

    assert parse_results(log.decode()) == [LARGE]


@given(text=st.text(), cut=st.integers(1, 2000))
def test_any_text_survives_and_a_damaged_result_is_left_out(text, cut):
    odd = result(site(text, 1), reason=text)
    whole = "\n".join(result_lines(LARGE))

    assert parse_results("\n".join([whole[: cut + 40] + whole[cut + 48 :], *result_lines(odd)])) == [odd]


@pytest.mark.parametrize("text", ['{"probe": 1}', "[" * 10**5, " " * (20 << 20), '"x"'], ids=range(4))
def test_a_line_that_only_looks_like_a_result_is_left_out(text):
    packed = zlib.compress(text.encode())

    assert (
        parse_results(
            f"memsheriff-result/1 {zlib.crc32(packed):08x} 1/1 {base64.b32encode(packed).decode()};"
        )
        == []
    )


def test_a_refusal_inside_a_users_own_graph_is_read_as_a_capture_oom():
    refused = result(outcome=Outcome.OUT_OF_MEMORY, oom=OutOfMemory(Shortage.CAPTURE, 5 * MIB, MIB, 9 * MIB))

    assert read_log(["\n".join([*log_lines(refused), ""]).encode()]).cause == "capture_oom"


def test_sites_are_matched_though_lines_move_and_statements_change():
    before = result(
        site("q = empty(tokens)", 8, 10, num_tokens=1, num_seqs=0),
        site("tmp_out = empty(seqs)", 2, 11, num_tokens=0, num_seqs=1),
        site("table = zeros(seqs)", 4, 12),
        site("old = zeros(7)", 1, 13),
        site("return x @ y", 3, 20, function="project"),
    )
    after = result(
        site("query = empty(tokens)", 8, 31, num_tokens=1, num_seqs=0),
        site("tmp_out = empty(tokens)", 512, 10, num_tokens=1, num_seqs=0),
        site("table = zeros(seqs)", 16, 33),
        site("scratch = ones(9)", 2, 34),
        site("return x @ y", 3, 5, file="moved.py", function="project"),
    )

    assert [change.sentence for change in compare_sites(before, after)] == [
        "`tmp_out` now grows with num_tokens; it grew with num_seqs",
        "`table` grew from 4.00 MiB to 16.00 MiB",
        "`scratch` is new, and takes 2.00 MiB",
        "`old` is gone; it took 1.00 MiB",
    ]


def test_sites_that_a_failed_run_never_reached_are_not_gone():
    assert compare_sites(result(site("a = f()", 1)), result(ran_to_end=False)) == ()


def test_reports_name_the_commit_of_each_line_and_keep_code_as_code():
    before, after = (result(site("`@all` <b>|x", size, 7)) for size in (1, 3))

    def commit(place):
        return Code(f"sha-of-line-{place.line}")

    table, changes = (
        to_markdown(d) for d in (result_blocks(after, commit), comparison_blocks(before, after, commit))
    )

    assert "Last touched by" in table and "`sha-of-line-7`" in table and "`ops.py:7`" in table
    assert "`'@ all' <b>|x` grew from 1.00 MiB to 3.00 MiB" in changes and "sha-of-line-7" in changes
    assert "Last touched" not in to_markdown(result_blocks(after))


def test_a_real_snapshot_gives_its_sizes_and_its_lines(cli, shared):
    found = cli.json("probe", shared / "snapshots/transformer-training.pickle")

    readings = {reading["metric"]: reading["value"] for reading in found["readings"]}
    assert (found["source"], readings["reserved"], readings["allocated"]) == (
        "gpu",
        14_180_941_824,
        1_377_753_600,
    )
    assert 0.95 * readings["reserved"] < found["peak_bytes"] <= readings["reserved"]
    assert sum(each["bytes"] for each in found["sites"]) + readings["unattributed"] == found["peak_bytes"]
    assert (found["sites"][0]["file"], found["sites"][0]["line"]) == (
        "cs336-basics/cs336_basics/model.py",
        39,
    )


def event(action, address, size, line=1):
    inside = {
        "filename": "/env/lib/python3.12/site-packages/torch/nn/functional.py",
        "line": 5,
        "name": "linear",
    }
    frames = [inside, {"filename": "/src/engine/run.py", "line": line, "name": "step"}]
    return {"action": action, "addr": address, "size": size, "frames": frames, "device_free": 3}


def test_a_cards_state_after_a_refusal_during_capture():
    blocks = [
        {"size": 512, "requested_size": 100, "state": "active_allocated"},
        {"size": 1536, "state": "inactive"},
    ]
    segments = [
        {"address": 0, "total_size": 2048, "segment_pool_id": (0, 0), "blocks": blocks},
        {
            "address": 4096,
            "total_size": 1024,
            "segment_pool_id": (1, 0),
            "blocks": [{"size": 1024, "state": "inactive"}],
        },
    ]
    trace = [
        event("free_completed", 512, 50),
        event("alloc", 4096, 900, line=7),
        event("free_completed", 4096, 900),
        event("oom", 0, 123_456_789),
    ]
    peaks = {"requested": 1000, "allocated": 1536, "reserved": 3072}
    state = CardState(
        {"segments": segments, "device_traces": [trace]}, peaks, 1024, 77, 9999, refused_in_capture=True
    )
    ended = Measurement(Outcome.OUT_OF_MEMORY, oom=OutOfMemory(Shortage.DEVICE, 118 * MIB))

    found = combine(ended, state, Project("/src"))

    assert (found.oom.cause, found.oom.requested, found.peak_bytes) == (Shortage.CAPTURE, 123_456_789, 1000)
    assert [(s.place.file, s.place.line, s.bytes) for s in found.sites] == [("engine/run.py", 7, 900)]
    metrics = ("cudagraph_memory", "fragmentation", "unattributed", "non_torch")
    assert [found.value_of(metric) for metric in metrics] == [1024, 1536, 100, 77]


@pytest.mark.parametrize(
    ("pool", "stream", "function", "graphs"),
    [
        ((1, 0), 7, "forward", 1024),
        ((0, 1), 7, "forward", 1024),  # which graphs share
        ((0, 1), 7, "load_model", 0),  # vLLM's sleep mode
        ((0, 1), 0, "forward", 0),
        ((0, 0), 7, "forward", 0),
    ],
)
def test_only_the_pools_of_graphs_are_graph_memory(pool, stream, function, graphs):
    block = {
        "size": 1024,
        "state": "active_allocated",
        "frames": [{"filename": "a.py", "line": 1, "name": function}],
    }
    segment = {"address": 0, "total_size": 1024, "segment_pool_id": pool, "stream": stream, "blocks": [block]}

    assert analyse({"segments": [segment]}, Project("/src")).value_of("cudagraph_memory") == graphs


class Toucher:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (pickle.dumps(Toucher()), "it would run code"),
        (pickle.dumps({"segments": [{"blocks": 1}]}), "holds something else"),
        (b"", "it is damaged"),
    ],
)
def test_a_file_that_is_no_snapshot_is_refused_and_never_run(cli, content, why):
    Path("memory.pickle").write_bytes(content)

    assert why in cli.refusal("probe", "memory.pickle")
    assert not Path("touched").exists()
