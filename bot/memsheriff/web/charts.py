"""The charts, drawn by pygal as SVG with no style or script of its own, so the page's policy can be strict.

Text in a scaled SVG would be too small on a phone, so each chart is drawn at two widths.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup

from memsheriff.model.series import Ending
from memsheriff.text.document import Link
from memsheriff.text.figures import amount, level, signed
from memsheriff.web.views.memory import PARTS, MemoryPicture
from memsheriff.web.views.series import SeriesDetail

ENDINGS = {
    Ending.PASSED: "Passed",
    Ending.OUT_OF_MEMORY: "Out of memory",
    Ending.FAILED: "Failed",
    Ending.UNKNOWN: "No result",
}
_DOTS = {
    Ending.PASSED: "dot",
    Ending.OUT_OF_MEMORY: "dot fails",
    Ending.FAILED: "dot other",
    Ending.UNKNOWN: "dot other",
}
_GIB, _MIB = 2**30, 2**20
_NARROW = 340
_TICK_GAP = 110  # pixels
_MOSTLY = 0.7
_LABEL_ROWS, _LABEL_HEIGHT, _LETTER = 3, 15, 6.6
_SMALLEST_SHIFT = 0.04  # of the axis. A far failure line is left out, if it would flatten shifts below this
_PLAIN = {"css": [], "js": [], "show_legend": False, "no_prefix": True, "margin": 6, "spacing": 6}


class _Mark(NamedTuple):
    """A change between two positions of a series."""

    start: int
    end: int
    text: str
    url: str | None
    tone: str


def leaves_out_weights(picture: MemoryPicture) -> bool:
    """Weights that fill the card and do not move would squeeze all that did shift into a corner."""
    sizes = {bar.parts["weights"].bytes if "weights" in bar.parts else 0 for bar in picture.bars}
    whole = max(sum(part.bytes for part in bar.parts.values()) for bar in picture.bars)
    return len(sizes) == 1 and min(sizes) > _MOSTLY * whole


def memory(picture: MemoryPicture) -> Markup:
    bars = picture.bars[::-1]  # pygal draws the first at the bottom
    hidden = {"weights"} if leaves_out_weights(picture) else set()
    sizes = {
        name: [
            max(0, bar.parts[name].bytes) / _GIB if name in bar.parts.keys() - hidden else 0 for bar in bars
        ]
        for name in PARTS
    }
    before_cache = list(PARTS)[: list(PARTS).index("kv_cache_available")]
    starts = [sum(sizes[name][place] for name in before_cache) for place in range(len(bars))]
    needs = [(bar.kv_cache_needed or 0) / _GIB for bar in bars]
    longest = max(*map(sum, zip(*sizes.values(), strict=True)), *map(sum, zip(starts, needs, strict=True)))

    def chart(width: int) -> Any:
        drawn = pygal.HorizontalStackedBar(
            **_PLAIN,
            width=width,
            height=30 + 42 * len(bars),
            range=(0, longest),
            max_scale=width // 70,
            truncate_label=-1,
        )
        drawn.x_labels = [bar.title for bar in bars]
        drawn.value_formatter = lambda value: f"{value:g}"
        for name, values in sizes.items():
            drawn.add(name, values)
        return drawn

    def mark_the_need(drawn: Any, layer: Any) -> None:
        rects = [rect for rect in drawn.nodes["plot"].iter("rect") if "reactive" in rect.get("class", "")]
        for rect, start, need in zip(rects, starts, needs, strict=False):
            if need:  # a horizontal chart's values are its `y`
                left, right = drawn.view.y(start), drawn.view.y(start + need)
                top, height = float(rect.get("y")) - 1, float(rect.get("height")) + 2
                drawn.svg.node(
                    layer, "rect", class_="needed", x=left, y=top, width=right - left, height=height
                )

    label = "Memory by use, in GiB. The table that follows has the figures."
    return _at_both_widths(800, chart, mark_the_need, "memory", label)


def shows_failure_lines(series: SeriesDetail) -> bool:
    values = [point.value for point in series.points]
    if not (lines := _failure_lines(series)):
        return False
    span = max(values) - min(values)
    return not series.moves or span >= _SMALLEST_SHIFT * (max(values) - min(lines))


def _failure_lines(series: SeriesDetail) -> list[float]:
    return [point.failure_line for point in series.points if point.failure_line is not None]


def history(series: SeriesDetail, wide: int = 1160) -> Markup:
    points, has_lines = series.points, shows_failure_lines(series)
    values = [*(point.value for point in points), *(_failure_lines(series) if has_lines else [])]
    unit, name = (1, "") if not series.is_size else (_GIB, " GiB") if max(values) >= _GIB else (_MIB, " MiB")
    room = max((max(values) - min(values)) * 0.12, abs(max(values)) * 0.01) or 1
    first, last = points[0].position, max(points[-1].position, points[0].position + 1)
    marks = _marks(series)
    if points[-1].position == series.position:  # a job that fails early leaves no point at its culprit
        last = max([last, *(breakage.position or 0 for breakage in series.breakages)])

    def chart(width: int) -> Any:
        drawn = pygal.XY(
            **_PLAIN,
            width=width,
            height=max(250, width * 0.29),
            margin_top=min(len(marks), _LABEL_ROWS) * _LABEL_HEIGHT + 6,
            margin_right=14,
            range=((min(values) - room) / unit, (max(values) + room) / unit),
            xrange=(first, last),
            max_scale=7,
            show_dots=False,
            truncate_label=-1,
        )
        drawn.value_formatter = lambda value: f"{round(value, 3):,.12g}{name}"
        # A rerun is later than its commit.
        dated = [point for point in points if not point.is_rerun] or points
        ticks = dated[:1]
        for point in dated:
            if (point.position - ticks[-1].position) / (last - first) * width >= _TICK_GAP:
                ticks.append(point)
        is_brief = len({point.at.date() for point in points if point.at}) < len(ticks)
        drawn.x_labels = [
            {"value": p.position, "label": p.commit[:7] if is_brief or not p.at else f"{p.at.day} {p.at:%b}"}
            for p in ticks
        ]
        drawn.add("value", [(point.position, point.value / unit) for point in points])
        return drawn

    def annotate(drawn: Any, layer: Any) -> None:
        if has_lines:
            _draw_failure_lines(drawn, layer, series, unit)
        _draw_marks(drawn, layer, marks, first, last)
        for point in points:
            if drawn.width <= _NARROW and point.result is Ending.PASSED and point is not points[-1]:
                continue
            x, y = drawn.view((point.position, point.value / unit))
            link = _link(drawn, layer, point.url, tabindex="-1")
            label = f"{amount(point.value, series.is_size)} at {point.commit[:10]}, build {point.build}"
            drawn.svg.node(link, "title").text = f"{label}: {ENDINGS[point.result].lower()}"
            style = _DOTS[point.result]
            radius = 2.2 if point.result is Ending.PASSED else 3.5
            drawn.svg.node(link, "circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r=radius, class_=style)

    label = "The reading over commits, oldest first. The tables that follow have the figures."
    return _at_both_widths(wide, chart, annotate, "history", label)


def _draw_failure_lines(drawn: Any, layer: Any, series: SeriesDetail, unit: int) -> None:
    """Each point's own, from halfway to the point before it to halfway to the next."""
    node, view, points = drawn.svg.node, drawn.view, series.points
    middles = (view.x((one.position + other.position) / 2) for one, other in pairwise(points))
    spans = pairwise([0, *middles, view.width])
    lined = [
        (point, left, right, view.y(point.failure_line / unit))
        for point, (left, right) in zip(points, spans, strict=True)
        if point.failure_line is not None
    ]
    areas = (f"M{left:.1f} {y:.1f} H{right:.1f} V{view.height} H{left:.1f} Z" for _, left, right, y in lined)
    node(layer, "path", d=" ".join(areas), class_="danger")
    for is_estimate, style in ((True, "limit estimated"), (False, "limit")):
        own = [
            f"M{left:.1f} {y:.1f} H{right:.1f}" for p, left, right, y in lined if p.is_estimate == is_estimate
        ]
        if own:
            node(layer, "path", d=" ".join(own), class_=style)
    newest, _, right, y = lined[-1]
    label = f"needs {'about ' * newest.is_estimate}{level(newest.failure_line or 0, series.is_size)}"
    node(layer, "text", x=max(0, right - len(label) * _LETTER), y=y - 6, class_="limit-label").text = label


