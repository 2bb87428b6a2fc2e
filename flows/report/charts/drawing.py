"""What all charts share: shapes, texts and the room that they need, axes and legends."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from math import ceil, floor, log10
from unicodedata import combining, east_asian_width

from markupsafe import Markup

from trendlink.flows.report.language import number

# Okabe and Ito's colours, which the colour-blind can tell apart. Shape or lightness always says the same.
BLUE, RED = "#0072b2", "#c45500"
COLOURS = (BLUE, RED, "#008a65", "#b5628f", "#b98000", "#3c93c4")
INK, GREY, PALE = "#1f2933", "#59636e", "#dde2e7"
WIDTH, SMALL_WIDTH = 420, 200  # on a phone one of the first fits, or two of the second
SIZE, LINE = 13, 15  # of text, and of its lines
# Paths from a marker's centre: circle, square, diamond, two triangles and a cross.
SHAPES = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0-5l5 8h-10z",
    "m0 5l5-8h-10z",
    "m-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z",
)
_FONT = f"font-family='Arial,Helvetica,Liberation Sans,sans-serif' font-size='{SIZE}' fill='{INK}'"


@dataclass(frozen=True)
class Mark:
    """How a point or a line is drawn, in a chart and in its legend."""

    colour: str = BLUE
    shape: str | None = SHAPES[0]
    hollow: bool = False
    stroke: str | None = None  # the line's dashes, "" for a solid one and None for no line


@dataclass
class Drawing:
    """It grows downwards, as its parts are added. y points down."""

    width: float = WIDTH
    height: float = 0
    parts: list[str] = field(default_factory=list)
    texts: dict[str, list[str]] = field(default_factory=dict)  # by their attributes, which are written once

    @property
    def content(self) -> str:
        return "".join([*self.parts, *(f"<g{style}>{''.join(own)}</g>" for style, own in self.texts.items())])

    def path(self, steps: str, colour: str, width: float = 1, dashes: str = "", fill: str = "none") -> None:
        dashed = f" stroke-dasharray='{dashes}'" if dashes else ""
        if steps:
            self.parts.append(
                f"<path d='{steps}' stroke='{colour}' stroke-width='{width}' fill='{fill}'{dashed}/>"
            )

    def box(self, x: float, y: float, width: float, height: float, fill: str, edge: str = "#fff") -> None:
        self.path(f"M{x:.1f} {y:.1f}h{width:.1f}v{height:.1f}h{-width:.1f}z", edge, fill=fill)

    def markers(self, points: Iterable[tuple[float, float]], mark: Mark) -> None:
        steps = "".join(f"M{x:.1f} {y:.1f}{mark.shape}" for x, y in points if mark.shape)
        self.path(steps, mark.colour, 1.5, fill="#fff" if mark.hollow else mark.colour)

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", bold: bool = False, extra: str = ""
    ) -> None:
        """One line, whose middle is at the height y."""
        style = ("" if anchor == "start" else f" text-anchor='{anchor}'") + (
            " font-weight='bold'" if bold else ""
        )
        shown = escape("".join(letter if letter.isprintable() else " " for letter in text), quote=False)
        self.texts.setdefault(style + extra, []).append(f"<text x='{x:.0f}' y='{y + 4.5:.0f}'>{shown}</text>")

    def paragraph(self, text: str, bold: bool = False, anchor: str = "start") -> None:
        """Text across the drawing, below what it has so far."""
        for line in wrapped(text, (self.width - 4) / (1.1 if bold else 1)):
            self.text(2 if anchor == "start" else self.width / 2, self.height + 9, line, anchor, bold)
            self.height += LINE + 1

    def legend(self, entries: Iterable[tuple[Mark | str, str]]) -> None:
        """Each entry is a mark, or the colour of an area, with its words."""
        x, top = 2.0, self.height + 4
        for mark, words in entries:
            lines = wrapped(words, self.width - 34)
            if x > 2 and x + 30 + max(map(text_width, lines)) > self.width:
                x, top = 2, self.height
            y = top + 9
            if isinstance(mark, str):
                self.box(x + 6, y - 6, 16, 12, mark, GREY)
            else:
                if mark.stroke is not None:
                    self.path(f"M{x:.0f} {y:.0f}h24", mark.colour, 1.6, mark.stroke)
                self.markers([(x + 12, y)], mark)
            for k, line in enumerate(lines):
                self.text(x + 28, y + k * LINE, line)
            x += 38 + max(map(text_width, lines))
            self.height = max(self.height, top + 3 + len(lines) * LINE)

    def inline(self, label: str) -> Markup:
        box, name = f"0 0 {self.width:.0f} {self.height + 2:.0f}", escape(label)
        return Markup(f"<svg viewBox='{box}' role='img' aria-label='{name}' {_FONT}>{self.content}</svg>")


def as_file(title: str, panels: Sequence[Drawing], key: str) -> str:
    """One SVG file with the title, the panels in rows, and the key."""
    across = min(len(panels), 4 if panels[0].width == SMALL_WIDTH else 2)
    whole = Drawing(max(across * (panels[0].width + 16) - 16, WIDTH))
    whole.paragraph(title, bold=True)
    for first in range(0, len(panels), across):
        row = panels[first : first + across]
        for k, panel in enumerate(row):
            place = f"{k * (panel.width + 16):.0f} {whole.height + 8:.0f}"
            whole.parts.append(f"<g transform='translate({place})'>{panel.content}</g>")
        whole.height += 12 + max(panel.height for panel in row)
    whole.paragraph(key)
    size = f"width='{whole.width + 16:.0f}' height='{whole.height + 16:.0f}'"
    paper = "<rect width='100%' height='100%' fill='#fff'/>"
    content = f"{paper}<g transform='translate(8 8)'>{whole.content}</g>"
    return f"<svg xmlns='http://www.w3.org/2000/svg' {size} {_FONT}>{content}</svg>"


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    digits: int

    @classmethod
    def around(cls, values: Iterable[float | None], steps: int = 5, least_span: float = 0) -> "Axis":
        """Round ticks that enclose the values."""
        known = [value for value in values if value is not None] or [0]
        pad = max(least_span - (max(known) - min(known)), 0) / 2
        low, high = min(known) - pad, max(known) + pad
        if low == high:
            high += 1
        power = 10 ** floor(log10((high - low) / steps))
        step = next(k * power for k in (1, 2, 5, 10) if k * power * steps >= (high - low) * (1 - 1e-9))
        ticks = range(floor(low / step + 1e-9), ceil(high / step - 1e-9) + 1)
        return cls([k * step for k in ticks], max(-floor(log10(step) + 1e-9), 0))

    def with_ticks(self, n: int) -> "Axis":
        """Extended to n ticks, in turn upwards and downwards."""
        step, below = self.ticks[1] - self.ticks[0], (n - len(self.ticks)) // 2
        return Axis([self.ticks[0] + (k - below) * step for k in range(n)], self.digits)

    @property
    def labels(self) -> list[str]:
        return [number(tick, self.digits) for tick in self.ticks]

    def share(self, value: float) -> float:
        """From 0 at the first tick to 1 at the last."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def draw_upright(self, drawing: Drawing, right: float, top: float, bottom: float) -> float:
        """Draw its labels and grid. Returns the left edge of the plot."""
        left = 8 + max(map(text_width, self.labels))
        heights = [bottom - self.share(tick) * (bottom - top) for tick in self.ticks]
        drawing.path("".join(f"M{left:.0f} {y:.1f}H{right:.0f}" for y in heights), PALE)
        for y, label in zip(heights, self.labels, strict=True):
            drawing.text(left - 5, y, label, "end")
        return left

    def draw_level(
        self, drawing: Drawing, left: float, right: float, top: float, bottom: float, above: bool = False
    ) -> None:
        """Draw its grid, and as many labels as fit: below it, and perhaps above."""
        places = [left + self.share(tick) * (right - left) for tick in self.ticks]
        drawing.path("".join(f"M{x:.1f} {top:.0f}V{bottom:.0f}" for x in places), PALE)
        every = ceil((max(map(text_width, self.labels)) + 4) / (places[1] - places[0]))
        for x, label in list(zip(places, self.labels, strict=True))[::every]:
            for y in (bottom + 11, top - 10) if above else (bottom + 11,):
                drawing.text(x, y, label, "middle")
        drawing.height = bottom + 21


def text_width(text: str) -> float:
    """A little more than the text needs in Arial, since the reader's font may be another."""
    return SIZE * sum(map(_letter_width, text))


@cache
def _letter_width(letter: str) -> float:
    if combining(letter):
        return 0
    if east_asian_width(letter) in "WF" or letter in "mwMW@%—…œæŒÆжмфшщыюЖМФШЩЫЮ":
        return 1.05
    if letter in " .,:;'!|ijlft()/-I":
        return 0.35
    return 0.79 if letter.isupper() else 0.59 if letter.isascii() else 0.68


def wrapped(text: str, width: float) -> list[str]:
    """Lines no wider than this, broken at spaces and hyphens. A word that is wider is broken too."""
    lines = [""]
    for piece in re.findall(r"\S+?(?:-(?=\w)|\s+|$)", text):
        if lines[-1] and text_width(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        for letter in piece:
            if lines[-1] and not letter.isspace() and text_width(lines[-1] + letter) > width:
                lines.append("")
            lines[-1] += letter
    return [line.rstrip() for line in lines]
