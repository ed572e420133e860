"""The cards that can be simulated or imitated. Hardware is a card and its memory."""

import re
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Card:
    name: str  # which `card_named` turns into this card again
    product: str
    memory: int  # as torch reports it, which is less than the box says
    major: int
    minor: int
    processors: int
    bandwidth: int  # of its memory, in GB/s, by which some code chooses its kernels
    is_rocm: bool = False
    is_known: bool = True  # or only its name and memory are, and the rest is a stand-in

    @property
    def is_linked(self) -> bool:
        """To its peers, by NVLink or the like. Of NVIDIA's, only a generation's largest chip is."""
        return self.is_rocm or (self.minor == 0 and self.major < 12 and "PCIe" not in self.name)


def _gib(size: float) -> int:
    return round(size * 2**10) * 2**20


CARDS = {
    card.name: card
    for card in (
        Card("L4", "NVIDIA L4", _gib(22.04), 8, 9, 58, 300),
        Card("A100", "NVIDIA A100-SXM4-80GB", _gib(79.25), 8, 0, 108, 2039),
        Card("H100", "NVIDIA H100 80GB HBM3", _gib(79.19), 9, 0, 132, 3350),
        Card("H200", "NVIDIA H200", _gib(139.8), 9, 0, 132, 4800),
        Card("B200", "NVIDIA B200", _gib(178.35), 10, 0, 148, 8000),
        Card("MI300X", "AMD Instinct MI300X", _gib(191.98), 9, 4, 304, 5300, is_rocm=True),
    )
}
DEFAULT_CARD = CARDS["H100"]
_OTHERS = (
    Card("T4", "Tesla T4", _gib(14.56), 7, 5, 40, 320),
    Card("A10G", "NVIDIA A10G", _gib(22.06), 8, 6, 80, 600),
    Card("V100-16GB", "Tesla V100-SXM2-16GB", _gib(15.77), 7, 0, 80, 900),
    Card("V100-32GB", "Tesla V100-SXM2-32GB", _gib(31.73), 7, 0, 80, 900),
    Card("A40", "NVIDIA A40", _gib(44.34), 8, 6, 84, 696),
    Card("A6000", "NVIDIA RTX A6000", _gib(47.4), 8, 6, 84, 768),
    Card("L40S", "NVIDIA L40S", _gib(44.4), 8, 9, 142, 864),
    Card("3090", "NVIDIA GeForce RTX 3090", _gib(23.57), 8, 6, 82, 936),
    Card("4090", "NVIDIA GeForce RTX 4090", _gib(23.52), 8, 9, 128, 1008),
    Card("5090", "NVIDIA GeForce RTX 5090", _gib(31.36), 12, 0, 170, 1792),
    Card("A100-40GB", "NVIDIA A100-SXM4-40GB", _gib(39.49), 8, 0, 108, 1555),
    Card("A100-PCIe-40GB", "NVIDIA A100-PCIE-40GB", _gib(39.49), 8, 0, 108, 1555),
    Card("A100-PCIe-80GB", "NVIDIA A100 80GB PCIe", _gib(79.25), 8, 0, 108, 1935),
    Card("H100-PCIe", "NVIDIA H100 PCIe", _gib(79.19), 9, 0, 114, 2000),
    Card("H100-NVL", "NVIDIA H100 NVL", _gib(93.1), 9, 0, 132, 3900),
    Card("H200-NVL", "NVIDIA H200 NVL", _gib(139.8), 9, 0, 132, 4800),
    # MIG slices, under the names that vLLM's pipeline has for them.
    Card("H200-18GB", "NVIDIA H200 MIG 1g.18gb", _gib(16), 9, 0, 16, 600),
    Card("H200-35GB", "NVIDIA H200 MIG 1g.35gb", _gib(32.5), 9, 0, 26, 1200),
    Card("H200-MIG-2g.35gb", "NVIDIA H200 MIG 2g.35gb", _gib(32.5), 9, 0, 32, 1200),
)
_SIZED = re.compile(r"(.*):\s*(\d{1,4}(?:\.\d+)?) ?GiB", re.IGNORECASE)
_SLICE = re.compile(r"\bMIG\b.*", re.IGNORECASE)
# The words that tell no two cards apart. A card is an SXM one unless it says otherwise.
_FILLER = re.compile(r"NVIDIA|TESLA|GEFORCE|RTX|AMD|INSTINCT|OAM|SXM\d?|HBM\dE?")
_LONGEST_NAME = 60


def _words(name: str) -> list[str]:
    return re.findall(r"[A-Za-z0-9]+(?:\.[A-Za-z0-9]+)*", name)


def _key(name: str) -> frozenset[str]:
    return frozenset(word for word in _words(name.upper()) if not _FILLER.fullmatch(word))


_BY_KEY = {_key(name): card for card in (*CARDS.values(), *_OTHERS) for name in (card.name, card.product)}


def card_named(name: str, memory: int | None = None) -> Card | None:
    """Takes `h200`, a log's `NVIDIA H200 MIG 1g.18gb`, or any name with a size, such as `4090:24GiB`.

    `memory` is the bytes that a log shows, which win over ours. A card whose memory nobody tells is None.
    """
    if sized := _SIZED.fullmatch(name.strip()):
        name, memory = sized[1], memory or _gib(float(sized[2]))
    if ":" in name or not _key(name):
        return None
    card = _BY_KEY.get(_key(name))
    if memory is None:
        return card
    size = round(memory / 2**30, 2)  # as logs print it
    if size <= 0:
        return None
    if card and card.memory == _gib(size):
        return card
    card = card or _unlisted(name)
    return replace(card, name=f"{card.name}:{size:g}GiB", memory=_gib(size))


def _unlisted(name: str) -> Card:
    """A slice has the architecture of the card that it is cut from. Of any other card we know nothing."""
    plain = " ".join(_words(name))[:_LONGEST_NAME].strip()
    like = _BY_KEY.get(_key(_SLICE.sub("", name))) or Card("", "", 0, 8, 0, 108, 2039, is_known=False)
    return replace(like, name=plain.replace(" ", "-"), product=plain)
