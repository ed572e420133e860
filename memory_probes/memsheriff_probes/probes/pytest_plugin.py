"""`pytest --memsheriff` prints each test's peak on a real card, and the lines that take it.

pytest loads this wherever memsheriff is installed, so it imports nothing until it is asked to measure.
"""

import pkgutil
from typing import Any


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--memsheriff", action="store_true", help="print each test's peak of GPU memory, and its lines"
    )


def pytest_configure(config: Any) -> None:
    if config.getoption("memsheriff"):
        pkgutil.resolve_name("memsheriff_probes.probes.inside.gpu:print_tests")(config)
