"""Figures over the cycles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from trendlink.flows.report.charts.drawing import (
    COLOURS,
    GREY,
    LINE,
    SHAPES,
    SMALL_WIDTH,
    WIDTH,
    Axis,
    Drawing,
    Mark,
    text_width,
    wrapped,
)

MOST_LINES = len(SHAPES)
_HALO = " stroke='#fff' stroke-width='3' paint-order='stroke'"


@dataclass(frozen=True)
class Point:
    value: float
    lower: float | None = None
    upper: float | None = None
    text: str = ""  # written beside it
    hollow: bool = False


@dataclass(frozen=True)
class Line:
    name: str
    points: Mapping[str, Point]  # by cycle
    mark: Mark | None = None  # by default the next colour and shape


def axis_of(lines: Sequence[Line], least_span: float, steps: int = 5, zero: bool = False) -> Axis:
    ends = [end for line in lines for p in line.points.values() for end in (p.value, p.lower, p.upper)]
    return Axis.around([*ends, 0 if zero else None], steps, least_span)


def over_cycles(
    lines: Sequence[Line],
    cycles: Mapping[str, str],
    axis: Axis,
    *,
    title: str = "",
    small: bool = False,
    bridges: Sequence[str] = (),
) -> Drawing:
    """`cycles` has each one's label. No line leads to a bridge, which is no later time."""
    drawing = Drawing(SMALL_WIDTH if small else WIDTH)
    if title:
        drawing.paragraph(title, bold=small)
    has_texts = any(point.text for line in lines for point in line.points.values())
    top = drawing.height + (22 if has_texts else 12)
    bottom, right = top + (90 if small else 190), drawing.width - 2
    left = axis.draw_upright(drawing, right, top, bottom)
    places = _places(list(cycles), left, right)

    def height(value: float) -> float:
        return bottom - axis.share(value) * (bottom - top)

    if axis.ticks[0] <= 0 <= axis.ticks[-1]:
        drawing.path(f"M{left:.0f} {height(0):.1f}H{right:.0f}", GREY)
    marks = [
        line.mark or Mark(COLOURS[k % MOST_LINES], SHAPES[k % MOST_LINES], stroke="")
        for k, line in enumerate(lines)
    ]
    with_bars = [line for line in lines if any(p.lower is not None for p in line.points.values())]
    for line, mark in zip(lines, marks, strict=True):
        # Side by side, so that the bars of one cycle do not hide each other.
        shift = 4 * (with_bars.index(line) - (len(with_bars) - 1) / 2) if line in with_bars else 0
        points = [
            (places[cycle] + shift, line.points[cycle], cycle) for cycle in cycles if cycle in line.points
        ]
        joined = "".join(
            f"{'L' if k and cycle not in bridges else 'M'}{x:.1f} {height(p.value):.1f}"
            for k, (x, p, cycle) in enumerate(points)
        )
        drawing.path(joined, mark.colour, 1.8, mark.stroke or "")
        bars = [(x, p.lower, p.upper) for x, p, _ in points if p.lower is not None and p.upper is not None]
        drawing.path(
            "".join(f"M{x:.1f} {height(a):.1f}V{height(b):.1f}" for x, a, b in bars), mark.colour, 1.2
        )
        for hollow in (False, True):
            spots = [(x, height(p.value)) for x, p, _ in points if p.hollow == hollow]
            drawing.markers(spots, replace(mark, hollow=hollow))
        written = [(x, p) for x, p, _ in points if p.text]
        for k in _fitting([x for x, _ in written], [p.text for _, p in written], drawing.width):
            x, point = written[k]
            above = min(height(point.value) - 4, height(point.value if point.upper is None else point.upper))
            drawing.text(_inside(x, point.text, drawing.width), above - 9, point.text, "middle", extra=_HALO)
    _name_cycles(drawing, list(places.values()), list(cycles.values()), bottom, small)
    if len(lines) > 1 and not small:
        drawing.legend((mark, line.name) for line, mark in zip(lines, marks, strict=True))
    return drawing


def _places(cycles: Sequence[str], left: float, right: float) -> dict[str, float]:
    """Years lie as far apart as they are. Other cycles lie evenly."""
    times = [int(cycle) for cycle in cycles if len(cycle) == 4 and cycle.isdecimal()]
    if len(times) < len(cycles) or any(later <= earlier for earlier, later in pairwise(times)):
        times = list(range(len(cycles)))
    margin, span = max((right - left) / len(cycles) / 2, 18), max(times[-1] - times[0], 1)
    return {
        cycle: left + margin + (time - times[0]) / span * (right - left - 2 * margin)
        for cycle, time in zip(cycles, times, strict=True)
    }


def _inside(x: float, text: str, width: float) -> float:
    return min(max(x, text_width(text) / 2), width - text_width(text) / 2)


def _fitting(places: Sequence[float], texts: Sequence[str], width: float) -> list[int]:
    """The texts that have room side by side: the last, the first, and then others from the right."""
    chosen: list[int] = []
    middles = [_inside(x, text, width) for x, text in zip(places, texts, strict=True)]
    for k in sorted(range(len(texts)), key=lambda k: (0 < k < len(texts) - 1, -k)):
        if all(abs(middles[k] - middles[j]) >= (text_width(texts[k] + texts[j])) / 2 + 2 for j in chosen):
            chosen.append(k)
    return sorted(chosen)


def _name_cycles(drawing: Drawing, places: list[float], names: list[str], bottom: float, small: bool) -> None:
    """Level where they fit, and else upright. A small chart names only those for which it has room."""
    room = min([later - earlier for earlier, later in pairwise(places)], default=drawing.width / 2) - 3
    drawing.path("".join(f"M{x:.1f} {bottom:.0f}v4" for x in places), GREY)
    drawing.height = bottom + 8
    if small or all(text_width(word) <= room for name in names for word in name.split()):
        blocks = [wrapped(name, max(room, 60) if small else room) for name in names]
        widest = [max(block, key=text_width) for block in blocks]
        for k in _fitting(places, widest, drawing.width):
            for n, line in enumerate(blocks[k]):
                drawing.text(
                    _inside(places[k], widest[k], drawing.width), bottom + 13 + n * LINE, line, "middle"
                )
            drawing.height = max(drawing.height, bottom + 8 + len(blocks[k]) * LINE)
        return
    for x, name in zip(places, names, strict=True):
        block = wrapped(name, max(110, text_width(name) * 1.3 / max(room // LINE, 1)))
        for n, line in enumerate(block):
            across = x + (n - (len(block) - 1) / 2) * LINE
            drawing.text(
                across,
                bottom + 7,
                line,
                "end",
                extra=f" transform='rotate(-90 {across:.0f} {bottom + 7:.0f})'",
            )
            drawing.height = max(drawing.height, bottom + 10 + text_width(line))
