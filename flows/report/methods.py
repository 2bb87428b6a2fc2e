"""The methods paragraph, put together from the settings that an analysis was run with."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from irt_core.options.link import MOMENT_METHODS
from trendlink.flows.report.continuation import scale_sentences
from trendlink.flows.report.language import constant, listed, noop, ntr, number, stored, tr
from trendlink.flows.report.scope import Scope

_MODELS = {
    "1PL": noop("the Rasch model"),
    "2PL": noop("the two-parameter logistic model"),
    "3PL": noop("the three-parameter logistic model"),
    "PCM": noop("the partial credit model (Masters, 1982)"),
    "GPCM": noop("the generalised partial credit model (Muraki, 1992)"),
}
_LINKS = {
    "bisquare": noop(
        "an M-estimator with Tukey's bisquare loss, which weighted the items by their precision and set "
        "aside those that moved unlike the others"
    ),
    "mm": noop("mean-mean linking (Kolen & Brennan, 2014)"),
    "mgm": noop("mean-geometric-mean linking"),
    "ms": noop("mean-sigma linking (Kolen & Brennan, 2014)"),
    "haberman": noop("Haberman linking (Haberman, 2009)"),
    "haebara": noop("Haebara linking (Haebara, 1980)"),
    "sl": noop("Stocking-Lord linking (Stocking & Lord, 1983)"),
}
_APPROACHES = {
    "chain": noop("in a chain, each with the one before it"),
    "joint": noop("all at once"),
    "joint_restricted": noop("in turn, each with all those before it and without revising them"),
}
_ESTIMATORS = {
    "jackknife": noop("a jackknife"),
    "ajk": noop("a one-step approximation to the jackknife"),
    "sandwich": noop("a sandwich estimator"),
    "bootstrap": noop("a Bayesian bootstrap"),
}
_PENALTIES = {
    "sbic": noop("the smooth Bayesian information criterion"),
    "scad": noop("the SCAD penalty"),
    "lasso": noop("the lasso"),
}
_DESIGNS = {
    "independent persons": noop("treating persons as sampled independently"),
    "cluster sandwich": noop("a sandwich estimator over the sampled clusters"),
    "Fay BRR": noop("Fay's balanced repeated replication"),
    "JK2 (full)": noop("the paired jackknife with two replicates a zone"),
    "JK2 (half)": noop("the paired jackknife with one replicate a zone"),
    "published": noop("the earlier publications"),
}
_TREATMENTS = {
    "wrong": noop("scored as wrong"),
    "ignore": noop("treated as not administered"),
    "fractional": noop("given the credit of a guess (0 for an item without options)"),
}
Options = dict[str, Any]


def paragraph(scope: Scope) -> str:
    # A jurisdiction that took part once is on the scale by the link too.
    linked = len(scope.shared("calibrations")) > 1
    release = scope.views["versions"]["trendlink_version"][0]
    if scope.options["conventions"] == "irtlink":
        software = tr(
            "The computations used trendlink {release}, under the conventions of irtlink.", release=release
        )
    else:
        software = tr("The computations used trendlink {release}.", release=release)
    return " ".join(
        [
            *_scaling(scope),
            *(_linking(scope) if linked or scope.options["bank"] else ()),
            *scale_sentences(scope),
            *_population(scope),
            *_errors(scope, linked),
            software,
        ]
    )


def _cycles_with(scope: Scope, setting: str) -> list[str]:
    return [cycle for cycle in scope.with_responses if scope.setting(f"cycle {cycle}", setting)]


def _jurisdictions(options: Options) -> Iterator[str]:
    yield tr(
        "Each jurisdiction had a distribution of its own and the same total weight, and the cycles were "
        "linked on the international item parameters. A jurisdiction's linking error also rests on how its "
        "own responses depart from those."
    )
    if options["unique"] == "rmsd":
        yield tr("An item got parameters of its own in a jurisdiction by PISA's rule on the RMSD.")
    elif options["unique"] != "none":
        yield tr("An item got parameters of its own in a jurisdiction by a test of its misfit.")
    if options["placed"]:
        names = listed(map(stored, options["placed"]))
        yield tr("The calibration left out {names}, which it then placed on the scale.", names=names)


def _scaling(scope: Scope) -> Iterator[str]:
    present, weighted = set(scope.shared("item_parameters")["model"]), _cycles_with(scope, "weight")
    if weighted == scope.with_responses:
        weights = tr("with the sampling weights")
    elif weighted:
        weights = tr("with the sampling weights in {cycles}", cycles=listed(map(stored, weighted)))
    else:
        weights = tr("without sampling weights")
    yield tr(
        "Responses were scaled with {models}, by marginal maximum likelihood (Bock & Aitkin, 1981) with a "
        "normal distribution of ability in each cycle, {weights}.",
        models=listed(tr(words) for model, words in _MODELS.items() if model in present),
        weights=weights,
    )
    if scope.has_jurisdictions:
        yield from _jurisdictions(scope.options)
    if "3PL" in present and scope.options["prior_c"]:
        alpha, beta = map(constant, scope.options["prior_c"])
        yield tr("Estimated guessing parameters had a beta({alpha}, {beta}) prior.", alpha=alpha, beta=beta)
    if "3PL" in present and scope.options["prior_a"]:
        yield tr("The slopes of those items had a normal prior.")
    if senate := _cycles_with(scope, "senate"):
        text = noop("For the calibration of {cycles}, senate weights gave each stratum the same total.")
        yield tr(text, cycles=listed(map(stored, senate)))
    calibration, scoring = (
        tr(
            "omitted items were {omitted} and items not reached were {not_reached}",
            **{
                kind: tr(_TREATMENTS[scope.setting("study", f"{use}.{kind}")])
                for kind in ("omitted", "not_reached")
            },
        )
        for use in ("calibration", "scoring")
    )
    if calibration == scoring:
        yield tr("Where the data mark them, {rules}.", rules=calibration)
    else:
        text = noop("Where the data mark them, {calibration} in the calibration; for the results, {scoring}.")
        yield tr(text, calibration=calibration, scoring=scoring)


def _linking(scope: Scope) -> Iterator[str]:
    options = scope.options
    calibration, approach = options["calibration"], tr(_APPROACHES[options["approach"]])
    if calibration == "separate":
        in_logits = options["free_sigma"] and set(scope.shared("item_parameters")["model"]) <= {"1PL", "PCM"}
        text = noop("Each cycle was calibrated separately. The cycles were linked {approach}, by {link}.")
        yield tr(text, approach=approach, link=_link(options))
        if in_logits if options["fixed_scale"] is None else options["fixed_scale"]:
            yield tr("The link shifted each cycle's scale and did not stretch it.")
    elif calibration == "common_slopes":
        yield tr(
            "All cycles were calibrated together, with common slopes and thresholds and with difficulties of "
            "their own. A shift then linked them {approach}, by {link}.",
            approach=tr(_APPROACHES["chain"]) if options["link"] in MOMENT_METHODS else approach,
            link=_link(options),
        )
    elif calibration == "fixed" and options["bank"]:
        yield tr(
            "Each cycle was calibrated in turn, with common items fixed (Kim, 2006) at an item bank's "
            "values, or at their values from earlier cycles."
        )
    elif calibration == "fixed":
        yield tr(
            "Each cycle was calibrated in turn, with common items fixed (Kim, 2006) at their values from "
            "earlier cycles."
        )
    else:
        yield tr(
            "The cycles were calibrated concurrently (Hanson & Béguin, 2002), {approach}.", approach=approach
        )
        if calibration == "regularized":
            text = noop("The common items' intercepts could differ between cycles, penalised by {penalty}.")
            yield tr(text, penalty=tr(_PENALTIES[options["penalty"]]))
    if options["free_items"]:
        yield tr("The items that the settings name as free could differ in difficulty between cycles.")
    if options.get("anchor"):
        yield tr("Only items from a list of anchors could enter the link.")
    # JSON holds an infinite limit as text.
    if not isinstance(options["min_slope"], str):
        text = noop("An item with a slope below {limit} in a cycle did not link that cycle.")
        yield tr(text, limit=constant(options["min_slope"]))
    if options["exclude"]:
        yield tr("The items that the settings exclude were calibrated, but did not link.")
    yield _drift(scope)


def _link(options: Options) -> str:
    text = tr(_LINKS[options["link"]])
    if options["variant"]:
        text = tr("{link} in its {variant} form", link=text, variant=options["variant"])
    if options["type"] == "symm":
        text = tr("{link} with a symmetric criterion", link=text)
    if options["use_intercepts"]:
        text = tr("{link}, on the items' intercepts", link=text)
    elif options["use_intercepts"] is not None:
        text = tr("{link}, on the items' difficulties", link=text)
    if options["loss"] == "mad":
        return tr(
            "{link}, without the items whose change of difficulty lay more than {cutoff} scaled median "
            "absolute deviations from the median",
            link=text,
            cutoff=constant(options["mad_cutoff"]),
        )
    if options["loss"] not in ("lp", None):
        return tr(
            "{link}, with a robust, smoothed L0 loss of the {loss} type", link=text, loss=options["loss"]
        )
    if options["pow"] not in (2, None):
        power = constant(options["pow"])
        return tr(
            "{link}, with the robust Lp loss of power {power} (Robitzsch, 2020)", link=text, power=power
        )
    return text


def _drift(scope: Scope) -> str:
    options = scope.options
    if options["dif"] != "purify":
        if scope.shared("item_drift").is_empty():
            return tr("Item drift was not tested.")
        return tr("Item drift was measured by the root mean square deviation (RMSD), which removed no item.")
    return ntr(
        "Items were removed from the link {rounds} if {rule}, as long as at least {n} common item remained.",
        "Items were removed from the link {rounds} if {rule}, as long as at least {n} common items remained.",
        options["min_anchor"],
        rounds=tr("in one step") if options["procedure"] == "one_step" else tr("in successive rounds"),
        rule=_drift_rule(options),
    )


def _drift_rule(options: Options) -> str:
    level = tr("at the level {alpha}", alpha=constant(options["alpha"]))
    if options["alpha_adjust"] == "bonferroni":
        level = tr("{level} after Bonferroni's correction", level=level)
    if options["dif_method"] != "rmsd":
        kinds = {"both": tr("drift"), "uniform": tr("uniform drift"), "nonuniform": tr("nonuniform drift")}
        is_wald = options["dif_method"] == "wald"
        return tr(
            "their {test} for {kind} was significant {level}",
            test=tr("Wald test")
            if is_wald
            else tr("likelihood-ratio test (Thissen, Steinberg & Wainer, 1988)"),
            kind=kinds[options["dif_type"]],
            level=level,
        )
    statistic = tr("root mean square deviation (RMSD)")
    from_data = (options["flag_on"] or options["rmsd_method"]) == "data"
    measure = {
        "statistic": tr("bias-corrected {statistic}", statistic=statistic)
        if options["bias_corrected"]
        else statistic,
        "source": tr("the responses") if from_data else tr("the item parameters"),
    }
    if options["cutoff"]:
        rule = tr(
            "their {statistic}, computed from {source}, exceeded {cutoff}",
            **measure,
            cutoff=constant(options["cutoff"][0]),
        )
    else:
        rule = tr(
            "their {statistic}, computed from {source}, had a robust z beyond {tau}",
            **measure,
            tau=constant(options["tau"]),
        )
    return tr("{rule} and was significant {level}", rule=rule, level=level) if options["alpha"] < 1 else rule


def _population(scope: Scope) -> Iterator[str]:
    predictors = [tr("the reporting groups")] if _cycles_with(scope, "groups") else []
    conditioning = (scope.setting(f"cycle {cycle}", "conditioning") or {} for cycle in scope.with_responses)
    if any(any(columns.values()) for columns in conditioning):
        predictors.append(tr("further background variables"))
    roles = scope.view("conditioning")["role"]
    if "background" in roles:
        predictors.append(tr("principal components of the background questionnaire"))
    yield ntr(
        "Computed results other than the population's mean and standard deviation rest on {n} plausible "
        "value for each person.",
        "Computed results other than the population's mean and standard deviation rest on {n} plausible "
        "values for each person, combined by Rubin's rules.",
        scope.setting("population", "plausible_values"),
    )
    if predictors:
        yield tr(
            "They were drawn from a latent regression that included {predictors}.",
            predictors=listed(predictors),
        )
    if "dimension" in roles:
        yield tr("All domains of a cycle were drawn together.")
    if given := _cycles_with(scope, "published_values"):
        yield tr(
            "Where {cycles} had published plausible values, those were used instead.",
            cycles=listed(map(stored, given)),
        )
    persons, schools = (scope.setting("population", key) for key in ("min_persons", "min_schools"))
    if persons > 1:
        yield tr(
            "Figures on fewer than {least} persons were suppressed, as were those that would reveal them.",
            least=number(persons),
        )
    if schools > 1:
        yield tr(
            "Where schools are known, figures on fewer than {least} of them were suppressed.",
            least=number(schools),
        )


def _errors(scope: Scope, linked: bool) -> Iterator[str]:
    samples = scope.view("trend").filter(
        ~pl.col("jurisdiction").is_in(scope.averages), pl.col("cycle").is_in(scope.cycles)
    )
    designs = (
        samples.group_by("sampling_method", maintain_order=True)
        .agg(pl.col("cycle").unique(maintain_order=True))
        .rows()
    )
    methods = [
        (tr(_DESIGNS[method]) if method in _DESIGNS else stored(method))
        + (f" ({', '.join(map(stored, cycles))})" if len(designs) > 1 else "")
        for method, cycles in designs
    ]
    yield tr("Sampling errors come from {methods}.", methods=listed(methods))
    if not linked:
        return
    options = scope.options
    if options["covariance"] == "information":
        yield tr(
            "Without replicates, the items' covariance was the inverse information, whatever the design."
        )
    yield tr("The sampling error of a computed change includes that of the estimated item parameters.")
    if scope.setting("study", "same_persons"):
        yield tr("It allows for the persons who took part in several cycles.")
    if options["errors"] == "none":
        yield tr(
            "No linking error was estimated, so the computed changes have no total error, interval or test."
        )
        return
    units = tr("the common testlets") if scope.by_testlet else tr("the common items")
    yield tr(
        "The linking error (Monseur & Berezner, 2007) was estimated by {estimator} over {units}, and "
        "corrected for the sampling error in it (Robitzsch, 2024).",
        estimator=tr(_ESTIMATORS[options["errors"].partition("_")[0]]),
        units=tr("{units}, with the factor n/(n − 1)", units=units)
        if options["jk_scale"] == "finite_item"
        else units,
    )
    if options["dif"] == "purify" or options["calibration"] == "regularized":
        # Format 2's versions, and irtlink's conventions, have no bisquare link.
        if options["conventions"] != "irtlink" and len(scope.shared("sensitivity", method="bisquare chain")):
            yield tr(
                "To allow for the selection of items, it is that of a bisquare link on all common items, "
                "increased by the distance between the two estimates."
            )
        else:
            yield tr("The errors do not allow for the selection of items.")
    yield tr(
        "The total error of a change combines the two. Its 95% interval and its test use a t distribution "
        "with Satterthwaite's degrees of freedom, without adjustment for multiple comparisons."
    )
