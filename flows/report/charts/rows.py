"""Charts with a row for each name: estimates with their intervals, and the parts of a whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

from trendlink.flows.report.charts.drawing import (
    BLUE,
    GREY,
    INK,
    LINE,
    SHAPES,
    WIDTH,
    Axis,
    Drawing,
    Mark,
    text_width,
    wrapped,
)

MOST_IN_PANEL = 45  # rows, so that a panel fits on a page
MOST_UNDER_ONE_AXIS = 20  # more rows have its labels above them too
DOT, STRESSED, EARLIER = Mark(), Mark(INK, SHAPES[1]), Mark(GREY, SHAPES[2], hollow=True)
RULE, BAR = Mark(GREY, None, stroke="4 3"), Mark(BLUE, None, stroke="")
_NAME_WIDTH = 140


@dataclass(frozen=True)
class Estimate:
    name: str
    value: float | None
    lower: float | None = None
    upper: float | None = None
    text: str = ""  # written in a column on the right; without a value, in its place
    stressed: bool = False
    earlier: float | None = None


def intervals(
    rows: Sequence[Estimate], label: str, legend: Sequence[tuple[Mark, str]] = (), rule: float | None = None
) -> list[Drawing]:
    """Many rows continue in further panels, on the same axis. `rule` is the place of an upright line."""
    axis = Axis.around([rule, *(v for row in rows for v in (row.value, row.lower, row.upper, row.earlier))])
    size = ceil(len(rows) / ceil(len(rows) / MOST_IN_PANEL))
    left = max(_left_edge([row.name for row in rows]), text_width(axis.labels[0]) / 2)
    texts = [row.text for row in rows if row.value is not None]
    right = (
        WIDTH - 8 - max(text_width(axis.labels[-1]) / 2, *(1.1 * text_width(text) for text in [*texts, ""]))
    )

    def place(value: float) -> float:
        return left + axis.share(value) * (right - left)

    panels = []
    for first in range(0, len(rows), size):
        top, own = 20 * (size > MOST_UNDER_ONE_AXIS), rows[first : first + size]
        drawing = Drawing(height=top)
        heights = list(
            _name_rows(drawing, [row.name for row in own], left, [row.stressed for row in own], 19)
        )
        bottom, placed = drawing.height, list(zip(own, heights, strict=True))
        axis.draw_level(drawing, left, right, top, bottom, above=top > 0)
        if rule is not None:
            drawing.path(f"M{place(rule):.1f} {top}V{bottom:.0f}", GREY, 1.2, "4 3")
        ends = [
            (row.lower, row.upper, y) for row, y in placed if row.lower is not None and row.upper is not None
        ]
        drawing.path("".join(f"M{place(a):.1f} {y:.0f}H{place(b):.1f}" for a, b, y in ends), BLUE, 1.6)
        drawing.markers([(place(row.earlier), y) for row, y in placed if row.earlier is not None], EARLIER)
        for mark in (DOT, STRESSED):
            marked = [(row.value, y) for row, y in placed if row.stressed == (mark is STRESSED)]
            drawing.markers([(place(value), y) for value, y in marked if value is not None], mark)
        for row, y in placed:
            if row.text:
                drawing.text(WIDTH - 2, y, row.text, "end", row.stressed)
        drawing.paragraph(label, anchor="middle")
        drawing.legend(legend)
        panels.append(drawing)
    return panels


def shares(rows: Sequence[tuple[str, Sequence[tuple[float, str]]]], parts: Sequence[str]) -> Drawing:
    """Each row has a name, and for each part its size and text. The parts go from light to dark."""
    drawing, names = Drawing(), [name for name, _ in rows]
    left, depths = _left_edge(names), [k / max(len(parts) - 1, 1) for k in range(len(parts))]
    for (_, own), y in zip(rows, _name_rows(drawing, names, left, [False] * len(rows), 30), strict=True):
        x, total = left, sum(size for size, _ in own) or 1
        for (size, text), depth in zip(own, depths, strict=True):
            width = size / total * (WIDTH - 2 - left)
            drawing.box(x, y - 12, width, 24, _blue(depth))
            if text_width(text) + 2 <= width:
                drawing.text(x + width / 2, y, text, "middle", extra=" fill='#fff'" if depth > 0.55 else "")
            x += width
    drawing.legend((_blue(depth), part) for depth, part in zip(depths, parts, strict=True))
    return drawing


def presence(cycles: Sequence[str], sets: Sequence[tuple[Sequence[str], int, str]]) -> Drawing:
    """A column for each set of items, as wide as they are many. A set has its cycles, size and text."""
    drawing, total = Drawing(), sum(size for _, size, _ in sets)
    x = left = _left_edge(cycles)
    heights = dict(zip(cycles, _name_rows(drawing, cycles, left, [False] * len(cycles), 26), strict=True))
    for own, size, text in sets:
        width, is_common = size / total * (WIDTH - 2 - left), len(own) > 1
        for y in (heights[cycle] for cycle in own):
            drawing.box(x, y - 11, width, 22, _blue(is_common))
            if text_width(text) + 2 <= width:
                drawing.text(x + width / 2, y, text, "middle", extra=" fill='#fff'" if is_common else "")
        x += width
    return drawing


def _blue(depth: float) -> str:
    return "#" + "".join(f"{round(a + depth * (b - a)):02x}" for a, b in ((222, 5), (235, 62), (247, 120)))


def _left_edge(names: Sequence[str]) -> float:
    return 12 + 1.1 * max(text_width(line) for name in names for line in wrapped(name, _NAME_WIDTH))


def _name_rows(
    drawing: Drawing, names: Sequence[str], left: float, bold: Sequence[bool], least: float
) -> Iterator[float]:
    """Write the names from the top, and give the height of each row's middle."""
    for name, is_bold in zip(names, bold, strict=True):
        lines = wrapped(name, _NAME_WIDTH)
        height = max(least, len(lines) * LINE + 4)
        middle = drawing.height + height / 2
        for k, line in enumerate(lines):
            drawing.text(left - 10, middle + (k - (len(lines) - 1) / 2) * LINE, line, "end", is_bold)
        drawing.height += height
        yield middle
