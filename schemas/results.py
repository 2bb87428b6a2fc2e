"""The pandera schemas of the stored results. Their descriptions are the SQL comments and docs/views.md."""

from collections.abc import Sequence
from typing import Any

import pandera.polars as pa
import polars as pl

_FINITE = pa.Check(lambda data: data.lazyframe.select(pl.col(data.key).is_finite()), name="finite")
Columns = dict[str, pa.Column]


def _text(description: str, nullable: bool = False) -> pa.Column:
    return pa.Column(pl.String, nullable=nullable, description=description)


def _count(description: str, nullable: bool = False) -> pa.Column:
    return pa.Column(pl.Int64, pa.Check.ge(0), nullable=nullable, description=description)


def _flag(description: str, nullable: bool = False) -> pa.Column:
    return pa.Column(pl.Boolean, nullable=nullable, description=description)


def _number(description: str, *checks: pa.Check) -> pa.Column:
    return pa.Column(pl.Float64, [_FINITE, *checks], nullable=True, description=description)


def _size(description: str) -> pa.Column:
    return _number(description, pa.Check.ge(0))


def _share(description: str) -> pa.Column:
    return _number(description, pa.Check.in_range(0, 1 + 1e-9))


def _other(kind: Any, description: str) -> pa.Column:
    return pa.Column(kind, nullable=True, description=description)


def _table(description: str, keys: Sequence[str], *columns: Columns) -> pa.DataFrameSchema:
    every = {"version": _count("The version that the row belongs to.")}
    every |= {name: column for some in columns for name, column in some.items()}
    unique = ["version", *(name for name in ("analysis", "domain") if name in every), *keys]
    return pa.DataFrameSchema(every, unique=unique, strict=True, ordered=True, description=description)


_ANALYSIS = {
    "analysis": _text("The analysis, as the study file names it."),
    "is_headline": _flag("Whether this is the study's first analysis."),
}
_DOMAIN = {"domain": _text("The domain; all where the item table names none.")}
_RESULT = _ANALYSIS | _DOMAIN
_CYCLE = {"cycle": _text("The cycle's name."), "cycle_order": _count("Its place in the study, from 1.")}
_ANY_CYCLE = {
    "cycle": _text("The cycle's name; NULL for what belongs to no single cycle.", nullable=True),
    "cycle_order": _count("Its place in the study, from 1.", nullable=True),
}
_PAIR = {
    "from_cycle": _text("The earlier cycle."),
    "from_cycle_order": _count("Its place in the study, from 1."),
    "to_cycle": _text("The later cycle."),
    "to_cycle_order": _count("Its place in the study, from 1."),
}
_ITEM = {"item": _text("The item's name.")}
_FIGURE = {
    "grouping": _text("The name of the grouping; all for the whole population."),
    "group_value": _text("The group; all for the whole population."),
    "versus": _text("For a gap, the group that is subtracted; otherwise NULL.", nullable=True),
    "statistic": _text(
        "mean, sd, a percentile such as p10, or a share from 0 to 1: share_below_X, share_at_X (from that "
        "level to the next) or share_at_or_above_X."
    ),
}
_CHANGE_ERRORS = {
    "standard_error": _size("The sampling error of the change, with the items recalibrated."),
    "linking_error": _size("The bias-corrected linking error of the change."),
    "total_error": _size("The root of the sum of the two squared errors."),
}
_INTERVAL = {
    "degrees_of_freedom": _other(pl.Float64, "Those of the t distribution behind the interval."),
    "lower": _number("The lower end of the 95% interval."),
    "upper": _number("The upper end of the 95% interval."),
}
_TEST = {"p_value": _share("Two-sided, against no change, with no adjustment for multiple tests.")}
_MOMENTS = {
    "mean": _number("The population's mean on the reporting scale."),
    "sd": _size("Its standard deviation on the reporting scale."),
    "change": _number("The mean less the reference cycle's."),
}
_TRUNCATED = {
    "truncated": _flag("Whether the corrected linking variance was below 0, and counts as 0.", nullable=True)
}
_SAMPLING = {"sampling_method": _text("Which sampling error the cycle's design gives.")}
_REASON = {"reason": _text("Why a figure in this row is NULL.", nullable=True)}
_CODE = {
    "trendlink_version": _text("The release of trendlink."),
    "code_version": _text("A hash of the code that reads data and computes figures."),
    "libraries": _text("JSON: the versions of Python and of the libraries."),
    "prefect_run": _text("The id of the Prefect flow run; NULL under --direct.", nullable=True),
}

