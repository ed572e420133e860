"""The host's memory, from Linux's /proc. Elsewhere nothing is known, and nothing is limited."""

import contextlib
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int | None:
    found = re.search(r"MemAvailable: +(\d+) kB", _read(Path("/proc/meminfo")))
    limits = [int(text) for file in _CGROUP_LIMITS if (text := _read(Path(file)).strip()).isdecimal()]
    return min([int(found[1]) * 1024, *limits]) if found else None


def family(leader: int) -> list[int]:
    """The processes in the leader's session, and their descendants that have left it."""
    parents, members = {}, []
    for pid, parent, session in _processes():
        if session == leader:
            members.append(pid)
        else:
            parents[pid] = parent
    for member in members:  # which grows
        members += [pid for pid, parent in parents.items() if parent == member]
    return members


def memory_of(pid: int) -> int:
    """Without mapped files, such as libraries and weights, which the kernel can drop."""
    pages = _read(Path(f"/proc/{pid}/statm")).split()
    return (int(pages[1]) - int(pages[2])) * mmap.PAGESIZE if pages else 0


def volunteer_for_oom_killer() -> None:
    """Should the host run out before the limit is noticed, the kernel ends this process and no other."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _processes() -> Iterator[tuple[int, int, int]]:
    for folder in Path("/proc").glob("[0-9]*"):
        if fields := _read(folder / "stat").rpartition(")")[2].split():
            yield int(folder.name), int(fields[1]), int(fields[3])


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
