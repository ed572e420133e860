"""Which way each metric moves when memory gets worse."""

import re
from enum import IntEnum
from itertools import takewhile

from memsheriff_probes.facts import SETTING_METRICS, SIZE_METRICS

# A setting is a choice, a card's size is the machine's, and a refused allocation is only the last one.
_NEITHER = SETTING_METRICS | {"device_total", "oom_requested"}
_CAPACITIES = frozenset({"kv_cache_tokens", "gpu_blocks", "mamba_blocks"})
_ROOM = re.compile(r"avail(able)?|free|headroom|remaining|capacity")
# What remains may be room or a leak, and a capacity a pool's or a buffer's. The others turn a use round.
_EITHER = re.compile(r"remaining|capacity|left|spare|room|slack|margin|unused|sav(ed|ings?)|budget|limit")
_USE = re.compile(
    r"peak|used?|usage|alloc\w*|reserved|leak\w*|consum\w*|footprint|overhead|rss|resident|waste\w*"
    r"|weights|activations?|needed|required|workspace|buffers?"
)
_SAYS_NOTHING = re.compile(r"mem(ory)?|bytes|size|total|max|[gc]pu|cuda|host|device|vram|[kmg]i?b")
# In `rss_after_free` and `not_available`, the word for room does not name what is measured.
_QUALIFIES = re.compile(r"after|before|since|until|to|on|per|not?|non")


class Worse(IntEnum):
    """A change times this is positive if it does harm."""

    LOWER = -1
    NEITHER = 0
    HIGHER = 1


def is_bytes(metric: str, is_size: bool) -> bool:
    """A program may print a number of bytes without a unit."""
    return is_size or "bytes" in _words(metric)


def worse_when(metric: str, is_size: bool) -> Worse:
    """The best guess. In doubt, the words before a qualifier decide, as in `free_after_alloc`."""
    if (plain := plainly_worse_when(metric, is_size)) is not None:
        return plain
    head = takewhile(lambda word: not _QUALIFIES.fullmatch(word), _words(metric))
    return Worse.LOWER if any(map(_ROOM.fullmatch, head)) else Worse.HIGHER


def plainly_worse_when(metric: str, is_size: bool) -> Worse | None:
    """None for a program's own size whose name could mean either."""
    if metric in _CAPACITIES:
        return Worse.LOWER
    if metric in _NEITHER or not is_bytes(metric, is_size):
        return Worse.NEITHER
    words = [word for word in _words(metric) if not _SAYS_NOTHING.fullmatch(word)]
    is_room, is_use, is_qualified = (any(map(kind.fullmatch, words)) for kind in (_ROOM, _USE, _QUALIFIES))
    if any(map(_EITHER.fullmatch, words)) and all(map(_EITHER.fullmatch, filter(_ROOM.fullmatch, words))):
        return None
    if is_room:
        # In `free_list`, the word only says what kind of list.
        is_the_noun = _ROOM.fullmatch(words[-1]) or words[-1] in ("cache", "space", "blocks")
        return Worse.LOWER if is_the_noun and not (is_use or is_qualified) else None
    return Worse.HIGHER if is_use or not words or metric in SIZE_METRICS else None


def _words(metric: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", metric)]