# Those that hold figures, which `verify` computes again.
FIGURES = {
    "trend": _table(
        "One row for each cycle: its mean and SD, and its change from the reference cycle with all errors.",
        ["cycle"],
        _RESULT | _CYCLE,
        {
            "is_reference": _flag("Whether this cycle defines the scale."),
            "n_persons": _count(
                "Persons with a response and a weight above 0; NULL if suppressed.", nullable=True
            ),
        },
        _MOMENTS | _CHANGE_ERRORS | _INTERVAL | _TEST | _SAMPLING | _REASON,
    ),
    "estimates": _table(
        "One row for each cycle, group or gap, and statistic, from plausible values.",
        ["cycle", *_FIGURE],
        _RESULT | _CYCLE | _FIGURE,
        {
            "n_persons": _count("Persons behind the figure; NULL if suppressed.", nullable=True),
            "estimate": _number("The figure, on the reporting scale or as a share."),
            "standard_error": _size("Its sampling and imputation error, with the items held fixed."),
        },
        _INTERVAL | {"p_value": _share("For a gap: two-sided, against no gap.")} | _REASON,
    ),
    "changes": _table(
        "One row for each pair of cycles, group or gap, and statistic: its change with all errors.",
        ["from_cycle", "to_cycle", *_FIGURE],
        _RESULT | _PAIR | _FIGURE,
        {
            "n_persons": _count("Persons behind the later figure; NULL if suppressed.", nullable=True),
            "from_n_persons": _count("Persons behind the earlier figure.", nullable=True),
            "estimate": _number("The later figure less the earlier."),
        },
        _CHANGE_ERRORS | _TRUNCATED | _INTERVAL | _TEST | _REASON,
    ),
    "linking_errors": _table(
        "One row for each pair of cycles and statistic: the errors of its change, on the reporting scale.",
        ["from_cycle", "to_cycle", "statistic"],
        _RESULT | _PAIR,
        {
            "statistic": _text("mean or sd."),
            "raw": _size("The linking error with the item parameters' sampling noise still in it."),
            "corrected": _size("The linking error less that noise."),
        },
        _TRUNCATED,
        {
            "n_units": _count("The testlets or items that the pair's link rests on."),
            "standard_error": _CHANGE_ERRORS["standard_error"],
        },
        _REASON,
    ),
    "item_parameters": _table(
        "One row for each cycle and item: its parameters, and its part in the link.",
        ["cycle", "item"],
        _RESULT | _CYCLE | _ITEM,
        {
            "model": _text("1PL, 2PL, 3PL, PCM or GPCM."),
            "unit": _text("The testlet or item that it counts under in the linking error."),
            "n_persons": _count("Persons with a score on it."),
            "a": _number("The slope on the scale of the cycle's calibration, with D = 1."),
            "b": _number("The difficulty on that scale; for partial credit, the mean of the steps."),
            "c": _share("The lower asymptote; 0 without guessing."),
            "thresholds": _other(pl.List(pl.Float64), "For partial credit, each step less b."),
            "a_se": _size("The standard error of a; NULL where it is fixed."),
            "b_se": _size("The standard error of b."),
            "c_se": _size("The standard error of c."),
            "thresholds_se": _other(pl.List(pl.Float64), "The standard errors of the thresholds."),
            "linked_a": _number("The slope on the scale where the reference cycle has mean 0 and SD 1."),
            "linked_b": _number("The difficulty on that scale."),
            "dif_effect": _number("How much harder it is, on that scale, than when it was last given."),
            "dif_effect_se": _size("The standard error of dif_effect."),
            "in_link": _flag("Whether the link uses it in this cycle."),
            "links_back": _flag("Whether it ties this cycle to earlier ones, or to the bank."),
            "excluded_because": _text("Why the link does not use it.", nullable=True),
        },
    ),
    "item_drift": _table(
        "One row for each cycle, common item, round and statistic of the search for drift.",
        ["cycle", "item", "round", "statistic"],
        _RESULT | _CYCLE | _ITEM,
        {
            "round": _count("The round of purification."),
            "statistic": _text("The name of the drift statistic."),
            "value": _number("Its value."),
            "cutoff": _other(pl.Float64, "The value above which an item is flagged."),
            "p_value": _share("Against no drift, where the statistic has a test."),
            "flagged": _flag('Whether it is flagged. It leaves the link only under dif = "purify".'),
        },
    ),
    "item_statistics": _table(
        "One row for each cycle and item: classical statistics, the same under every analysis.",
        ["cycle", "item"],
        _RESULT | _CYCLE | _ITEM,
        {
            "max_score": _count("The highest score."),
            "n_presented": _count("Persons who were given the item."),
            "n_persons": _count("Persons with a score under the rules for calibration."),
            "n_omitted": _count("Persons who omitted it."),
            "n_not_reached": _count("Persons who did not reach it."),
            "omitted_rate": _share("The weighted share of n_presented who omitted it."),
            "not_reached_rate": _share("The weighted share of n_presented who did not reach it."),
            "mean_score": _size("The weighted mean score."),
            "facility": _share("mean_score as a share of max_score."),
            "item_rest_correlation": _number("The score's correlation with the person's other answers."),
        },
    ),
    "unit_influence": _table(
        "One row for each cycle and testlet or item of the link: how the trend moves without it.",
        ["cycle", "unit"],
        _RESULT | _CYCLE,
        {
            "unit": _text("The testlet or item that leaves the link."),
            "mean_shift": _number("How the cycle's mean then moves, on the reporting scale."),
            "sd_shift": _number("How its SD then moves."),
        },
    ),
    "sensitivity": _table(
        "One row for each cycle and linking method: the trend from the same calibrations, unpurified.",
        ["cycle", "method"],
        _RESULT | _CYCLE | {"method": _text("The linking method.")},
        _MOMENTS | {"linking_error": _CHANGE_ERRORS["linking_error"]} | _REASON,
    ),
    "calibrations": _table(
        "One row for each cycle: its calibration, and the map from its scale to the trend's.",
        ["cycle"],
        _RESULT | _CYCLE,
        {
            "n_persons": _count("Persons with a response and a weight above 0."),
            "n_without_response": _count("Persons without one, who are left out."),
            "n_items": _count("Calibrated items."),
            "log_likelihood": _number("With the weights rescaled to n_persons."),
            "latent_mean": _number("The mean of ability on the calibration's scale."),
            "latent_sd": _size("Its SD on that scale."),
            "shift": _number("shift + stretch * ability is on the scale of linked_a and linked_b."),
            "stretch": _size("See shift."),
            "n_nodes": _count("Quadrature nodes."),
            "iterations": _count("Evaluations of the likelihood."),
            "max_gradient": _size("The largest gradient at the solution."),
        },
        _SAMPLING,
        {
            "n_replicates": _count("Replicate weights under which the cycle was recalibrated."),
            "note": _text("What a reader of this calibration should know.", nullable=True),
        },
    ),
}

