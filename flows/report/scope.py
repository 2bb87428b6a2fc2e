"""The rows of one analysis, scale and jurisdiction."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from irt_core.options.scale import LinkKind
from irt_core.reporting.nulls import NullCode
from trendlink.flows.report.language import capital, stored, tr
from trendlink.schemas.published import ALL

ViewRow = Mapping[str, Any]
Views = Mapping[str, pl.DataFrame]  # rounded; those of figures also have each row's `step` of rounding
Pair = tuple[str, str]  # an earlier cycle and a later one
WHOLE_MEAN = {"grouping": ALL, "statistic": "mean"}
IS_GAP = pl.col("versus").is_not_null()


@dataclass(frozen=True)
class Scope:
    views: Views
    analysis: str
    domain: str
    jurisdiction: str | None = ALL  # None: every one, and the averages

    def of(self, jurisdiction: str | None) -> "Scope":
        return replace(self, jurisdiction=jurisdiction)

    def view(self, name: str, **values: str) -> pl.DataFrame:
        own = {} if self.jurisdiction is None else {"jurisdiction": self.jurisdiction}
        return self.views[name].filter(analysis=self.analysis, domain=self.domain, **own | values)

    def shared(self, name: str, **values: str) -> pl.DataFrame:
        """The rows of the calibration and link, which jurisdictions have in common."""
        return self.view(name, **values, jurisdiction=ALL)

    def setting(self, subject: str, name: str) -> Any:
        return setting(self.views, subject, name)

    @cached_property
    def options(self) -> dict[str, Any]:
        return dict(json.loads(self.views["analyses"].filter(analysis=self.analysis)["settings"][0]))

    @cached_property
    def scale(self) -> ViewRow:
        return self.views["scales"].filter(domain=self.domain).row(0, named=True)

    @property
    def title(self) -> str:
        if self.domain == ALL:
            return tr("Results")
        if (parent := self.scale["parent"]) is None:
            return capital(stored(self.domain))
        own = stored(self.domain.removeprefix(f"{parent}/"))
        return capital(own) if parent == ALL else f"{capital(stored(parent))}: {own}"

    @property
    def is_domain(self) -> bool:
        """Whether it has a calibration and a link, which a subscale or composite has not."""
        return bool(self.scale["kind"] == "domain")

    @cached_property
    def subscales(self) -> list["Scope"]:
        names = self.views["scales"].filter(parent=self.domain)["domain"]
        return [scope for name in names if (scope := replace(self, domain=name)).cycles]

    @property
    def has_jurisdictions(self) -> bool:
        return "unique" in self.options

    @cached_property
    def averages(self) -> list[str]:
        subjects = self.views["settings"]["subject"].unique(maintain_order=True)
        return [name.removeprefix("average ") for name in subjects if name.startswith("average ")]

    @cached_property
    def means(self) -> pl.DataFrame:
        return self.view("estimates", **WHOLE_MEAN).sort("cycle_order", maintain_order=True)

    @cached_property
    def cycles(self) -> list[str]:
        return cycles_of(self.means)

    @cached_property
    def with_responses(self) -> list[str]:
        """The cycles, without those that are published figures alone."""
        calibrated = self.views["calibrations"]["cycle"]
        return [cycle for cycle in self.cycles if cycle in calibrated]

    @cached_property
    def bridges(self) -> dict[str, str]:
        """Each bridge, with the cycle that it is equivalent to."""
        cycles = self.setting("study", "cycles")
        return {name: other for name in cycles if (other := self.setting(f"cycle {name}", "equivalent_to"))}

    @property
    def reference(self) -> str:
        return str(self.scale["reference"])

    @property
    def latest(self) -> str:
        return self.times(self.cycles)[-1]

    def times(self, cycles: Sequence[str]) -> list[str]:
        """Without the bridges, which repeat an earlier cycle's population."""
        return [cycle for cycle in cycles if self.bridges.get(cycle) not in cycles]

    def pairs(self, cycles: Sequence[str] | None = None) -> list[Pair]:
        """The latest of the cycles against the one before it, and against the reference or else the first."""
        times = self.times(self.cycles if cycles is None else cycles)
        if len(times) < 2:
            return []
        base = self.reference if self.reference in times[:-2] else times[0]
        return [(cycle, times[-1]) for cycle in dict.fromkeys([times[-2], base])]

    def cycles_from(self, source: LinkKind) -> list[str]:
        """The cycles with a mean that is published, or carried."""
        rows = self.means.filter(source=source.value).drop_nulls("estimate")
        return rows["cycle"].unique(maintain_order=True).to_list()

    @cached_property
    def by_testlet(self) -> bool:
        """Whether the linking error takes testlets as drawn at random, and not items."""
        items = self.shared("item_parameters")
        return bool((items["unit"] != items["item"]).any())


def setting(views: Views, subject: str, name: str) -> Any:
    values = views["settings"].filter(subject=subject, setting=name)["value"]
    return json.loads(values[0]) if len(values) else None


def cycles_of(rows: pl.DataFrame) -> list[str]:
    """The cycles of some estimates, without those for which none of them was published."""
    is_absent = pl.col("estimate").is_null() & pl.col("reason_code").eq_missing(NullCode.NOT_PUBLISHED.value)
    return rows.filter(~is_absent).sort("cycle_order")["cycle"].unique(maintain_order=True).to_list()
