"""Synthetic trend data, with the true values that made them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, get_args

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from pydantic import Field
from scipy import optimize, special

from irt_core import sampling
from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.display import Result
from irt_core._base.errors import IrtError
from irt_core.options.validation import Count, Number, Whole, checked, expecting

# The ten items of irtlink's simulator.
POOL = {
    "a": (0.73, 1.25, 1.20, 1.47, 0.97, 1.38, 1.05, 1.14, 1.15, 0.67),
    "b": (-1.31, 1.44, -1.20, 0.10, 0.10, -0.74, 1.48, -0.61, 0.82, -0.07),
}
GUESSING = 0.2
_Model = Literal["2PL", "1PL", "3PL", "GPCM", "PCM"]
_Drift = Literal["none", "balanced", "unbalanced", "random"]
MODELS, DRIFTS = get_args(_Model), get_args(_Drift)
_Several = Annotated[Whole, Field(ge=2), expecting("a whole number of at least 2")]
_Categories = Annotated[Whole, Field(ge=2, le=9), expecting("a whole number from 2 to 9")]


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Result, Mapping[str, pl.DataFrame]):
    """Each group's scores under the names "1", "2", ..., ready for `calibrate` or `estimate_trend`."""

    responses: Mapping[str, pl.DataFrame]
    persons: Mapping[str, pl.DataFrame]  # person (a number), school, weight, subgroup and theta
    true_mu: FloatArray  # (n_groups,)
    true_sigma: FloatArray
    true_gap: FloatArray  # the mean of subgroup "a" less that of "b"
    true_ipars: pl.DataFrame  # item, a, b and, where the model has them, c or tau1, tau2, ...; before drift
    design: str
    dif: str
    dif_items: tuple[str, ...]
    dif_effects: FloatArray  # (items of `true_ipars`, n_groups): added to b
    dif_effects_a: FloatArray  # likewise added to log a
    testlets: Mapping[str, str]  # of the items that are in one

    __eq__, __hash__ = object.__eq__, object.__hash__  # frames have no single truth value

    def __getitem__(self, group: str) -> pl.DataFrame:
        return self.responses[group]

    def __iter__(self) -> Iterator[str]:
        return iter(self.responses)

    def __len__(self) -> int:
        return len(self.responses)

    @property
    def person_ids(self) -> dict[str, list[str]]:
        return {name: [f"P{k:06d}" for k in table["person"]] for name, table in self.persons.items()}

    @property
    def groups(self) -> dict[str, pl.DataFrame]:
        """The reporting groups, as `estimate_population` takes them."""
        return {name: table.select("subgroup") for name, table in self.persons.items()}

    @property
    def designs(self) -> dict[str, sampling.SamplingDesign]:
        """The weights, the schools and who recurs, as `calibrate` and `estimate_trend` take them."""
        everyone, designs = pl.concat(self.persons.values()), {}
        unit = "person" if everyone["school"].has_nulls() else "school"
        for name, table in self.persons.items():
            weights, keys = table["weight"].to_numpy(), table[unit].to_numpy()
            design = sampling.independent(weights) if unit == "person" else sampling.clustered(weights, keys)
            designs[name] = replace(design, keys=keys) if everyone["person"].is_duplicated().any() else design
        return designs

    def true_share(self, level: ArrayLike) -> FloatArray:
        """(n_groups,): the share of each population at or above a level of θ."""
        within = np.sqrt(self.true_sigma**2 - self.true_gap**2 / 4)
        means = self.true_mu + np.array([[0.5], [-0.5]]) * self.true_gap
        return np.asarray(special.ndtr((means - np.asarray(level)) / within).mean(axis=0))

    def true_percentile(self, percent: float) -> FloatArray:
        """(n_groups,): the θ below which this percentage of each population lies."""

        def excess(level: Any) -> Any:
            return 1 - self.true_share(level) - percent / 100

        return np.asarray(
            optimize.newton(excess, self.true_mu + self.true_sigma * special.ndtri(percent / 100))
        )

    @property
    def table(self) -> pl.DataFrame:
        persons, items = zip(*(scores.shape for scores in self.values()), strict=True)
        truth = {"mean": self.true_mu, "sd": self.true_sigma, "gap": self.true_gap}
        return pl.DataFrame({"group": list(self), "n_persons": persons, "n_items": items} | truth)


