"""Makes and checks the Python environment in which vLLM runs without a GPU."""

import re
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from memsheriff_probes.probes.built_in import Environment
from memsheriff_probes.probes.request import BadProbeError

_TORCH = "torch==2.13.0"  # whatever vLLM pins, since the simulated card is written against this one
_BASE = (_TORCH, "triton")
_FOR_OLDER_COMMITS = ("gguf", "diskcache", "openai-harmony")
_LISTED_IN = "requirements/common.txt"
# What a wheel asks for beyond that list serves only its kernels, and takes several GB.
_FOR_A_CARD = re.compile(
    r"torch|nvidia|cuda|.*\[cu\d|flashinfer|apache-tvm|tilelang|quack|humming|tokenspeed|xformers|triton"
    r"|numba|ray\b|nvtx|pynv|fastsafetensors|instanttensor|.*\bextra ==",
    re.IGNORECASE,
)
# Runs in the environment, whose own Python and platform decide what a requirement's marker means.
_PRINT_LACKING = """
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
if not find_spec("packaging"):
    sys.exit(print("packaging"))
from packaging.requirements import Requirement
for line in sys.stdin:
    wanted = Requirement(line.strip())
    if (not wanted.marker or wanted.marker.evaluate()) and not list(distributions(name=wanted.name)):
        print(wanted.name)
"""
_SECONDS_TO_LIST = 60


def set_up(folder: Path, checkout: Path, release: str | None) -> Path:
    """For a release from the package index, or else for the checkout. Gives the environment's interpreter."""
    if release and not re.fullmatch(r"\d[\w.+]*", release):
        raise BadProbeError(f"--release takes a version of vLLM, such as 0.29.0, not {release}")
    if not (release or (checkout / _LISTED_IN).is_file()):
        raise BadProbeError(f"{checkout} has no {_LISTED_IN}; run this in vLLM's checkout, or give --release")
    if (
        folder.exists()
        and not (folder / "pyvenv.cfg").exists()
        and (folder.is_file() or any(folder.iterdir()))
    ):
        raise BadProbeError(f"{folder} holds something else; name a new folder, or an environment")
    python = folder.absolute() / "bin" / "python"
    _run("making the environment", sys.executable, "-m", "venv", folder)
    # pip keeps to the build of torch that the machine is set up for. For the rest, uv is much faster.
    _run(
        "installing torch",
        python,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        "--no-deps",
        _TORCH,
        "uv",
    )
    install = ("installing", python.with_name("uv"), "pip", "install", "--quiet", "--python", python)
    if release:
        _run(*install, "--no-deps", f"vllm=={release}")
        _run(*install, *_BASE, *_needed_by_wheel(folder))
    else:
        _run(*install, *_BASE, *_FOR_OLDER_COMMITS, "--requirement", checkout / _LISTED_IN)
    _run("importing torch", python, "-I", "-c", "import torch._dynamo")  # which also compiles it
    return python


def lacking(python: str, listed: str) -> list[str]:
    """By name alone, since one environment serves many months of commits, whose pins differ."""
    lines = (line.partition("#")[0].strip() for line in listed.splitlines())
    wanted = "\n".join((*_BASE, *(line for line in lines if line[:1].isalnum())))
    try:
        asked = subprocess.run(
            [python, "-I", "-c", _PRINT_LACKING],
            input=wanted,
            capture_output=True,
            text=True,
            timeout=_SECONDS_TO_LIST,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        raise BadProbeError(error.stderr.strip()[-200:] or f"exit status {error.returncode}") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BadProbeError(getattr(error, "strerror", "it did not answer")) from error
    return asked.stdout.split()


ENVIRONMENT = Environment(_LISTED_IN, set_up, lacking)


def _needed_by_wheel(folder: Path) -> list[str]:
    (vllm,) = distributions(name="vllm", path=[str(path) for path in folder.glob("lib/*/site-packages")])
    return [requirement for requirement in vllm.requires or () if not _FOR_A_CARD.match(requirement)]


def _run(doing: str, *command: str | Path) -> None:
    if status := subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode:
        raise BadProbeError(f"{doing} failed with exit status {status}; the reason is above")
