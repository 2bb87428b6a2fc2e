"""The likelihood of a model in which every common item has offsets, and its penalised maxima.

That likelihood is nearly quadratic, and flat where a cycle's mean and all of its offsets move together.
The search for the best of the many maxima runs on the quadratic, with all other parameters profiled out.
Proximal Newton steps then carry what it finds to a maximum of the true likelihood.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from irt_core._base.arrays import FloatArray
from irt_core._base.errors import IrtError
from irt_core.calibration.penalties import LASSO, SBIC, Tuning, cost, descend
from irt_core.engine.constraints import CycleItem
from irt_core.engine.model import Model, Point, build_model
from irt_core.engine.optimize import fit
from irt_core.options.fit import FitOptions

# Maxima of the quadratic that are this close to its best one are compared on the true likelihood.
CLOSE = 2.0
# Recompute the Hessian after this many iterations; 3PL fits need it.
STEPS_PER_HESSIAN = 20


class Quadratic(NamedTuple):
    """The information, partitioned into the offsets and the other, nuisance parameters."""

    inverse: FloatArray  # of the other parameters' information
    regression: FloatArray  # how those move with the offsets
    curvature: FloatArray  # of the offsets, with the others profiled out


class Iterate(NamedTuple):
    """A point of the search, with the profile likelihood of the offsets around it."""

    z: FloatArray  # the model's parameters, with the offsets as they are penalised
    point: Point
    quadratic: Quadratic
    nuisance_step: FloatArray  # the Newton step of the other parameters, with the offsets held
    profiled_value: float  # the log-likelihood and priors after that step
    gradient: FloatArray  # of the offsets, after that step


def with_offsets(
    model: Model, cells: Collection[CycleItem], params: FloatArray, *, centred: bool = False
) -> Model:
    """With `centred`, every cycle's mean is held, which identifies a model with all offsets."""
    constraints = replace(model.constraints, uniform_dif=set(cells))
    if centred:
        constraints = replace(constraints, pinned_means=set(range(len(model.cycles))))
    return build_model(model.cycles, constraints, params, model.priors)


