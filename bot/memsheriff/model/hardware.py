"""A job's hardware: its card, and how much of that card's memory it has."""

import re

from memsheriff.model.ci import Job
from memsheriff_probes.facts import LogFacts
from memsheriff_probes.probes.cards import card_named

# nvidia-smi and torch differ by a few percent on one card. Slices and variants differ by far more.
_ONE_SIZE = 0.1
_SIZE_IN_QUEUE = re.compile(r"\d+ ?gi?b", re.IGNORECASE)


def hardware_of(job: Job, facts: LogFacts) -> str | None:
    """The card's name, with the memory if that is not the whole card's, or else the queue."""
    if not facts.hardware:
        return job.queue
    whole = card_named(facts.hardware)
    if not facts.card_memory:
        return " ".join([facts.hardware, *_sizes_named(job)])
    if not whole or _is_one_size(whole.memory, facts.card_memory):
        return facts.hardware
    return f"{facts.hardware}:{round(facts.card_memory / 2**29) / 2:g}GiB"


def same_hardware(one: Job, one_facts: LogFacts, other: Job, other_facts: LogFacts) -> bool:
    """What both logs say decides, since queues get renamed."""
    if one_facts.card_memory and other_facts.card_memory:
        if not _is_one_size(one_facts.card_memory, other_facts.card_memory):
            return False
    elif one.queue and other.queue and _sizes_named(one) != _sizes_named(other):
        return False
    if one_facts.hardware and other_facts.hardware:
        return one_facts.hardware == other_facts.hardware
    return not (one.queue and other.queue) or one.queue == other.queue


def gpu_minutes(job: Job, facts: LogFacts) -> float:
    return job.minutes * (facts.card_count or 1)


def _is_one_size(one: int, other: int) -> bool:
    return abs(one - other) <= _ONE_SIZE * max(one, other)


def _sizes_named(job: Job) -> list[str]:
    """A log can name the whole card where the job has a slice. A queue such as `h200_18gb` then tells."""
    return _SIZE_IN_QUEUE.findall((job.queue or "").lower())
