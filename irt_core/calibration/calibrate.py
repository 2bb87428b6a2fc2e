"""`calibrate`, and its result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from irt_core._base.arrays import FloatArray
from irt_core._base.display import Result
from irt_core.calibration import strategies
from irt_core.calibration.covariance import (
    Sandwich,
    entries_of,
    entry_gradients,
    is_dependent,
    labels_of,
    moment_gradients,
)
from irt_core.calibration.joint import constrained, problems_of
from irt_core.calibration.screen import screen_items
from irt_core.calibration.separate import fit_separately
from irt_core.calibration.stages import Fitted, Selection, sensitivities
from irt_core.data.bank import bank_for, banked_guessing
from irt_core.data.frames import ByGroup, check_names, to_samples
from irt_core.data.parameters import Covariance, CovarianceBlock, ItemParameters
from irt_core.data.sample import Sample
from irt_core.options.fit import FitOptions, check_bound
from irt_core.options.reasons import Reason, Reasons, reason_columns
from irt_core.options.strategy import Strategy


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    """Item parameters, and each group's ability distribution on their scale.

    After separate calibration that is each group's own scale, and the trend comes from `link_groups`.
    """

    strategy: Strategy
    fitted: Fitted
    untied: Mapping[tuple[str, str], Reason]  # the items that a fit of several cycles did not tie, and why

    @property
    def groups(self) -> tuple[str, ...]:
        return self.fitted.names

    @property
    def samples(self) -> dict[str, Sample]:
        return {cycle.name: cycle.sample for cycle in self.fitted.cycles}

    @property
    def options(self) -> FitOptions:
        return self.fitted.cycles[0].options

    @property
    def unit_slopes(self) -> bool:
        return all(kind == "1pl" for cycle in self.fitted.cycles for kind in cycle.families)

    @cached_property
    def parameters(self) -> ItemParameters:
        return self.fitted.parameters(self.fitted.params)

    @property
    def problems(self) -> Reasons:
        if self.strategy.calibration == "separate":
            return problems_of(self.fitted.cycles)
        return dict(self.untied)

    @property
    def mean(self) -> FloatArray:
        return self.fitted.moments(self.fitted.item_places, self.fitted.params)[0]

    @property
    def sd(self) -> FloatArray:
        return self.fitted.moments(self.fitted.item_places, self.fitted.params)[1]

    @property
    def log_likelihoods(self) -> FloatArray:
        """(n_groups,): weighted, without priors or penalties."""
        stages = self.fitted.stages
        return np.array(
            [
                (stages[s].selection or stages[s].solution.point).log_likelihoods[g]
                for s, g in self.fitted.item_places
            ]
        )

    @property
    def log_likelihood(self) -> float:
        return float(self.log_likelihoods.sum())

    @property
    def n_parameters(self) -> float:
        stages = [stage for stage in self.fitted.stages if not stage.reporting]
        return sum(s.selection.n_parameters if s.selection else len(s.solution.point.x) for s in stages)

    @property
    def bic(self) -> float:
        persons = sum(cycle.data.weights.sum() for cycle in self.fitted.cycles)
        return float(-2 * self.log_likelihood + self.n_parameters * np.log(persons))

    @property
    def selection(self) -> Selection | None:
        """After regularised calibration: the chosen `tuning`, and the `path` of candidates."""
        return self.fitted.stages[0].selection

    @property
    def table(self) -> pl.DataFrame:
        persons = [len(cycle.data.weights) for cycle in self.fitted.cycles]
        return pl.DataFrame(
            {
                "group": self.groups,
                "n_persons": persons,
                "mean": self.mean,
                "sd": self.sd,
                "log_likelihood": self.log_likelihoods,
            }
        )

    @property
    def item_parameters(self) -> pl.DataFrame:
        """group, item, a, b, c, tau1, ..., `exclusion` and its message, `excluded_because`."""
        reasons = (
            screen_items(self.parameters, self.strategy.min_slope, self.strategy.exclude) | self.problems
        )
        cells = [
            (cycle.name, item, *reason_columns(reasons.get((cycle.name, item))))
            for cycle in self.fitted.cycles
            for item, persons in zip(cycle.data.items, cycle.persons_by_item, strict=True)
            if persons
        ]
        listed = pl.DataFrame(
            cells, dict.fromkeys(["group", "item", "exclusion", "excluded_because"], pl.String), orient="row"
        )
        table = listed.join(self.parameters.table, on=["group", "item"], how="left", maintain_order="left")
        return table.select(pl.exclude("exclusion", "excluded_because"), "exclusion", "excluded_because")

    @property
    def offsets(self) -> pl.DataFrame:
        """item, group and g, by which an item's intercept exceeds that of the first group that took it."""
        stage = self.fitted.stages[0]
        plain = {cell: float(stage.solution.point.x[k]) for cell, k in stage.model.offsets.items()}
        offsets = stage.selection.offsets if stage.selection else plain
        rows = [(item, self.groups[g], value) for (g, item), value in offsets.items()]
        return pl.DataFrame(rows, {"item": pl.String, "group": pl.String, "g": pl.Float64}, orient="row")

    @cached_property
    def vcov(self) -> Covariance:
        """The covariance of the item parameters; a sandwich unless the sample is simple and unweighted."""
        entries = entries_of(self.parameters)
        independent = self.strategy.calibration == "separate" and not is_dependent(self.fitted)
        parts = [entries[entries[:, 0] == g] for g in range(len(self.groups))] if independent else [entries]
        blocks = []
        for part in parts:
            response = sensitivities(self.fitted, entry_gradients(self.fitted, part))
            blocks.append(
                CovarianceBlock(labels_of(self.parameters, part), self._sandwich.covariance(response))
            )
        return Covariance(tuple(blocks))

    @cached_property
    def moment_errors(self) -> pl.DataFrame:
        """group, mean_se and sd_se: the standard errors of `mean` and `sd`."""
        response = sensitivities(self.fitted, moment_gradients(self.fitted, self.fitted.item_places))
        errors = np.sqrt(np.diag(self._sandwich.covariance(response))).reshape(2, -1)
        return pl.DataFrame({"group": self.groups, "mean_se": errors[0], "sd_se": errors[1]})

    @cached_property
    def _sandwich(self) -> Sandwich:
        return Sandwich(self.fitted)

    def _display(self) -> tuple[str, pl.DataFrame]:
        n_items = self.parameters.present.any(axis=0).sum()
        return f"Calibration ({self.strategy.calibration}) of {n_items} items", self.table