def sim_trend_data(
    n_groups: int,
    N: int | Sequence[int],
    I: int = 20,  # noqa: E741 (irtlink's name)
    mu: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    overlap: float = 0.4,
    design: str = "all",
    dif: str = "none",
    dif_pct: float = 0.3,
    dif_effect: float = 0.5,
    dif_sd: float = 0.3,
    dif_par: str = "b",
    dif_effect_a: float = 0.25,
    dif_sd_a: float = 0.15,
    person_overlap: float = 0.0,
    person_cor: float = 0.7,
    model: str = "2PL",
    n_cat: int = 3,
    *,
    pool: Any = None,
    shifts: Mapping[str, ArrayLike] | None = None,
    testlet_size: int = 1,
    testlet_sd: float = 0.0,
    school_size: int = 1,
    icc: float | None = None,
    weight_sd: float = 0.0,
    gap: ArrayLike = 0.0,
    seed: int | Sequence[int] | None = None,
) -> Simulation:
    """Draw `N` persons and their answers to `I` items for each of `n_groups` groups.

    The arguments up to `n_cat` are irtlink's, and `model` may also be "3PL" or "PCM". Balanced and
    unbalanced drift acts from an item's second group on, so that it cannot cancel.

    `pool` is a table of a, b and, for the 3PL, c, which is dealt to the items in the order of their names.
    `shifts` maps items to their own shifts of b, one for each group. Items form testlets of `testlet_size`,
    and from the second group on each common testlet shifts by a normal amount with SD `testlet_sd`.

    Schools of `school_size` hold the share `icc` (0.2 by default) of the variance within subgroups. Log
    weights have SD `weight_sd`, and half of their variance makes up for oversampling the able, so an
    unweighted analysis is biased. `gap` separates two equally likely subgroups, and may differ by group.
    """
    model = checked("model", str(model).upper(), _Model)
    n_groups = checked("n_groups", n_groups, _Several)
    sizes = [checked("N", n, Count) for n in _per_group("N", N, n_groups)]
    true_mu = _per_group("mu", 0.3 * np.arange(n_groups) if mu is None else mu, n_groups)
    true_sigma = _per_group("sigma", 1.0 if sigma is None else sigma, n_groups)
    true_gap = _per_group("gap", gap, n_groups)
    if (true_sigma <= np.abs(true_gap) / 2).any():
        raise IrtError("Each sigma must be positive, and above half of the gap.")
    _within(0, 1, overlap=overlap, dif_pct=dif_pct, person_overlap=person_overlap, icc=icc or 0)
    _within(0, 10, dif_sd=dif_sd, dif_sd_a=dif_sd_a, testlet_sd=testlet_sd, weight_sd=weight_sd)
    _within(-10, 10, dif_effect=dif_effect, dif_effect_a=dif_effect_a)
    _within(-1, 1, person_cor=person_cor)
    if checked("school_size", school_size, Count) == 1 and icc:
        raise IrtError("icc needs schools. Set school_size.")
    if checked("dif_par", dif_par, Literal["b", "a", "both"]) != "b" and model in ("1PL", "PCM"):
        raise IrtError(f'The {model} has no slopes to drift. Use dif_par = "b", or another model.')
    # Each part has its own stream, so that a change of the drift leaves the persons as they were.
    for_drift, for_persons, for_answers = np.random.default_rng(seed).spawn(3)

    forms = _forms(
        n_groups, checked("I", I, _Several), overlap, checked("design", design, Literal["all", "successive"])
    )
    items = sorted({item for form in forms for item in form})
    administered = np.array([np.isin(items, form) for form in forms]).T  # (n_items, n_groups)
    parameters = _parameters(items, model, n_cat, pool)
    testlets = _testlets(items, checked("testlet_size", testlet_size, Count))

    b_shifts = _drift(administered, checked("dif", dif, _Drift), dif_pct, dif_effect, dif_sd, for_drift) * (
        dif_par != "a"
    )
    log_a_shifts = _drift(administered, dif, dif_pct, dif_effect_a, dif_sd_a, for_drift) * (dif_par != "b")
    unit = np.unique([testlets.get(item, item) for item in items], return_inverse=True)[1]
    later_and_common = (
        administered & (administered.sum(axis=1, keepdims=True) > 1) & (np.arange(n_groups) > 0)
    )
    b_shifts += later_and_common * for_drift.normal(0, testlet_sd, administered.shape)[unit]
    for item, by_cycle in (shifts or {}).items():
        row = items.index(checked("shifts", item, Literal[*items]))
        b_shifts[row] += administered[row] * _per_group("shifts", by_cycle, n_groups)

    n_shared, share = round(min(sizes) * person_overlap), (0.2 if icc is None else icc) * (school_size > 1)
    samples = _persons(sizes, n_shared, person_cor, school_size, share, weight_sd, for_persons)
    responses, persons = {}, {}
    for t, (form, table) in enumerate(zip(forms, samples, strict=True)):
        side = np.where(table["subgroup"].to_numpy() == "a", 0.5, -0.5)
        within = np.sqrt(true_sigma[t] ** 2 - true_gap[t] ** 2 / 4)
        theta = true_mu[t] + side * true_gap[t] + within * table["theta"].to_numpy()
        drifted = parameters.with_columns(
            pl.col("a") * np.exp(log_a_shifts[:, t]), pl.col("b") + b_shifts[:, t]
        )
        responses[str(t + 1)] = _answers(theta, drifted[[items.index(item) for item in form]], for_answers)
        persons[str(t + 1)] = table.with_columns(theta=theta)
    return Simulation(
        responses=responses,
        persons=persons,
        true_mu=true_mu,
        true_sigma=true_sigma,
        true_gap=true_gap,
        true_ipars=parameters,
        design=design,
        dif=dif,
        dif_items=tuple(items[i] for i in np.flatnonzero(b_shifts.any(axis=1) | log_a_shifts.any(axis=1))),
        dif_effects=b_shifts + 0.0,  # no negative zeros
        dif_effects_a=log_a_shifts + 0.0,
        testlets=testlets,
    )