def _marks(series: SeriesDetail) -> list[_Mark]:
    shifts = (
        _Mark(
            shift.last_good,
            shift.first_changed,
            f"{shift.label}  {signed(shift.after - shift.before, series.is_size)}",
            shift.url,
            "worse" if shift.is_worse else "better",
        )
        for shift in series.moves
    )
    breakages = (
        _Mark(one.position - 1, one.position, f"{one.label}  broke the test", one.url, "bad")
        for one in series.breakages
        if one.position is not None
    )
    return sorted((*shifts, *breakages), key=lambda mark: mark.end)


def _draw_marks(drawn: Any, layer: Any, marks: list[_Mark], first: int, last: int) -> None:
    node, view = drawn.svg.node, drawn.view
    free_from = [-1000.0] * _LABEL_ROWS
    for mark in (mark for mark in marks if first < mark.end and mark.start < last):
        start, x, text = view.x(max(first, mark.start)), view.x(min(last, mark.end)), mark.text
        left = max(-40, min(x - len(text) * _LETTER / 2, view.width - len(text) * _LETTER))
        row = next((row for row, free in enumerate(free_from) if free < left), None)
        group, top = node(layer, class_=f"move {mark.tone}"), 0
        if row is not None:  # the table below lists a shift that has no room for its label
            free_from[row], top = left + len(text) * _LETTER + 6, -row * _LABEL_HEIGHT
            node(_link(drawn, group, mark.url), "text", x=left, y=top - 4).text = text
        node(group, "rect", x=start, y=0, width=x - start, height=view.height)
        node(group, "path", d=f"M{x} {top} V{view.height}")


def _link(drawn: Any, parent: Any, address: str | None, **attributes: str) -> Any:
    if not (url := Link("", address).url):
        return drawn.svg.node(parent)
    link = drawn.svg.node(parent, "a", **attributes)
    link.set("href", url)
    return link


def _is_for_pygals_script(node: Any, parent: Any) -> bool:
    if node.tag == "title":
        return bool(parent.tag != "a")
    return not isinstance(node.tag, str) or node.tag in ("defs", "desc") or "style" in node.attrib


def _at_both_widths(
    wide: int, chart: Callable[[int], Any], annotate: Callable[[Any, Any], None], kind: str, label: str
) -> Markup:
    def render(width: int, size: str) -> str:
        drawn = chart(width)

        def finish(root: Any) -> Any:
            annotate(drawn, drawn.nodes["overlay"])
            for parent in list(root.iter()):
                for child in list(parent):
                    if _is_for_pygals_script(child, parent):
                        parent.remove(child)
            root.attrib.pop("id", None)
            root.attrib.update({"class": f"chart {kind} {size}", "role": "group", "aria-label": label})
            return root

        drawn.add_xml_filter(finish)
        return str(drawn.render(is_unicode=True, disable_xml_declaration=True))

    return Markup(render(wide, "wide") + render(_NARROW, "narrow"))
