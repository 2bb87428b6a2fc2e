"""Synthetic studies of any shape, and a report as a reader's program would read it."""

import csv
from html.parser import HTMLParser
from io import StringIO
from urllib.parse import unquote

import numpy as np
import polars as pl
import tomli_w

from irt_core import sim_trend_data
from support.warehouse import trendlink, update
from trendlink.flows.report.page import published_views, render
from trendlink.flows.warehouse.results import open_results


def publish(
    folder, cycles, n=400, groups=(), rename=str, edit=None, settings=None, domain=None, **simulation
):
    """Persons are dealt to `groups` in turn. `edit(cycle, table)` may change a cycle's file."""
    data = sim_trend_data(max(len(cycles), 2), n, **{"I": 10, "overlap": 1.0, "seed": 8} | simulation)
    folder.mkdir(exist_ok=True)
    listed, items = [], []
    for number, (cycle, scores) in enumerate(zip(cycles, data.values(), strict=False)):
        table = scores.rename(rename).with_columns(id=pl.format("pupil-{}", pl.int_range(n)))
        if groups:
            table = table.with_columns(place=pl.Series(np.resize(groups, n)))
        table = edit(cycle, table) if edit else table
        table.write_csv(folder / f"{number}.csv")
        listed.append({"name": cycle, "file": f"{number}.csv"})
        items += [(item, cycle, 1) for item in table.columns if item not in ("id", "place")]
    table = pl.DataFrame(items, ["item", "cycle", "max_score"], orient="row")
    table.with_columns(**{} if domain is None else {"domain": domain}).write_csv(folder / "items.csv")
    columns = {"person": "id"} | ({"groups": {"place": "place"}} if groups else {})
    study = {"name": "Synthetic", "data": columns, "cycles": listed} | (settings or {})
    (folder / "study.toml").write_text(tomli_w.dumps(study), encoding="utf-8")
    update(folder)
    return folder


def report(study, out, *words):
    trendlink("report", study, "--out", out, *words)
    return Page(out.read_text(encoding="utf-8"))


def views_of(study):
    with open_results(study / "warehouse") as results:
        return published_views(results)


def rendered(views, **options):
    return Page(render(views, **options))


def with_rows(views, name, where, **values):
    """The views, with other values in some rows of one."""
    rows = views[name]
    chosen = pl.all_horizontal(pl.col(key).eq_missing(value) for key, value in where.items())
    assert len(rows.filter(chosen))
    new = {key: pl.when(chosen).then(pl.lit(v, rows[key].dtype)).otherwise(key) for key, v in values.items()}
    return views | {name: rows.with_columns(**new)}


class Page(HTMLParser):
    """Its text without the charts', its tables by caption, each chart's texts, its files and its elements."""

    def __init__(self, source):
        super().__init__()
        self.source, self.files = source, {}
        self.text, self.tables, self.charts, self.elements, self._open = "", {}, [], [], set()
        self.feed(self.source)

    @property
    def summary(self):
        """The text of the first screen."""
        return Page(self.source.partition("<main>")[2].partition('<section id="s2"')[0]).text

    def saved(self, caption):
        """The rows of a table's file."""
        return list(csv.reader(StringIO(self.files[f"Save as CSV: {caption}"].removeprefix("\ufeff"))))

    def handle_starttag(self, tag, attributes):
        own = dict(attributes)
        self.elements.append((tag, own))
        self._open.add(tag)
        if "download" in own:
            self.files.setdefault(own["aria-label"], unquote(own["href"].partition(",")[2]))
        elif tag == "svg":
            self.charts.append([])
        elif tag == "table":
            self._rows = []
            self.tables.setdefault(own["aria-label"], self._rows)
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._rows[-1].append("")

    def handle_endtag(self, tag):
        self._open.discard(tag)

    def handle_data(self, data):
        data = data.replace("\xa0", " ")
        if "text" in self._open:
            self.charts[-1].append(data)
        elif "style" not in self._open:
            self.text += data
        if self._open & {"td", "th"}:
            self._rows[-1][-1] += f"^{data}" if "sup" in self._open else data


def shown(value, digits=1, sign=""):
    return f"{value:{sign}z.{digits}f}".replace("-", "−")
