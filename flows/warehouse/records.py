"""The classes that a step may store, each under a name that stays when its class moves.

They are given by their places, so that loading one imports none of the others' code.
"""

RECORDS: dict[str, str] = {
    "responses": "irt_core.data.sample:Responses",
    "cycle_summary": "irt_core.review.summary:CycleSummary",
    "domain_summary": "irt_core.review.summary:DomainSummary",
    "share": "irt_core.review.summary:Share",
    "sampling_design": "irt_core.sampling:SamplingDesign",
    "item_parameters": "irt_core.data.parameters:ItemParameters",
    "cycle_fit": "irt_core.calibration.summary:CycleFit",
    "sampling_variation": "irt_core.calibration.summary:SamplingVariation",
    "trend_errors": "irt_core.trend.result:TrendErrors",
    "unique_parameters": "irt_core.jurisdictions.unique:UniqueParameters",
    "national_fit": "irt_core.jurisdictions.national:NationalFit",
    "national_moments": "irt_core.jurisdictions.moments:NationalMoments",
    "own_calibration": "irt_core.jurisdictions.national_link:OwnCalibration",
    "pool": "irt_core.jurisdictions.pool:Pool",
    "pooled_cycle": "irt_core.jurisdictions.pool:PooledCycle",
    "influence": "irt_core.jurisdictions.pool:Influence",
    "cycle_estimates": "irt_core.reporting.figures:CycleEstimates",
    "population_options": "irt_core.options.population:PopulationOptions",
    "relative_errors": "irt_core.reporting.figures:RelativeErrors",
    "variance": "irt_core.reporting.figures:Variance",
    "exclusion": "irt_core.options.reasons:Exclusion",
    "null_code": "irt_core.reporting.nulls:NullCode",
}
NAMES = {record: name for name, record in RECORDS.items()}

# Format 2 named a record by its module. These are the ones that are read from its versions.
FORMAT_2_RECORDS: dict[str, str] = {
    "irt_core.sample:Responses": "irt_core.data.sample:Responses",
    "irt_core.sampling:SamplingDesign": "irt_core.sampling:SamplingDesign",
    "irt_core.parameters:ItemParameters": "irt_core.data.parameters:ItemParameters",
}
