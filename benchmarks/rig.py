"""What the load benchmarks share: a real `memsheriff serve` against the sandbox, in a throwaway folder."""

import os
import sys
import tempfile
from contextlib import ExitStack, chdir, closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).absolute().parents[1] / "tests"))

from fleet import Launcher, new_postgresql_database
from memsheriff.sandbox.world import PIPELINE, REPOSITORY, new_world


@contextmanager
def rig(mode: str, poll_seconds: float):
    """Gives the world, the database's URL, and a function that starts the service.

    It uses PostgreSQL under .ci/with-postgres, and otherwise SQLite.
    """
    os.environ["no_proxy"] = "127.0.0.1"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memsheriff-load-")))
        stack.enter_context(chdir(folder))
        world = stack.enter_context(new_world(folder / "world"))
        launcher = stack.enter_context(closing(Launcher()))
        for limit in world.buildkite.limits.values():
            limit.requests = 10**7  # calls are counted, and not waited for
        Path("memsheriff.toml").write_text(
            f"poll_seconds = {poll_seconds}\n[[project]]\npipeline = '{PIPELINE}'\n"
            f"repository = '{REPOSITORY}'\nmode = '{mode}'\nmax_drafts_per_day = 100\n"
        )
        on_postgresql = "TEST_POSTGRES_URL" in os.environ
        url = new_postgresql_database() if on_postgresql else f"sqlite:///{folder}/load.db"
        yield world, url, lambda: launcher.start("serve", database_url=url, **world.settings).ready()


def cpu_seconds(pid: int) -> float:
    """So far, with that of the children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
