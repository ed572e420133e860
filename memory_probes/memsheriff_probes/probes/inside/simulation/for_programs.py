"""Sets the card up for a function or a program. An engine does these things in its own way."""

import importlib
import multiprocessing.context
import os
import random
import sys
from collections.abc import Callable
from typing import Any

import torch

from memsheriff_probes.probes.cards import Card
from memsheriff_probes.probes.inside.function import CannotTestError, running_stack
from memsheriff_probes.probes.inside.imports import Imports
from memsheriff_probes.probes.inside.pretend_cuda import always
from memsheriff_probes.probes.inside.simulation.card import SimulatedCard
from memsheriff_probes.probes.inside.simulation.cuda_only import stand_in_for_cuda
from memsheriff_probes.probes.inside.simulation.extensions import Extensions
from memsheriff_probes.probes.inside.simulation.tensors import on_meta
from memsheriff_probes.probes.inside.simulation.uses import Uses
from memsheriff_probes.probes.inside.simulation.values import Limits, forget, has_values
from memsheriff_probes.probes.overhead import OVERHEAD, linked
from memsheriff_probes.probes.places import Project, is_plumbing

# A router's table of tokens and experts has to fit the first. Arithmetic below the last takes no time.
_LIMITS = Limits(indices=64 << 20, integers=1 << 20, others=256 << 10)
_CARDS_OF_A_MACHINE = 8


def card_for_programs(hardware: Card, project: Project, imports: Imports) -> SimulatedCard:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # a compiler would need the card
    os.environ["USE_HUB_KERNELS"] = "NO"  # transformers would download binaries that need it too
    card = SimulatedCard(hardware, project, _LIMITS)
    card.memory.outside = OVERHEAD.at_start(1)
    card.slot.index = int(os.environ.get("LOCAL_RANK", "0"))
    card.slot.count = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE", "1"))
    Uses(card.memory)
    Extensions(card, imports)
    stand_in_for_cuda(card.approximate)
    imports.amend("kernels", lambda _: card.approximate("Kernels from Hugging Face's hub were switched off."))
    torch.nn.init._no_grad_trunc_normal_ = _clipped_normal
    _guess_no_unbounded_size(card)
    _run_uncompiled(card)
    _play_one_rank(card)
    _note_what_is_missed(card)

    def on_unknown_kernel(*arguments: object) -> None:
        card.approximate(
            "Triton and compiled kernels did not run. What Python allocates for them is counted."
        )
        with torch._C.DisableTorchFunction():
            forget(on_meta(arguments))  # nothing tells which of them it writes

    card.on_unknown_kernel = on_unknown_kernel
    # Unseeded code would give two runs different values, and so different sizes.
    for module in (random, torch, sys.modules.get("numpy") and importlib.import_module("numpy.random")):
        getattr(module, "manual_seed", getattr(module, "seed", always(None)))(0)
    return card


def _clipped_normal(
    tensor: torch.Tensor, mean: float, std: float, a: float, b: float, generator: Any = None
) -> Any:
    """torch draws again until no number is outside, which needs the numbers."""
    with torch.no_grad():
        return tensor.normal_(mean, std, generator=generator).clamp_(a, b)


def _guess_no_unbounded_size(card: SimulatedCard) -> None:
    encode = torch.nn.functional.one_hot

    def one_hot(tensor: torch.Tensor, num_classes: int = -1) -> Any:
        if num_classes < 0 and not has_values(tensor):
            raise CannotTestError("one_hot needs `num_classes` here, since its input's values are not known")
        return encode(tensor, num_classes)

    torch.nn.functional.one_hot, card.values.guesses_any_size = one_hot, False


def _run_uncompiled(card: SimulatedCard) -> None:
    """What a compiler keeps for the backward pass cannot be told without it."""
    real = card.real_compile

    def compile_nothing(model: Any = None, **options: Any) -> Any:
        is_module = isinstance(model, torch.nn.Module)
        if is_module or "-packages/" not in sys._getframe(1).f_code.co_filename:
            card.approximate("`torch.compile` was switched off. Compiled code often needs less memory.")
        # A module is wrapped all the same, since code looks for its `_orig_mod`.
        return torch.compiler.disable(model) if is_module else real(model, **options)

    torch.compile = compile_nothing


def _play_one_rank(card: SimulatedCard) -> None:
    start = torch.distributed.init_process_group

    def init_process_group(*args: Any, **kwargs: Any) -> None:
        start(*args, **kwargs)
        if (world := torch.distributed.get_world_size()) > 1:
            card.memory.outside = max(card.memory.outside, OVERHEAD.at_start(linked(card.card, world)))
            card.slot.count = max(card.slot.count, min(world, _CARDS_OF_A_MACHINE))
            rank = torch.distributed.get_rank()
            card.approximate(
                f"This is rank {rank} of {world}, whose peers do as it does. NCCL's memory is an estimate."
            )

    def spawn(fn: Callable[..., object], args: Any = (), nprocs: int = 1, *_: object, **__: object) -> None:
        if nprocs > 1:
            card.approximate(f"Of the {nprocs} processes that it spawns, only the first ran.")
        fn(0, *args)

    torch.distributed.init_process_group = init_process_group
    torch.multiprocessing.spawn = torch.multiprocessing.start_processes = spawn


def _note_what_is_missed(card: SimulatedCard) -> None:
    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and "python" in os.fsdecode(arguments[0] or "").rpartition("/")[2]:
            starter = next((each.file for each in running_stack()[::-1] if not is_plumbing(each.file)), "")
            if card.memory.clock and "-packages/" not in starter:  # a library's is only a helper
                raise CannotTestError("the code starts another Python process, which would not be measured")
            card.approximate("It started another Python process, which sees no card and is not measured.")

    sys.addaudithook(listen)
    # A fork has the card, so that its use of it is noticed.
    processes: Any = multiprocessing.context
    processes.SpawnProcess._Popen = processes.ForkServerProcess._Popen = staticmethod(
        processes.ForkProcess._Popen
    )
