"""Memory over time as one HTML file, drawn from a snapshot. It has no script, and loads nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from memsheriff_probes.probes import wording
from memsheriff_probes.probes.result import ProbeResult, Use
from memsheriff_probes.probes.snapshot import GROWTH, Record

_COLUMNS = 900
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 900, 340, 76, 22, 34
_SITES_SHOWN = 15
_UNKNOWN = "tensors"  # a real card's snapshot does not say what a tensor is for
_COLOURS = {
    Use.WEIGHTS.value: "#0072b2",
    Use.OPTIMIZER_STATE.value: "#009e73",
    Use.GRADIENTS.value: "#cc79a7",
    Use.OPTIMIZER_TEMPORARIES.value: "#56b4e9",
    Use.ACTIVATIONS.value: "#e69f00",
    _UNKNOWN: "#0072b2",
}
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem; overflow-wrap: anywhere } h2 { font-size: 1.05rem; margin-top: 1.6rem }
svg { width: 100%; height: auto } text { font-size: 12px; fill: currentColor }
.limit { stroke: #d55e00; stroke-width: 2; stroke-dasharray: 6 4 }
.key { display: flex; flex-wrap: wrap; gap: .2rem 1.2rem; list-style: none; padding: 0 }
.key i { display: inline-block; width: .8em; height: .8em; margin-right: .4em }
table { border-collapse: collapse; width: 100% } code { font-size: .88em; overflow-wrap: anywhere }
th, td { text-align: left; padding: .2rem .8rem .2rem 0; border-bottom: 1px solid #8884 }
th:first-child, td:first-child { text-align: right; white-space: nowrap }
"""
_RESERVED = "#8884"


class Moment(NamedTuple):
    held: dict[str, int]  # by use
    reserved: int

    @property
    def total(self) -> int:
        return sum(self.held.values())


def moments(snapshot: Record, columns: int = _COLUMNS) -> list[Moment]:
    """The fullest moment of each stretch of the history, so that no peak is lost."""
    device, trace = max(enumerate(snapshot.get("device_traces") or [()]), key=lambda each: len(each[1]))
    events = [event for event in trace if event["action"] in ("alloc", "free_completed", *GROWTH)]
    segments = [segment for segment in snapshot["segments"] if segment.get("device", 0) == device]
    # A history may start late. What was there by then is the final state, less all that happened.
    blocks = (block for segment in segments for block in segment["blocks"] if block["state"] != "inactive")
    signs = {"alloc": 1, "free_completed": -1}
    earlier = sum(block.get("requested_size") or block["size"] for block in blocks)
    total = max(0, earlier - sum(signs.get(event["action"], 0) * event["size"] for event in events))
    reserved = sum(segment["total_size"] for segment in segments)
    reserved -= sum(GROWTH.get(event["action"], 0) * event["size"] for event in events)
    held, uses = Counter({_UNKNOWN: total}), {}
    fullest = {0: (total, Moment(dict(held), reserved))}
    for index, event in enumerate(events, 1):
        if event["action"] == "alloc":
            uses[event["addr"]] = event["category"] if event.get("category") in _COLOURS else _UNKNOWN
        change = signs.get(event["action"], 0) * event["size"]
        held[uses.get(event["addr"], _UNKNOWN)] += change
        total += change
        reserved += GROWTH.get(event["action"], 0) * event["size"]
        column = index * min(columns, len(events) + 1) // (len(events) + 1)
        if column not in fullest or total >= fullest[column][0]:
            fullest[column] = total, Moment(dict(held), reserved)
    return [moment for _, moment in fullest.values()]


