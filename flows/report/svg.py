"""A figure as SVG that can stand in a page beside others."""

import re
import warnings
from io import BytesIO
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib import rc_context

from trendlink.flows.report.blocks import CaptionedChart

_REFERENCE = re.compile(r"^(url\()?#")


def inline(chart: CaptionedChart, number: int) -> Markup:
    """The chart as markup. Its labels stay text, which a browser can search, and draw in any script."""
    drawing = BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "trendlink"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        chart.figure.savefig(drawing, format="svg")
    root = ElementTree.fromstring(drawing.getvalue())
    for element in list(root.iter()):
        element.tag = _local(element.tag)
        element[:] = [child for child in element if _local(child.tag) not in ("metadata", "style")]
        attributes = {_local(name): value for name, value in element.items()}
        # Every figure counts its ids from 1, and a page needs them unique.
        if (name := attributes.pop("id", None)) and element.tag != "g":
            attributes["id"] = f"c{number}-{name}"
        for key in attributes.keys() & {"href", "clip-path"}:
            attributes[key] = _REFERENCE.sub(rf"\g<0>c{number}-", attributes[key])
        element.attrib, element.tail = attributes, None
        if element.tag != "text":
            element.text = None
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": chart.caption}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _local(name: str) -> str:
    """A name without its XML namespace, as HTML expects it."""
    return name.rpartition("}")[2]