class PenalizedLikelihood:
    """The likelihood in the offsets. `first` maps each offset's cell to the first cycle that took the item.

    With `in_difficulty` the penalised offsets are e = g / a, and otherwise the intercepts' g themselves.
    """

    def __init__(
        self,
        base: Model,
        start: FloatArray,
        first: dict[CycleItem, int],
        in_difficulty: bool,
        options: FitOptions,
    ) -> None:
        centred = with_offsets(base, first, start, centred=True)
        adapt_grid, self._limit = options.theta_nodes is None, options.maxit
        free = fit(
            centred,
            centred.nearest(start),
            adapt_grid=adapt_grid,
            tolerance=1e-2,
            most_evaluations=self._limit,
        )
        self.unpenalised = float(free.point.log_likelihoods.sum()) + 2 * free.shortfall
        self.model = model = with_offsets(replace(base, cycles=free.model.cycles), first, free.point.params)
        self.cells, self.offsets = list(model.offsets), np.array(list(model.offsets.values()))
        x = model.nearest(free.point.params)
        self._others = np.setdiff1d(np.arange(len(x)), self.offsets)

        slope_positions = [model.item_positions(cell)[0] for cell in self.cells]
        slopes = sparse.coo_array(model.design[slope_positions] if in_difficulty else (0, 0))
        self._scaled, self._slopes = self.offsets[slopes.row], slopes.col
        z = x.copy()
        z[self._scaled] /= x[self._slopes]
        self._unpenalised_fit = self._at(z, self._quadratic(z))

        later = np.arange(1, len(model.cycles))[:, None]
        cycle, earliest = np.array([(cell[0], first[cell]) for cell in self.cells]).T
        moved = np.vstack(
            [(cycle == later) * 1.0 - (earliest == later), (cycle >= later) * 1.0 - (earliest >= later)]
        )
        flat = np.unique(moved, axis=0) * (1.0 if in_difficulty else free.point.params[slope_positions])
        self._starts = _alignments(z[self.offsets], np.diag(self._unpenalised_fit.quadratic.curvature), flat)
        self._seen: dict[bytes, Iterate] = {}

    def best(self, tuning: Tuning, previous: Iterate | None) -> Iterate:
        """The highest of the maxima that the starts lead to, roughly."""
        starts = self._starts[:1] if tuning.local else [*self._starts, np.zeros(len(self.offsets))]
        if previous is not None and not tuning.local:
            starts.append(previous.z[self.offsets])
        if tuning.kind == SBIC:
            gradual = np.zeros(len(self.offsets))
            for eps in 10.0 ** np.arange(0, np.log10(tuning.size), -0.5):
                gradual = self._descend(self._unpenalised_fit, gradual, tuning._replace(size=eps), 1e-4)[0]
            starts.append(gradual)
        solutions = [self._descend(self._unpenalised_fit, start, tuning, 1e-5) for start in starts]
        # An offset near the threshold may be worth switching only once the others have adjusted to that.
        for factor in () if tuning.local or tuning.kind == LASSO else (0.55, 1.8, 0.8, 1.25):
            best, other = (
                min(solutions, key=lambda pair: pair[1])[0],
                tuning._replace(strength=factor * tuning.strength),
            )
            solutions.append(
                self._descend(
                    self._unpenalised_fit,
                    self._descend(self._unpenalised_fit, best, other, 1e-3)[0],
                    tuning,
                    1e-5,
                )
            )
        solutions.sort(key=lambda pair: pair[1])
        rivals: dict[bytes, FloatArray] = {}
        for offsets, value in solutions:
            if value < solutions[0][1] + CLOSE:
                rivals.setdefault(kept(offsets, tuning).tobytes(), offsets)
        maxima = []
        for offsets in rivals.values():
            # Along a path, many values of λ share a maximum.
            key = (offsets.round(3) + 0.0).tobytes()
            iterate = self._seen.get(key) or self._moved(self._unpenalised_fit, offsets)
            self._seen[key] = self.maximise(iterate, tuning, shortfall=0.02)
            maxima.append(self._seen[key])
        return max(maxima, key=lambda iterate: iterate.profiled_value - cost(iterate.z[self.offsets], tuning))

    def maximise(
        self, iterate: Iterate, tuning: Tuning, *, tolerance: float = 1e-5, shortfall: float = 0
    ) -> Iterate:
        """Go on until a step is below `tolerance`, or its expected gain is less than `shortfall`."""
        damping = 1.0
        for number in range(1, self._limit + 1):
            if number % STEPS_PER_HESSIAN == 0:
                iterate, damping = self._at(iterate.z, self._quadratic(iterate.z)), 1.0
            now = iterate.z[self.offsets]
            offsets, value = self._descend(iterate, now, tuning, tolerance / 30, damping)
            expected_gain = iterate.profiled_value - iterate.point.value + cost(now, tuning) - value
            size = max(np.abs(offsets - now).max(), np.abs(iterate.nuisance_step).max())
            # Under a very slight penalty the maximum is a ridge, along which the steps never end.
            on_ridge = number > 5 * STEPS_PER_HESSIAN and expected_gain < 1e-7
            if (
                size < tolerance
                or on_ridge
                or (expected_gain < shortfall and (kept(offsets, tuning) == kept(now, tuning)).all())
            ):
                return iterate
            trial = self._moved(iterate, offsets, damping)
            gain = trial.point.value - cost(offsets, tuning) - iterate.point.value + cost(now, tuning)
            if gain > 0.25 * expected_gain / damping - 1e-13 * abs(iterate.point.value):
                iterate, damping = trial, max(damping / 1.5, 1.0)
            else:
                damping *= 2
        names = ", ".join(data.name for data in self.model.cycles)
        raise IrtError(f"The regularised calibration of {names} did not converge. Check the items' scoring.")

    def profiled_params(self, iterate: Iterate) -> FloatArray:
        z = iterate.z.copy()
        z[self._others] += iterate.nuisance_step
        return np.asarray(self.model.fixed + self.model.design @ self._to_x(z))

    def _descend(
        self, iterate: Iterate, start: FloatArray, tuning: Tuning, tolerance: float, damping: float = 1.0
    ) -> tuple[FloatArray, float]:
        curvature = iterate.quadratic.curvature if damping == 1 else damping * iterate.quadratic.curvature
        return descend(curvature, iterate.z[self.offsets], iterate.gradient, start, tuning, tolerance)

    def _moved(self, iterate: Iterate, offsets: FloatArray, damping: float = 1.0) -> Iterate:
        z = iterate.z.copy()
        z[self._others] += iterate.nuisance_step / damping + iterate.quadratic.regression @ (
            offsets - z[self.offsets]
        )
        z[self.offsets] = offsets
        return self._at(z, iterate.quadratic)

    def _at(self, z: FloatArray, quadratic: Quadratic) -> Iterate:
        point = self.model.evaluate(self._to_x(z))
        gradient = self._in_z(point.gradient, z)
        others = gradient[self._others]
        nuisance_step = quadratic.inverse @ others
        profiled_value = point.value + float(nuisance_step @ others) / 2
        return Iterate(
            z,
            point,
            quadratic,
            nuisance_step,
            profiled_value,
            gradient[self.offsets] + others @ quadratic.regression,
        )

    def _quadratic(self, z: FloatArray) -> Quadratic:
        information = self.model.information(self.model.hessians(self._to_x(z)))
        information = self._in_z(self._in_z(information, z).T, z)
        inverse = _positive(information[np.ix_(self._others, self._others)], -1)
        border = information[np.ix_(self._others, self.offsets)]
        regression = -inverse @ border
        return Quadratic(
            inverse,
            regression,
            _positive(information[np.ix_(self.offsets, self.offsets)] + border.T @ regression, 1),
        )

    def _to_x(self, z: FloatArray) -> FloatArray:
        x = z.copy()
        x[self._scaled] *= z[self._slopes]
        return x

    def _in_z(self, derivatives: FloatArray, z: FloatArray) -> FloatArray:
        """The chain rule for g = a·e, along the first axis."""
        out, scaled = derivatives.copy(), derivatives[self._scaled].T
        out[self._scaled] = (scaled * z[self._slopes]).T
        np.add.at(out, self._slopes, (scaled * z[self._scaled]).T)
        return out


