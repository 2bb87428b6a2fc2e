"""The tables that say what a version was made from."""

import polars as pl

from trendlink.schemas.results.columns import ANALYSIS, ANY_CYCLE, CODE, DOMAIN, SCOPE
from trendlink.schemas.results.rounding import Rounding
from trendlink.schemas.results.table import count, nonnegative, number, table, text, typed

TABLES = {
    "scales": table(
        "One row for each domain, subscale and composite: its reporting scale.",
        [],
        DOMAIN,
        {
            "reference": text("The cycle that the trend's changes are measured from."),
            "mean": number(
                "score = mean + sd * the scale of linked_b: by default the reference's mean. A subscale has "
                "its domain's, and a composite its domains' weighted sum.",
                rounding=Rounding.EXACT,
            ),
            "sd": nonnegative("See mean: by default the reference's SD.", rounding=Rounding.EXACT),
            "levels": typed(
                pl.List(pl.Float64), "The lower bounds of the proficiency levels.", rounding=Rounding.EXACT
            ),
            "kind": text("domain, subscale or composite.", default="domain"),
            "parent": text("A subscale's domain.", nullable=True),
            "classification": text("The item table's column that defines a subscale.", nullable=True),
            "weights": text("JSON: the weight of each domain of a composite.", nullable=True),
        },
    ),
    "analyses": table(
        "One row for each analysis: its method.",
        [],
        ANALYSIS,
        {
            "analysis_order": count("Its place in the study file, from 1."),
            "summary": text("Its model, calibration and link in a few words."),
            "settings": text("JSON: every option, with the defaults filled in."),
        },
    ),
    "settings": table(
        "One row for each setting of the study, its cycles, scales, analyses and items.",
        ["subject", "setting"],
        {
            "subject": text(
                "study, population, or the kind and name of a cycle, scale, analysis, item or decision."
            ),
            "setting": text("The setting's name. An item's scoring stands for its key and its codes."),
            "value": text("JSON. That of scoring is a keyed hash, which does not give the key away."),
        },
    ),
    "inputs": table(
        "One row for each file that the version was made from.",
        ["role", "cycle", "file"],
        {"role": text("study, items, bank, published, linking_errors, decisions, responses or students.")}
        | ANY_CYCLE,
        {
            "file": text("Its path, as the study file gives it."),
            "hash": text("Its SHA-256. That of the item table is keyed, since the table holds the keys."),
            "n_bytes": count("Its size.", rounding=Rounding.WITHHELD),
        },
    ),
    "lineage": table(
        "One row for each step behind the figures of an analysis and domain.",
        ["step", "cycle"],
        SCOPE,
        {"step": text("Its kind, such as read, calibrate or link.")} | ANY_CYCLE,
        {
            "method_version": count("The version of that kind's method. It rises when its results can move."),
            "step_id": text(
                "A keyed hash of its inputs, settings and method_version; its name in private/steps."
            ),
            "input_ids": typed(pl.List(pl.String), "The step_id of each step that it builds on."),
            "files": typed(pl.List(pl.String), "The input files that it read."),
            "file_hashes": typed(pl.List(pl.String), "Their hashes, as in the view inputs."),
            "settings": text(
                "JSON: its settings, without the items' keys and codes.", rounding=Rounding.WITHHELD
            ),
            "computed_at": typed(pl.Datetime("us"), "When it was computed, in UTC."),
        },
        CODE,
    ),
    "versions": table(
        "One row for each version: what its update changed, and why. history.versions lists them all.",
        [],
        {
            "created_at": typed(pl.Datetime("us"), "When it was published, in UTC."),
            "study": text("The study's name."),
            "summary": text(
                "The files, keys, settings, methods and code that differ from the version before."
            ),
            "revision_reason": text("The reason given with --revise.", nullable=True),
            "n_steps": count("The steps behind it."),
            "n_computed": count("Those that its update computed; the others were stored already."),
        },
        CODE,
        {
            "fingerprint": text("A keyed hash of all its steps. An update that gives the same adds nothing."),
            "study_id": text("The name in private/steps of the study file and item table as they were."),
            "recomputation": text(
                "A mark of the last --recompute, which enters the steps' ids; NULL before the first.",
                nullable=True,
            ),
        },
    ),
    "releases": table(
        "One row for each release. Older releases stay in this view, since they stay in force.",
        ["name"],
        {
            "name": text("The release's name, which --version takes."),
            "released_at": typed(pl.Datetime("us"), "When the version was released, in UTC."),
        },
        cumulative=True,
    ),
    "erasures": table(
        "One row for each version whose private data were erased. history.erasures also lists, with a NULL "
        "version, the erasures of data that no version used.",
        ["erased_at"],
        {
            "version": count("The erased version. Its figures stay.", nullable=True),
            "erased_at": typed(pl.Datetime("us"), "When, in UTC."),
            "reason": text("The reason given with --reason.", rounding=Rounding.WITHHELD),
            "n_files": count("The private files that this erasure deleted, for all its versions together."),
        },
        cumulative=True,
    ),
}