def calibrate(
    data: ByGroup,
    model: str | Mapping[str, str] | None = None,
    calibration: str = "separate",
    *,
    pweights: ByGroup | None = None,
    designs: ByGroup | None = None,
    ids: ByGroup | None = None,
    max_scores: Mapping[str, int] | None = None,
    multiple_choice: Collection[str] = (),
    bank: Any = None,
    **options: Any,
) -> Calibration:
    """Fit an item response model to one or more groups by marginal maximum likelihood.

    `data` maps each group's name to its scores: a polars or pandas frame, or an array. `model` is "1pl"
    (with the PCM), "2pl" (with the GPCM), "3pl", or a mapping from items to models, the rest being "2pl".
    The default, "auto", is the 2PL with guessing for the items that show it; naming the `multiple_choice`
    items helps it to tell which.
    `calibration` is "separate", "concurrent", "fixed", "common_slopes" or "regularized".

    `pweights`, or `designs` from `irt_core.sampling`, and `ids` of persons who recur, are given by group.
    `bank` is a table of item parameters for "fixed", and `D` its metric. `options` are those of
    `FitOptions` and `Strategy`.
    """
    samples = to_samples(data, pweights, designs, ids, max_scores)
    models = dict(model) if isinstance(model, Mapping) else {}
    fit_keys = {key: options.pop(key) for key in FitOptions.keys() if key in options}
    fit_options = FitOptions.of(model="2pl" if models else model, **fit_keys)
    strategy = Strategy.of(calibration, fit_options.conventions, bank=bank is not None, **options)
    check_bound(fit_options, calibration)
    check_names(samples, {"exclude": strategy.exclude, "free_items": strategy.free_items})
    bank = bank_for(samples, bank, strategy.D)
    fits = fit_separately(samples, fit_options, models, multiple_choice, banked_guessing(bank))
    cycles = [fit.cycle for fit in fits]
    fitted = strategies.separate(cycles, [fit.stage for fit in fits])
    if strategy.calibration == "separate":
        return Calibration(strategy, fitted, {})
    parameters = fitted.parameters(fitted.params)
    screened = screen_items(parameters, strategy.min_slope, strategy.exclude, problems_of(cycles))
    return Calibration(strategy, *constrained(cycles, strategy, "joint", screened, {}, bank))