def _forms(n_groups: int, n_items: int, overlap: float, design: str) -> list[list[str]]:
    """Each group's items, in the order of its columns."""

    def block(prefix: str, size: int) -> list[str]:
        return [f"{prefix}{k + 1:02d}" for k in range(size)]

    n_common, groups = round(n_items * overlap), range(1, n_groups + 1)
    if n_common < 2:
        raise IrtError(f"I = {n_items} and overlap = {overlap} give fewer than 2 common items. Raise either.")
    if design == "all":
        return [block("A", n_common) + block(f"W{t}_U", n_items - n_common) for t in groups]
    if n_groups > 2 and n_items < 2 * n_common:
        raise IrtError(
            "A middle group of a successive design takes two link blocks. Set overlap to at most 0.5."
        )
    links = [[], *(block(f"L{t}_", n_common) for t in groups[:-1]), []]
    unique = [block(f"W{t}_U", n_items - len(links[t - 1]) - len(links[t])) for t in groups]
    return [links[t - 1] + unique[t - 1] + links[t] for t in groups]


def _parameters(items: list[str], model: str, n_cat: int, pool: Any) -> pl.DataFrame:
    """The items' true parameters: those of the pool, repeated as often as needed."""
    source = POOL if pool is None else pool
    columns = list(getattr(source, "columns", source))
    used = ["b"] if model in ("1PL", "PCM") else ["a", "b", "c"] if model == "3PL" else ["a", "b"]
    if pool is not None and ("b" not in columns or not set(columns) <= set(used)):
        raise IrtError(f"A pool for the {model} has the column b, and none beyond {', '.join(used)}.")
    values = {"a": np.ones(1), "b": np.zeros(1)} | ({"c": np.array([GUESSING])} if model == "3PL" else {})
    values |= {name: np.asarray(source[name], float) for name in used if name in columns}
    guessing = values.get("c", np.zeros(1))
    if not all(v.size and np.isfinite(v).all() for v in values.values()) or (abs(guessing - 0.5) > 0.5).any():
        raise IrtError("The pool's parameters must be finite numbers, and c between 0 and 1.")
    if model in ("GPCM", "PCM"):
        n_steps = checked("n_cat", n_cat, _Categories) - 1
        steps = np.linspace(-0.6, 0.6, n_steps) if n_steps > 1 else np.zeros(1)
        values |= {f"tau{v + 1}": steps[[v]] for v in range(n_steps)}
    elif n_cat not in (2, 3):
        raise IrtError(f'n_cat = {n_cat} needs model = "GPCM" or "PCM".')
    return pl.DataFrame(
        {"item": items} | {name: np.resize(column, len(items)) for name, column in values.items()}
    )


def _testlets(items: list[str], size: int) -> dict[str, str]:
    """Consecutive items of one block form a testlet."""
    blocks = {item: item.rstrip("0123456789") for item in items if size > 1}
    return {item: f"{stem}T{(int(item[len(stem) :]) - 1) // size + 1:02d}" for item, stem in blocks.items()}


