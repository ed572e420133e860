"""What the probes' tests share."""

from pathlib import Path

PROBES = Path(__file__).parent / "probes"
MIB, GIB = 2**20, 2**30
