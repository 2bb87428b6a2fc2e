"""`estimate_trend`: from responses to a trend in one call."""

from collections.abc import Mapping
from typing import Annotated, Any

from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.calibration.summary import fit_cycle
from irt_core.data.frames import ByGroup, check_names, to_samples
from irt_core.data.parameter_table import ParameterTable
from irt_core.linking.vcov_forms import read_vcov
from irt_core.options.analysis import Analysis
from irt_core.options.fit import check_priors, family
from irt_core.options.scale import Matched, ScaleDefinition
from irt_core.options.validation import Count, Number, Positive, Text, checked, expecting
from irt_core.trend.linked import StackedFits
from irt_core.trend.result import Trend
from irt_core.trend.scale import trend_on_scale

_Published = Annotated[
    dict[Text, tuple[Number, Positive]], expecting('each cycle\'s mean and SD: {"2019": (500, 90)}')
]


def estimate_trend(
    data: ByGroup,
    *,
    model: str | Mapping[str, str] = "2pl",
    pweights: ByGroup | None = None,
    designs: ByGroup | None = None,
    ids: ByGroup | None = None,
    max_scores: Mapping[str, int] | None = None,
    testlets: Mapping[str, str] | None = None,
    ref: object = None,
    bank: Any = None,
    published: Mapping[str, tuple[float, float]] | None = None,
    equivalent_to: Mapping[str, str] | None = None,
    vcov: Any = None,
    threads: int = 1,
    **options: Any,
) -> Trend:
    """Calibrate the cycles, place them on one scale, and give every change its errors.

    The data and their arguments are as in `calibrate`, and `options` as in an analysis of a study file.
    `testlets` maps items to the units of the linking error. `ref` names the cycle with mean 0 and SD 1,
    by default the first; without it, a trend with a `bank` is on the bank's metric. `published` gives cycles
    their published (mean, SD) instead. `equivalent_to` maps each bridge to the earlier sample of its
    population. `vcov` replaces the covariance of separately calibrated item parameters, in any form that
    `link_groups` takes.
    """
    samples = to_samples(data, pweights, designs, ids, max_scores)
    models = dict(model) if isinstance(model, Mapping) else {}
    analysis = Analysis.of(model="2pl" if models else model, bank=bank is not None, **options)
    check_names(samples, {"model": models, "testlets": testlets or {}, **analysis.named_items})
    check_priors(analysis.fit, {analysis.model, *map(family, models.values())})
    if vcov is not None and analysis.calibration != "separate":
        raise IrtError('vcov needs calibration = "separate". For persons who recur, pass ids instead.')
    scale = _scale(list(samples), analysis, ref, published, equivalent_to)
    threads = checked("threads", threads, Count)
    # Threads that the cycles do not need go to their replicates.
    at_once = min(threads, len(samples))
    fits = in_threads(
        lambda name: fit_cycle(name, samples[name], analysis.fit, models, threads // at_once),
        samples,
        at_once,
    )
    if vcov is not None:
        vcov = read_vcov(vcov, ParameterTable.of(StackedFits(fits).parameters))
    return trend_on_scale(
        dict(zip(samples, fits, strict=True)),
        samples,
        analysis,
        scale,
        testlets=testlets or {},
        models=models,
        bank=bank,
        vcov=vcov,
        threads=threads,
    )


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