def picture(snapshot: Record, result: ProbeResult) -> str:
    found, series = result.measurement, moments(snapshot)
    peak = max(series, key=lambda moment: moment.total)
    uses = [use for use in _COLOURS if any(moment.held.get(use) for moment in series)]
    keys = [(_COLOURS[u], f"{u.replace('_', ' ')}: {wording.size(peak.held.get(u, 0))}") for u in uses]
    keys.append((_RESERVED, "reserved by the allocator"))
    rows = "".join(
        f"<tr><td>{wording.size(site.bytes)}</td><td><code>{escape(wording.where(site.place))}</code></td>"
        f"<td><code>{escape(site.place.statement or site.place.function)}</code></td></tr>"
        for site in found.sites[:_SITES_SHOWN]
        if site.bytes
    )
    room = found.fit.capacity - found.fit.outside if found.fit else None
    title = escape(
        f"{result.probe}, {wording.SOURCES[result.source]}" + (f" ({result.card})" * bool(result.card))
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<main><h1>{title}</h1>
<p>{_with_code(wording.summary(result))}</p>
<svg viewBox="0 0 {_LEFT + _WIDTH + 4} {_TOP + _HEIGHT + _BOTTOM}" role="img" aria-label="Memory over time">
{"".join(_chart(series, uses, room))}</svg>
<h2>At the peak</h2>
<ul class="key">{"".join(f'<li><i style="background:{colour}"></i>{name}</li>' for colour, name in keys)}</ul>
<table><tr><th>Size</th><th>Line</th><th>Allocation</th></tr>{rows}</table>
{"".join(f"<p>{_with_code(note)}</p>" for note in found.notes)}
</main></html>
"""


def _chart(series: Sequence[Moment], uses: Sequence[str], room: int | None) -> Iterator[str]:
    highest = max(1024, *(max(moment.total, moment.reserved) for moment in series))
    shows_room = room is not None and 0 < room < 3 * highest  # or the run would be a flat line
    ceiling = max(highest, room if room and shows_room else 0) * 1.04
    step = _WIDTH / len(series)

    def y(size: float) -> float:
        return round(_TOP + _HEIGHT * (1 - size / ceiling), 1)

    def area(sizes: Sequence[int], colour: str) -> str:
        stairs = "".join(f"V{y(size)}H{_LEFT + step * (n + 1):.1f}" for n, size in enumerate(sizes))
        return f'<path fill="{colour}" d="M{_LEFT} {y(0)}{stairs}V{y(0)}Z"/>'

    tick = 2 ** (int(ceiling / 4).bit_length() - 1)
    for size in range(0, int(ceiling), tick):
        label = wording.size(size).replace(".00", "") if size else "0"
        yield f'<path stroke="#8883" d="M{_LEFT} {y(size)}h{_WIDTH}"/>'
        yield f'<text x="{_LEFT - 6}" y="{y(size) + 4}" text-anchor="end">{label}</text>'
    yield area([moment.reserved for moment in series], _RESERVED)
    for count in range(len(uses), 0, -1):  # each lower layer is painted over those above it
        sizes = [sum(moment.held.get(use, 0) for use in uses[:count]) for moment in series]
        yield area(sizes, _COLOURS[uses[count - 1]])
    if room and shows_room:
        yield f'<path class="limit" d="M{_LEFT} {y(room)}h{_WIDTH}"/>'
        yield f'<text x="{_LEFT + 4}" y="{y(room) - 5}">the card has {wording.size(room)} for torch</text>'
    index = max(range(len(series)), key=lambda n: series[n].total)
    x, top = round(_LEFT + step * (index + 0.5), 1), series[index].total
    yield f'<path stroke="currentColor" d="M{x} {y(top)}V{_TOP - 6}"/>'
    side = "end" if index > len(series) / 2 else "start"
    yield f'<text x="{x}" y="{_TOP - 10}" text-anchor="{side}">peak {wording.size(top)}</text>'
    yield f'<text x="{_LEFT}" y="{y(0) + 22}">allocations and frees, in their order →</text>'


def _with_code(sentence: str) -> str:
    pieces = escape(sentence).split("`")
    return "".join(f"<code>{piece}</code>" if index % 2 else piece for index, piece in enumerate(pieces))