TABLES = FIGURES | {
    "scales": _table(
        "One row for each domain: its reporting scale.",
        [],
        _DOMAIN,
        {
            "reference": _text("The cycle that defines the scale."),
            "mean": _number("That cycle's mean."),
            "sd": _size("That cycle's SD."),
            "levels": _other(pl.List(pl.Float64), "The lower bounds of the proficiency levels."),
        },
    ),
    "analyses": _table(
        "One row for each analysis: its method.",
        [],
        _ANALYSIS,
        {
            "analysis_order": _count("Its place in the study file, from 1."),
            "summary": _text("Its model, calibration and link in a few words."),
            "settings": _text("JSON: every option, with the defaults filled in."),
        },
    ),
    "settings": _table(
        "One row for each setting of the study, its cycles, scales, analyses and items.",
        ["subject", "setting"],
        {
            "subject": _text("study, population, or the kind and name of a cycle, scale, analysis or item."),
            "setting": _text("The setting's name. An item's scoring stands for its key and its codes."),
            "value": _text("JSON. That of scoring is a keyed hash, which does not give the key away."),
        },
    ),
    "inputs": _table(
        "One row for each file that the version was made from.",
        ["role", "cycle", "file"],
        {"role": _text("study, items, bank, responses or students.")} | _ANY_CYCLE,
        {
            "file": _text("Its path, as the study file gives it."),
            "hash": _text("Its SHA-256. That of the item table is keyed, since the table holds the keys."),
            "n_bytes": _count("Its size."),
        },
    ),
    "lineage": _table(
        "One row for each step behind the figures of an analysis and domain.",
        ["step", "cycle"],
        _RESULT,
        {"step": _text("scan, read, score, calibrate, link, compare, draw, estimate or tabulate.")}
        | _ANY_CYCLE,
        {
            "step_id": _text("A keyed hash of its inputs, settings and code; its name in private/steps."),
            "input_ids": _other(pl.List(pl.String), "The step_id of each step that it builds on."),
            "files": _other(pl.List(pl.String), "The input files that it read."),
            "file_hashes": _other(pl.List(pl.String), "Their hashes, as in the view inputs."),
            "settings": _text("JSON: its settings, without the items' keys and codes."),
            "computed_at": _other(pl.Datetime("us"), "When it was computed, in UTC."),
        },
        _CODE,
    ),
    "versions": _table(
        "One row for each version: what its update changed, and why. history.versions lists them all.",
        [],
        {
            "created_at": _other(pl.Datetime("us"), "When it was published, in UTC."),
            "study": _text("The study's name."),
            "summary": _text("The files, keys, settings and code that differ from the version before."),
            "revision_reason": _text("The reason given with --revise.", nullable=True),
            "n_steps": _count("The steps behind it."),
            "n_computed": _count("Those that its update computed; the others were stored already."),
        },
        _CODE,
        {
            "fingerprint": _text(
                "A keyed hash of all its steps. An update that gives the same adds nothing."
            ),
            "study_id": _text("The name in private/steps of the study file and item table as they were."),
        },
    ),
    "releases": _table(
        "One row for each release. Older releases stay in this view, since they stay in force.",
        ["name"],
        {
            "name": _text("The release's name, which --version takes."),
            "released_at": _other(pl.Datetime("us"), "When the version was released, in UTC."),
        },
    ),
}
