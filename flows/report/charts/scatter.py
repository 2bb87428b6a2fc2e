"""The common items' parameters against their earlier values."""

from collections.abc import Sequence
from typing import NamedTuple

from trendlink.flows.report.charts.drawing import (
    BLUE,
    GREY,
    LINE,
    RED,
    SHAPES,
    WIDTH,
    Axis,
    Drawing,
    Mark,
    text_width,
)
from trendlink.flows.report.charts.rows import RULE
from trendlink.flows.report.language import ntr, tr

MOST_NAMES = 8
_USED, _LEFT_OUT = (
    Mark(BLUE, "m-2.5 0a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0", hollow=True),
    Mark(RED, SHAPES[3]),
)


class Item(NamedTuple):
    name: str
    before: float
    now: float
    used: bool


def against_earlier(items: Sequence[Item], before: str, now: str) -> Drawing:
    """Those that are left out, and then those furthest from the diagonal, are named where there is room."""
    # An item with almost no slope can have a difficulty of 50, so the link's items set the axes.
    core = [value for item in [each for each in items if each.used] or items for value in item[1:3]]
    reach = max(max(core) - min(core), 0.5) / 4
    shown = [item for item in items if all(min(core) - reach <= v <= max(core) + reach for v in item[1:3])]
    axis, drawing = Axis.around([value for item in shown for value in item[1:3]], 6, 0.5), Drawing()
    drawing.paragraph(now)
    top, right = drawing.height + 10, WIDTH - 6 - text_width(axis.labels[-1]) / 2
    bottom = top + 270
    left = axis.draw_upright(drawing, right, top, bottom)
    axis.draw_level(drawing, left, right, top, bottom)
    drawing.path(f"M{left:.0f} {bottom:.0f}L{right:.0f} {top:.0f}", GREY, 1, "4 3")
    places = {
        item: (
            left + axis.share(item.before) * (right - left),
            bottom - axis.share(item.now) * (bottom - top),
        )
        for item in shown
    }
    for mark in (_USED, _LEFT_OUT):
        drawing.markers([place for item, place in places.items() if item.used == (mark is _USED)], mark)
    taken = [(x - 3, x + 3, y, 3.0) for x, y in places.values()]  # left, right, middle and half the height
    for item in sorted(shown, key=lambda item: (item.used, -abs(item.now - item.before)))[:MOST_NAMES]:
        (x, y), width = places[item], text_width(item.name)
        starts = [x - 8 - width, x + 8]
        for start in starts if item.now > item.before else reversed(starts):
            clash = any(a < start + width and start < b and abs(y - c) < LINE / 2 + d for a, b, c, d in taken)
            if not clash and left < start < WIDTH - width and y < bottom - 5:
                drawing.text(start, y, item.name) if start > x else drawing.text(x - 8, y, item.name, "end")
                taken.append((start, start + width, y, LINE / 2))
                break
    drawing.paragraph(before, anchor="middle")
    kinds = [(_USED, tr("In the link")), (_LEFT_OUT, tr("Left out")), (RULE, tr("No change"))]
    drawing.legend(kind for kind in kinds if kind[0] is not _LEFT_OUT or not all(item.used for item in shown))
    if off := len(items) - len(shown):
        drawing.paragraph(ntr("{n} item lies outside the chart.", "{n} items lie outside the chart.", off))
    return drawing
