"""What the probes' tests share."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from conftest import skip_outside_ci

PROBES = Path(__file__).parent / "probes"
MIB, GIB = 2**20, 2**30


@pytest.fixture(scope="module")
def torch_installed():
    if not find_spec("torch"):
        skip_outside_ci("torch is not installed; `make test` installs it")