def _positive(matrix: FloatArray, power: int) -> FloatArray:
    """The matrix to a power, its eigenvalues made positive: away from a maximum they need not be."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.maximum(np.abs(values), 1e-9 * np.abs(values).max()) ** power @ vectors.T)


def kept(offsets: FloatArray, tuning: Tuning) -> np.ndarray:
    """The smooth BIC sets no offset to 0; it keeps those that count as more than half a parameter."""
    return offsets**2 > (tuning.size if tuning.kind == SBIC else 0)


def _alignments(
    offsets: FloatArray, weights: FloatArray, flat: Sequence[FloatArray] | FloatArray
) -> list[FloatArray]:
    """Unpenalised fits whose means put many offsets near 0, the most promising first.

    The maxima differ mainly in which cluster of items they take for invariant.
    """

    def slide(now: FloatArray, direction: FloatArray, cap: float, at_least: float = 0.0) -> FloatArray:
        moving = np.flatnonzero(direction)
        steps = np.append(-now[moving] / direction[moving], 0.0)
        misfit = weights[moving] * (now[moving] + steps[:, None] * direction[moving]) ** 2
        near = steps**2 * np.median(weights[moving] * direction[moving] ** 2) < at_least
        return now + steps[np.where(near, np.inf, np.minimum(misfit, cap).sum(axis=1)).argmin()] * direction

    starts = []
    for cap in (9.0, 2.0, 50.0):  # squared standard errors beyond which an offset counts as free
        now = offsets
        for direction in [*flat] * min(len(flat), 3):
            now = slide(now, direction, cap)
        starts.append(now)
    starts += [slide(starts[0], direction, 9.0, at_least=9.0) for direction in flat]
    return list({start.round(3).tobytes(): start for start in starts}.values())
