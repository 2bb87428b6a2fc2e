"""`estimate_trend`: from responses to a trend in one call."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Annotated, Any, overload

from irt_core._base.errors import IrtError
from irt_core._base.frames import as_series
from irt_core._base.threads import in_threads
from irt_core.calibration.separate import fit_separately
from irt_core.calibration.summary import summarise_cycle
from irt_core.data.bank import bank_for, banked_guessing, national_banks
from irt_core.data.frames import ByGroup, by_group, check_names, to_samples
from irt_core.data.parameter_table import ParameterTable
from irt_core.data.sample import Sample
from irt_core.jurisdictions.estimate import InternationalTrend, Members, estimate_international_trend
from irt_core.jurisdictions.samples import split
from irt_core.linking.vcov_forms import read_vcov
from irt_core.options.analysis import Analysis
from irt_core.options.jurisdictions import Average, JurisdictionOptions
from irt_core.options.scale import Matched, ScaleDefinition
from irt_core.options.validation import Count, Number, Positive, Text, checked, expecting, refuse_unused
from irt_core.trend.linked import StackedFits
from irt_core.trend.result import Trend
from irt_core.trend.scale import trend_on_scale

_Published = Annotated[
    dict[Text, tuple[Number, Positive]], expecting('each cycle\'s mean and SD: {"2019": (500, 90)}')
]
_Averages = Annotated[dict[Text, dict[str, Any]], expecting('averages by name: {"oecd": {"members": [...]}}')]


@overload
def estimate_trend(data: ByGroup, *, jurisdictions: None = None, **options: Any) -> Trend: ...
@overload
def estimate_trend(data: ByGroup, *, jurisdictions: ByGroup, **options: Any) -> InternationalTrend: ...
def estimate_trend(
    data: ByGroup,
    *,
    model: str | Mapping[str, str] | None = None,
    pweights: ByGroup | None = None,
    designs: ByGroup | None = None,
    ids: ByGroup | None = None,
    max_scores: Mapping[str, int] | None = None,
    multiple_choice: Collection[str] = (),
    testlets: Mapping[str, str] | None = None,
    jurisdictions: ByGroup | None = None,
    languages: ByGroup | None = None,
    averages: Mapping[str, Mapping[str, Any]] | None = None,
    ref: object = None,
    bank: Any = None,
    published: Mapping[str, tuple[float, float]] | None = None,
    equivalent_to: Mapping[str, str] | None = None,
    vcov: Any = None,
    threads: int = 1,
    **options: Any,
) -> Trend | InternationalTrend:
    """Calibrate the cycles, place them on one scale, and give every change its errors.

    The data and their arguments are as in `calibrate`, and `options` as in an analysis of a study file.
    `testlets` maps items to the units of the linking error. `ref` names the cycle with mean 0 and SD 1,
    by default the first; without it, a trend with a `bank` is on the bank's metric. `published` gives cycles
    their published (mean, SD) instead. `equivalent_to` maps each bridge to the earlier sample of its
    population. `vcov` replaces the covariance of separately calibrated item parameters, in any form that
    `link_groups` takes.

    `jurisdictions` gives each person's country or state, by cycle, and every one then gets its own trend.
    `languages` gives each person's language, and `averages` names averages over jurisdictions.
    """
    samples = to_samples(data, pweights, designs, ids, max_scores)
    models, testlets = dict(model) if isinstance(model, Mapping) else {}, testlets or {}
    if jurisdictions is None:
        stated = options | {"languages": languages, "averages": averages}
        unused = (
            key
            for key in (*JurisdictionOptions.keys(), "languages", "averages")
            if stated.get(key) is not None
        )
        refuse_unused(unused, "without jurisdictions")
    else:
        refuse_unused([] if vcov is None else ["vcov"], "with jurisdictions")
        options["unique"] = options.get("unique") or JurisdictionOptions.unique
    analysis = Analysis.of(model="2pl" if models else model, bank=bank is not None, **options)
    check_names(samples, {"testlets": testlets, **analysis.named_items})
    bank = bank_for(samples, bank, analysis.strategy.D, jurisdictions is not None)
    if vcov is not None and analysis.calibration != "separate":
        raise IrtError('vcov needs calibration = "separate". For persons who recur, pass ids instead.')
    scale = _scale(list(samples), analysis, ref, published, equivalent_to)
    threads = checked("threads", threads, Count)
    fit = partial(
        fit_separately,
        options=analysis.fit,
        models=models,
        multiple_choice=multiple_choice,
        banked=banked_guessing(bank),
        threads=threads,
    )
    link = partial(
        trend_on_scale,
        analysis=analysis,
        scale=scale,
        testlets=testlets,
        models=models,
        bank=bank,
        threads=threads,
    )
    if jurisdictions is not None:
        members = _members(samples, jurisdictions, languages)
        named = {
            name: Average.of(**keys) for name, keys in checked("averages", averages or {}, _Averages).items()
        }
        return estimate_international_trend(
            members, analysis, scale, named, fit, link, models, testlets, national_banks(bank), threads
        )
    # Threads that the cycles do not need go to their replicates.
    at_once = min(threads, len(samples))
    fits = in_threads(partial(summarise_cycle, threads=threads // at_once), fit(samples), at_once)
    if vcov is not None:
        vcov = read_vcov(vcov, ParameterTable.of(StackedFits(fits).parameters))
    return link(dict(zip(samples, fits, strict=True)), samples, vcov=vcov)


def _members(
    samples: Mapping[str, Sample], jurisdictions: ByGroup, languages: ByGroup | None
) -> dict[str, Members]:
    labels = by_group(jurisdictions, "jurisdictions", list(samples))
    spoken = {} if languages is None else by_group(languages, "languages", list(samples))
    return {
        cycle: split(
            sample,
            as_series("jurisdiction", labels[cycle]),
            as_series("language", spoken[cycle]) if spoken else None,
        )
        for cycle, sample in samples.items()
    }


def _scale(
    cycles: list[str], analysis: Analysis, ref: object, published: Any, equivalent_to: Any
) -> ScaleDefinition:
    matched = {
        name: Matched(*pair) for name, pair in checked("published", published or {}, _Published).items()
    }
    equivalent = checked("equivalent_to", equivalent_to or {}, dict[Text, Text])
    is_irtlink = analysis.fit.conventions == "irtlink"
    if is_irtlink and (matched or equivalent):
        raise IrtError('irtlink has no published cycles and no bridges. Remove conventions = "irtlink".')
    on_bank = analysis.strategy.bank and ref is None and not matched and not is_irtlink
    scale = ScaleDefinition(cycles[0] if ref is None else str(ref), on_bank, matched, equivalent)
    scale.check(cycles)
    return scale
