"""`estimate_trend`: from responses to a trend in one call."""

from collections.abc import Mapping
from typing import Any

from irt_core._base.errors import IrtError
from irt_core._base.threads import in_threads
from irt_core.calibration.summary import fit_cycle
from irt_core.data.frames import ByGroup, check_names, to_samples
from irt_core.data.parameters import Covariance
from irt_core.options.analysis import Analysis
from irt_core.options.fit import check_priors, family
from irt_core.options.validation import Count, checked
from irt_core.trend.compose import compose
from irt_core.trend.result import Trend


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
    vcov: Covariance | None = None,
    threads: int = 1,
    **options: Any,
) -> Trend:
    """Calibrate the cycles, place them on one scale, and give every change its errors.

    The data and their arguments are as in `calibrate`, and `options` as in an analysis of a study file.
    `testlets` maps items to the units of the linking error. `ref` names the cycle with mean 0 and SD 1,
    by default the first. `vcov` replaces the covariance of separately calibrated item parameters.
    """
    samples = to_samples(data, pweights, designs, ids, max_scores)
    models = dict(model) if isinstance(model, Mapping) else {}
    analysis = Analysis.of(model="2pl" if models else model, bank=bank is not None, **options)
    check_names(samples, {"model": models, "testlets": testlets or {}, **analysis.named_items})
    check_priors(analysis.fit, {analysis.model, *map(family, models.values())})
    if vcov is not None and analysis.calibration != "separate":
        raise IrtError('vcov needs calibration = "separate". For persons who recur, pass ids instead.')
    threads = checked("threads", threads, Count)
    # Threads that the cycles do not need go to their replicates.
    at_once = min(threads, len(samples))
    fits = in_threads(
        lambda name: fit_cycle(name, samples[name], analysis.fit, models, threads // at_once),
        samples,
        at_once,
    )
    return compose(
        dict(zip(samples, fits, strict=True)),
        samples,
        analysis,
        reference=next(iter(samples)) if ref is None else str(ref),
        testlets=testlets or {},
        models=models,
        bank=bank,
        vcov=vcov,
        threads=threads,
    )
