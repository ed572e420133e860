"""A probe that needs no card and no torch: prints the memory plan for MODEL and NAME=NUMBER settings."""

import sys
from pathlib import Path
from typing import Any


def main(model: str, *settings: str) -> None:
    sys.path.insert(0, str(Path.cwd()))
    from miniserve.catalogue import CARDS
    from miniserve.config import Config
    from miniserve.memory import plan

    numbers: dict[str, Any] = {
        name: int(value) for name, _, value in (setting.partition("=") for setting in settings)
    }
    config = Config(model, **numbers)
    memory = plan(config, CARDS["NVIDIA H200"])
    print(f"memsheriff: max_cudagraph_capture_size={config.max_cudagraph_capture_size} source=config")
    print(f"memsheriff: cudagraph_memory_estimate={memory.graphs:.0f} B source=config")
    print(f"memsheriff: kv_cache_needed={memory.kv_needed:.0f} B source=config")


if __name__ == "__main__":
    main(*sys.argv[1:])
