"""Puts the formula of vLLM's #50488 back into release 0.29.0, and starts both on a simulated card.

Usage: python benchmarks/engine_capture_size.py PACKAGE PYTHON

PACKAGE is the folder `vllm` of that release. It has #50488, and the one condition that later capped it.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from engine_starts import engine, explain

from memsheriff_probes.probes.result import ProbeResult, Source

PACKAGE, PYTHON = sys.argv[1:]
CEILING = "if n * query_len <= max_cudagraph_capture_size"
CARD = "H200-35GB"
KNOBS = {"max_model_len": 8192, "max_num_seqs": 128, "num_speculative_tokens": 16}


def start(name: str, root: Path) -> ProbeResult:
    with engine(root, PYTHON, CARD) as start_engine:
        return ProbeResult(name, Source.SIMULATED, CARD, KNOBS, start_engine("Llama-8B", KNOBS))


with tempfile.TemporaryDirectory() as folder:
    package = shutil.copytree(PACKAGE, Path(folder, "vllm"), ignore=shutil.ignore_patterns("*.so"))
    released = start("0.29.0", package.parent)
    config = package / "config/vllm.py"
    assert config.read_text().count(CEILING) == 1, f"{PACKAGE} is not of 0.29.0"
    config.write_text(config.read_text().replace(CEILING, ""))
    explain(released, start("#50488", package.parent))
