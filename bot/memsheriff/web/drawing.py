"""The geometry of the marks that are too small to be charts: trend lines, and the strip's shading."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

_TREND_WIDTH, _TREND_HEIGHT = 88, 22
_FLAT = 0.05  # a smaller share of the value never fills the height, so that noise looks like noise
_MOST_CELLS = 100  # more commits than this are drawn as bands


class Band(NamedTuple):
    first: int  # a position in the strip
    length: int
    shade: float


def trend(values: Sequence[float]) -> str:
    if len(values) < 2:
        return ""
    middle = (max(values) + min(values)) / 2
    span = max(max(values) - min(values), _FLAT * abs(middle)) or 1
    step = _TREND_WIDTH / (len(values) - 1)
    heights = (_TREND_HEIGHT / 2 - (value - middle) / span * (_TREND_HEIGHT - 4) for value in values)
    return " ".join(f"{index * step:.1f},{height:.1f}" for index, height in enumerate(heights))


def bands(chances: Sequence[float]) -> list[Band]:
    """An even belief is pale but visible, however long the range, and a sure one is solid."""
    most = max(chances, default=0) or 1
    shades = [round((chance / most) ** 0.6 * (0.25 + 0.75 * min(1, most) ** 0.5), 2) for chance in chances]
    if len(shades) <= _MOST_CELLS:
        return [Band(place, 1, shade) for place, shade in enumerate(shades, 1)]
    found, place = [], 1
    for shade, alike in groupby(shades):
        found.append(Band(place, length := len(list(alike)), shade))
        place += length
    return found
