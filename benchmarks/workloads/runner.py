"""Runs one workload, in the interpreter that has the libraries. As a script, it runs them on FakeGPU."""

import json
import os
import random
import resource
import runpy
import shutil
import signal
import sys
import tempfile
import tomllib
import traceback
from pathlib import Path

if __name__ == "__main__":
    import fakegpu

    fakegpu.init(runtime="fakecuda", profile="l4", device_count=1)

import libraries
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import Trainer, pipeline  # noqa: F401  once, and not in each workload's time

PROJECTS = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())
STEPS = 2
MOST_SECONDS = 30


class EnoughSteps(BaseException):
    pass


def run(name, checkouts):
    """Returns its cost."""
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    signal.alarm(4 * MOST_SECONDS)
    os.environ.update(USE_HUB_KERNELS="NO", TORCHDYNAMO_DISABLE="1")  # as the simulated card does by itself
    steps = []

    def count(optimizer, *_):
        steps.append(optimizer)
        if steps.count(optimizer) == STEPS:
            raise EnoughSteps

    register_optimizer_step_post_hook(count)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        try:
            run_project(checkouts, **PROJECTS[name]) if name in PROJECTS else getattr(libraries, name)()
        except EnoughSteps:
            print(f"ended after {STEPS} steps")
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "seconds": usage.ru_utime + usage.ru_stime,
        "host_bytes": usage.ru_maxrss * 1024,
        "card_bytes": torch.cuda.max_memory_allocated(),
    }


def run_project(checkouts, folder, command, ranks=0, tokens=(), words=()):
    shutil.copytree(Path(checkouts, folder), ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git"))
    draw = random.Random(0)
    for file in map(Path, (*tokens, *words)):
        file.parent.mkdir(parents=True, exist_ok=True)
        letters = bytes(draw.choices(range(33, 127), k=5000))  # each pair is a token that GPT-2 has
        file.write_bytes(letters if str(file) in tokens else " ".join(letters.decode()).encode())
    if ranks:
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="none")  # so that nobody waits for real peers
        torch.cuda.device_count = torch.accelerator.device_count = lambda: ranks
    sys.argv[:] = command.split()
    script = Path(sys.argv[0]).resolve()
    sys.path[:0] = [str(script.parent), str(Path.cwd())]
    runpy.run_path(str(script), run_name="__main__")


def on_fakegpu(checkouts, results, *names):
    """Each in a fork, as under the probe."""
    torch.set_num_threads(1)
    for name in names:
        if os.fork() == 0:
            try:
                found = run(name, checkouts)
            except BaseException as error:  # noqa: BLE001  whatever it raises is its result
                traceback.print_exc()
                found = {"error": f"{type(error).__name__}: {error}"}
            Path(results, name).write_text(json.dumps(found))
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    on_fakegpu(*sys.argv[1:])
