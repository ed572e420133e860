"""The arithmetic of fitting a test into its card: which knobs can help, and their new values."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from memsheriff.patches.context import PatchContext
from memsheriff.patches.source.needs import Needs
from memsheriff.patches.source.places import ALLOCATOR, LENGTH, SEQUENCES, UTILIZATION
from memsheriff.text.figures import amount, count
from memsheriff_probes import shortages
from memsheriff_probes.facts import Cause, Reading
from memsheriff_probes.probes.cards import card_named

_MARGIN = 0.2
_LEAST_MARGIN = 0.05  # accepted only to stay above what the test needs
_SHORTEST = 128
_MODEST_LENGTH, _MODEST_SEQUENCES = 1024, 32  # where the log gives nothing to compute from
_HIGHEST_UTILIZATION = 0.98
_USUAL_UTILIZATIONS = (0.9, 0.95, _HIGHEST_UTILIZATION)
_LARGEST_RISE = 0.2
_LOWEST_UTILIZATION = 0.5
_UTILIZATION_STEP = 0.02  # between the values that are measured, and their margin
_OF_A_CACHE = ("kv_cache_tokens", "kv_cache_available")
_LEAST_FRAGMENTED = 256 << 20
_EXPANDABLE = "expandable_segments:True"
NO_EXPANDABLE = re.compile(r"sleep.mode|kv.?(?:connector|transfer|offloading)|NVML_SUCCESS", re.IGNORECASE)
_UNMEASURED = "The log gives no figure to compute this from, so only a run can show that it is enough."
_IF_HIGHER = "Neither the log nor the code gives the present value. This helps only if that is higher."


@dataclass(frozen=True)
class Target:
    value: float | str
    arithmetic: tuple[str, ...]
    obstacle: str | None = None  # why this must not be applied as it stands


Current = float | str | None
Fit = Callable[[PatchContext, Current, Needs], Target | None]


def knobs_for(context: PatchContext) -> list[tuple[str, Fit]]:
    """Best first. Only a short cache gets a larger budget, and only a refused allocation a smaller one."""
    assert context.failure
    if context.failure.cause is Cause.KV_CACHE_SHORT:
        if context.reading("mamba_blocks"):
            return [(SEQUENCES, _sequences_for_blocks), (UTILIZATION, _utilization)]
        if _length_that_fits(context):
            return [(LENGTH, _length_for_cache), (UTILIZATION, _utilization)]
        return [(UTILIZATION, _utilization), (LENGTH, _modest_length), (SEQUENCES, _fewer_sequences)]
    if context.failure.cause is Cause.CAPTURE_OOM:
        return [(ALLOCATOR, _expandable), (SEQUENCES, _fewer_sequences), (UTILIZATION, _smaller_budget)]
    if context.failure.cause is Cause.DEVICE_OOM:
        return [
            (ALLOCATOR, _expandable),
            (SEQUENCES, _fewer_sequences),
            (LENGTH, _modest_length),
            (UTILIZATION, _smaller_budget),
        ]
    return []


def is_card_unexplained(context: PatchContext) -> bool:
    """Whether most of an AMD card is neither free, nor PyTorch's, nor a KV cache.

    ROCm's error lists no processes, so the reader cannot call such a card busy. CUDA's does.
    """
    said = context.failure.text if context.failure else ""
    if "HIP out of memory" not in said or "memory in use" in said:
        return False
    allocated = shortages.sizes(["{allocated} is allocated by PyTorch"], said).get("allocated")
    if allocated is None or not (total := context.reading("device_total")):
        return False
    others = map(context.reading, ("device_free", "reserved_unallocated", "kv_cache_available"))
    return allocated + sum(reading.value for reading in others if reading) < total.value / 2


def values_to_measure(context: PatchContext, knob: str, current: Current, needs: Needs) -> list[float]:
    """From the mildest change to the boldest. Each stays clear of the present value by its margin."""
    if not isinstance(current, int | float):
        return []
    if knob == UTILIZATION:
        step = _UTILIZATION_STEP if context.lacks_cache else -_UTILIZATION_STEP
        shares = (round(current + step * steps, 2) for steps in range(2, 50))
        return [
            share for share in shares if min(current, _LOWEST_UTILIZATION) <= share <= _HIGHEST_UTILIZATION
        ]
    least = max(_SHORTEST, needs.tokens + 1) if knob == LENGTH else 1
    powers = (1 << bits for bits in reversed(range(int(current).bit_length())))
    return [value for value in powers if value >= least and without_margin(context, knob, value) < current]


def without_margin(context: PatchContext, knob: str, value: float) -> float:
    if knob == UTILIZATION:
        return round(value + (-_UTILIZATION_STEP if context.lacks_cache else _UTILIZATION_STEP), 2)
    return math.ceil(value / (1 - _MARGIN))


def _size(reading: Reading) -> str:
    return f"{amount(reading.value, reading.is_size)} (line {reading.line})"


def _power_of_two(at_most: float) -> int:
    return 1 << (max(int(at_most), 1).bit_length() - 1)


def _with_margin(most: float) -> tuple[int, str]:
    roomy = max(int(most * (1 - _MARGIN)), 1)
    value = _power_of_two(roomy)
    return (
        value,
        f"Less a margin of {_MARGIN:.0%} that is {roomy:,}, and rounded down to a power of two, {value:,}.",
    )


def _length_that_fits(context: PatchContext) -> tuple[int, str] | None:
    length, needed, available = map(context.reading, (LENGTH, "kv_cache_needed", "kv_cache_available"))
    if length and needed and available and 0 < available.value <= needed.value:
        fits = int(length.value * available.value / needed.value)
        return fits, (
            f"{length.value:,} tokens need {_size(needed)} of KV cache, and {_size(available)} is available: "
            f"{length.value:,} × {amount(available.value, True)} ÷ {amount(needed.value, True)} = "
            f"{fits:,} tokens fit."
        )
    if length and (tokens := context.reading("kv_cache_tokens")) and 0 < tokens.value < length.value:
        working = f"The KV cache holds {_size(tokens)} tokens, and one request needs {length.value:,}."
        return int(tokens.value), working
    return None


def _needs_sentence(needs: Needs) -> str:
    unseen = "Prompts from files, images or data sets are not counted."
    if not needs.tokens:
        return f"No prompt or token limit of the test was found. {unseen}"
    return (
        f"The test shows a prompt of about {count(needs.prompt, 'token')} and {needs.output:,} to generate: "
        f"{needs.tokens:,} in all. {unseen}"
    )


def _length_for_cache(context: PatchContext, _: Current, needs: Needs) -> Target | None:
    if not (found := _length_that_fits(context)):
        return None
    fits, working = found
    length, rounding = _with_margin(fits)
    arithmetic = (working, rounding, _needs_sentence(needs))
    if length > needs.tokens and length >= _SHORTEST:
        return Target(length, arithmetic)
    for margin in (_MARGIN, _LEAST_MARGIN):
        if (tight := int(fits * (1 - margin)) // 16 * 16) > needs.tokens and tight >= _SHORTEST // 2:
            why = f"{length:,} is too few, so it takes {tight:,}, with a margin of {1 - tight / fits:.0%}."
            return Target(tight, (*arithmetic, why))
    if needs.tokens < _SHORTEST // 2:
        return Target(length, arithmetic, f"only {fits:,} tokens fit, which is too few for a real request")
    lack = f"the test needs about {needs.tokens:,} tokens and {fits:,} fit"
    return Target(length, arithmetic, f"{lack}, so it would have to be shortened too")


def _modest_length(_: PatchContext, current: Current, needs: Needs) -> Target | None:
    length = max(_MODEST_LENGTH, 2 * _power_of_two(needs.tokens / (1 - _MARGIN)))
    if isinstance(current, int | float) and length >= current:
        return None
    room = (
        f"{length:,} is a power of two, at least {_MODEST_LENGTH:,}, that covers it with a margin "
        f"of {_MARGIN:.0%}."
    )
    return Target(length, (_needs_sentence(needs), room, *([] if current else [_IF_HIGHER]), _UNMEASURED))


def _sequences_for_blocks(context: PatchContext, _: Current, __: Needs) -> Target | None:
    blocks = context.reading("mamba_blocks")
    if not blocks or blocks.value < 1:
        return None
    sequences, rounding = _with_margin(blocks.value)
    return Target(
        sequences, (f"Each sequence needs one cache block, and there are {_size(blocks)}.", rounding)
    )


def _fewer_sequences(_: PatchContext, current: Current, __: Needs) -> Target | None:
    grows = "Activations, sampler buffers and captured graphs grow with the number of sequences."
    if not isinstance(current, int | float):
        return Target(_MODEST_SEQUENCES, (grows, _IF_HIGHER, _UNMEASURED))
    if current < 4:
        return None
    sequences = _power_of_two(current / 4)  # a halving is often too timid, and each try costs a GPU run
    return Target(
        sequences,
        (grows, f"A quarter of {current:,}, rounded down to a power of two, is {sequences:,}.", _UNMEASURED),
    )


def _utilization(context: PatchContext, current: Current, _: Needs) -> Target | None:
    # Without the present share, any number could be a cut. A cache of a given size takes no notice of it.
    if not isinstance(current, int | float) or context.logged("kv_cache_memory_bytes"):
        return None
    if (now := current) >= _HIGHEST_UTILIZATION:
        return None
    arithmetic: list[str] = []
    missing, card = _missing(context), _card(context, now)
    if missing and card:
        more = missing[0] / card[0]
        value = math.ceil(round((now + more) * 100, 6)) / 100
        arithmetic += [
            missing[1],
            card[1],
            f"{now:g} + {amount(missing[0], True)} ÷ {amount(card[0], True)}, rounded up, is {value:g}.",
        ]
        if value > _HIGHEST_UTILIZATION:
            return None
        if context.reading("kv_cache_needed"):
            return Target(value, tuple(arithmetic))
        now = max(now, value - 0.01)
    value = next((usual for usual in _USUAL_UTILIZATIONS if usual > now + 0.025), _HIGHEST_UTILIZATION)
    value = min(value, round(now + _LARGEST_RISE, 2))  # a small share is there to leave room for others
    return Target(value, (*arithmetic, f"The next value to try is {value:g}.", _UNMEASURED))


def _smaller_budget(context: PatchContext, current: Current, _: Needs) -> Target | None:
    """Until the cache is made, the budget has no say in what is allocated."""
    has_cache = any(context.reading(name) or context.probed(name) for name in _OF_A_CACHE)
    if not has_cache or not isinstance(current, int | float) or context.logged("kv_cache_memory_bytes"):
        return None
    if (value := round(current - 0.1, 2)) < _LOWEST_UTILIZATION:
        return None
    leaves = "That leaves a tenth more of the card beside the KV cache. It can also hide a leak."
    return Target(value, (leaves, _UNMEASURED))


def _missing(context: PatchContext) -> tuple[float, str] | None:
    needed, available = context.reading("kv_cache_needed"), context.reading("kv_cache_available")
    if needed and available and needed.value > available.value:  # or something else is short, such as blocks
        missing = needed.value / (1 - _MARGIN) - available.value
        return missing, (
            f"The KV cache needs {_size(needed)} and has {_size(available)}. "
            f"With a margin of {_MARGIN:.0%}, {amount(missing, True)} is missing."
        )
    if available and available.value < 0:
        return -available.value, f"The KV cache has {_size(available)}, before any request needs its share."
    return None


def _card(context: PatchContext, utilization: float) -> tuple[float, str] | None:
    if total := context.reading("device_total"):
        return total.value, f"The card has {_size(total)}."
    if memory := context.red.card_memory:
        return memory, f"The job's card has {amount(memory, True)}."
    weights, available = context.reading("weights"), context.reading("kv_cache_available")
    if not weights or not available or utilization <= 0 or weights.value + available.value <= 0:
        return None
    least = (weights.value + available.value) / utilization  # too small a card errs towards a larger rise
    return (
        least,
        f"Weights of {_size(weights)} and the KV cache fit in {utilization:g} of the card, so it has at "
        f"least {amount(least, True)}.",
    )


def _expandable(context: PatchContext, current: Current, _: Needs) -> Target | None:
    unused, wanted = context.reading("reserved_unallocated"), context.reading("oom_requested")
    if not unused or not wanted or unused.value < max(_LEAST_FRAGMENTED, wanted.value / (1 - _MARGIN)):
        return None
    if "expandable_segments" in str(current) or _rules_out_expandable(context):
        return None
    arithmetic = (
        f"{_size(wanted)} was refused while {_size(unused)} was reserved but unused, so "
        "memory is fragmented.",
        f"Expandable segments can reuse that, with {amount(unused.value - wanted.value, True)} to spare.",
    )
    return Target(f"{current},{_EXPANDABLE}" if current else _EXPANDABLE, arithmetic)


def _rules_out_expandable(context: PatchContext) -> bool:
    """Sleep mode has its own pool, a KV connector pins addresses, and a MIG slice lacks NVML calls."""
    asked = {**context.engine.settings, **context.engine.requested} if context.engine else {}
    assert context.failure
    said = [
        *(name for name, value in asked.items() if value not in ("None", "False")),
        *filter(None, (context.test, context.failure.command, context.failure.text)),
        *context.failure.frames,
    ]
    total, whole = context.reading("device_total"), card_named(context.red.hardware or "unnamed")
    memory = context.red.card_memory or (total and total.value)
    is_a_slice = "MIG" in (context.red.hardware or "") or (whole and memory and memory < whole.memory * 0.6)
    return bool(is_a_slice) or any(NO_EXPANDABLE.search(text) for text in said)