def _drift(
    administered: np.ndarray, dif: str, share: float, effect: float, sd: float, rng: np.random.Generator
) -> FloatArray:
    """(n_items, n_groups): the shifts of the first common items."""
    shifts, common = np.zeros(administered.shape), np.flatnonzero(administered.sum(axis=1) > 1)
    affected = common[: round(share * len(common))]
    if dif == "none":
        return shifts
    if len(affected) == 0:
        raise IrtError(f"dif_pct = {share} of {len(common)} common items is no item. Raise it.")
    if dif == "random":
        shifts[affected, 1:] = rng.normal(0, sd, shifts[affected, 1:].shape)
    else:
        signs = np.resize([-1, 1] if dif == "balanced" else [1], (len(affected), 1))
        shifts[affected] = effect * signs * (administered.cumsum(axis=1) > 1)[affected]
    return np.asarray(shifts * administered)


def _persons(
    sizes: list[int],
    n_shared: int,
    correlation: float,
    school_size: int,
    icc: float,
    weight_sd: float,
    rng: np.random.Generator,
) -> Iterator[pl.DataFrame]:
    """Each group's persons, with a standard normal `theta`. Those who recur have schools of their own."""
    n_kept = np.array([n_shared, -(-n_shared // school_size)])  # persons and schools that recur
    n_numbered, oversampling = n_kept.copy(), weight_sd / np.sqrt(2)
    effects: list[FloatArray] = []
    lasting = rng.normal(size=n_shared), rng.random(n_shared)
    for size in sizes:
        n_new = size - n_shared
        school = np.concatenate(
            [np.arange(n_shared) // school_size, n_kept[1] + np.arange(n_new) // school_size]
        )
        fresh = [rng.normal(size=size), rng.normal(size=school[-1] + 1)]
        for now, before, n in zip(fresh, effects, n_kept, strict=False):
            now[:n] = correlation * before[:n] + np.sqrt(1 - correlation**2) * now[:n]
        effects = fresh
        # Sampling a normal effect about t instead of 0 is undone by the weight exp(-t·effect).
        individual, shared = fresh[0] + oversampling * (school_size == 1), fresh[1][school] + oversampling
        noise = np.concatenate([lasting[0], rng.normal(size=n_new)])
        weight = np.exp(oversampling * (noise - (individual if school_size == 1 else shared)))
        numbers: list[IntArray] = [
            np.where(local < kept, local, local - kept + start) + 1
            for local, kept, start in zip((np.arange(size), school), n_kept, n_numbered, strict=True)
        ]
        n_numbered += n_new, school[-1] + 1 - n_kept[1]
        yield pl.DataFrame(
            {
                "person": numbers[0],
                "school": numbers[1] if school_size > 1 else pl.Series([None] * size, dtype=pl.Int64),
                "weight": weight,
                "subgroup": np.where(np.concatenate([lasting[1], rng.random(n_new)]) < 0.5, "a", "b"),
                "theta": np.sqrt(icc) * shared + np.sqrt(1 - icc) * individual,
            }
        )


def _answers(theta: FloatArray, items: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Draw the scores. The response functions are written apart from the estimators', to test those."""
    columns = {}
    for item in items.iter_rows(named=True):
        steps = item["b"] + np.array([value for name, value in item.items() if name.startswith("tau")] or [0])
        logits = np.cumsum(item["a"] * (theta - steps[:, None]), axis=0)
        below = special.softmax(np.vstack([np.zeros(len(theta)), logits]), axis=0).cumsum(axis=0)[:-1]
        scores = (rng.random(len(theta)) > below * (1 - item.get("c", 0))).sum(axis=0)
        columns[item["item"]] = scores.astype(np.int8)
    return pl.DataFrame(columns)


def _within(least: float, most: float, **values: float) -> None:
    for name, value in values.items():
        checked(name, value, _range(least, most))


@cache
def _range(least: float, most: float) -> Any:
    return Annotated[Number, Field(ge=least, le=most), expecting(f"a number from {least} to {most}")]


def _per_group(name: str, values: ArrayLike, n_groups: int) -> FloatArray:
    numbers = np.asarray(values, float)
    if numbers.shape not in ((), (n_groups,)) or not np.isfinite(numbers).all():
        raise IrtError(f"{name} needs one finite number, or one for each of the {n_groups} groups.")
    return np.full(n_groups, numbers)
