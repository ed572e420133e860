"""The cards that can be simulated or imitated."""

import re
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Card:
    name: str
    product: str
    memory: int  # as torch reports it, which is less than the box says
    major: int
    minor: int
    processors: int
    is_rocm: bool = False


def _gib(size: float) -> int:
    return round(size * 2**10) * 2**20


CARDS = {
    card.name: card
    for card in (
        Card("L4", "NVIDIA L4", _gib(22.04), 8, 9, 58),
        Card("A100", "NVIDIA A100-SXM4-80GB", _gib(79.25), 8, 0, 108),
        Card("H100", "NVIDIA H100 80GB HBM3", _gib(79.19), 9, 0, 132),
        Card("H200", "NVIDIA H200", _gib(139.8), 9, 0, 132),
        Card("B200", "NVIDIA B200", _gib(178.35), 10, 0, 148),
        Card("MI300X", "AMD Instinct MI300X", _gib(191.98), 9, 4, 304, is_rocm=True),
    )
}
DEFAULT_CARD = CARDS["H100"]
_RESIZED = re.compile(r"(.*):(\d{1,4}(?:\.\d+)?) ?GIB")


def card_named(name: str) -> Card | None:
    """Takes `h200`, a log's `NVIDIA H100 80GB HBM3`, or `A100:40GiB` for a card with other memory."""
    resized = _RESIZED.fullmatch(name.upper())
    words = re.split(r"[^A-Z0-9]+", resized[1] if resized else name.upper())
    card = next((CARDS[word] for word in words if word in CARDS), None)
    if card and resized:
        return replace(card, name=f"{card.name}:{resized[2]}GiB", memory=_gib(float(resized[2])))
    return None if ":" in name else card
