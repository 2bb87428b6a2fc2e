"""The classes that a step may store, each under a name that stays when its class moves."""

from irt_core.calibration.summary import CycleFit, SamplingVariation
from irt_core.data.parameters import ItemParameters
from irt_core.data.sample import Responses
from irt_core.jurisdictions.moments import NationalMoments
from irt_core.jurisdictions.national import NationalFit
from irt_core.jurisdictions.national_link import OwnCalibration
from irt_core.jurisdictions.pool import Influence, Pool, PooledCycle
from irt_core.jurisdictions.unique import UniqueParameters
from irt_core.options.population import PopulationOptions
from irt_core.options.reasons import Exclusion
from irt_core.reporting.figures import CycleEstimates, RelativeErrors, Variance
from irt_core.reporting.nulls import NullCode
from irt_core.review.summary import CycleSummary, DomainSummary, Share
from irt_core.sampling import SamplingDesign
from irt_core.trend.result import TrendErrors

RECORDS: dict[str, type] = {
    "responses": Responses,
    "cycle_summary": CycleSummary,
    "domain_summary": DomainSummary,
    "share": Share,
    "sampling_design": SamplingDesign,
    "item_parameters": ItemParameters,
    "cycle_fit": CycleFit,
    "sampling_variation": SamplingVariation,
    "trend_errors": TrendErrors,
    "unique_parameters": UniqueParameters,
    "national_fit": NationalFit,
    "national_moments": NationalMoments,
    "own_calibration": OwnCalibration,
    "pool": Pool,
    "pooled_cycle": PooledCycle,
    "influence": Influence,
    "cycle_estimates": CycleEstimates,
    "population_options": PopulationOptions,
    "relative_errors": RelativeErrors,
    "variance": Variance,
    "exclusion": Exclusion,
    "null_code": NullCode,
}
NAMES = {record: name for name, record in RECORDS.items()}

# Format 2 named a record by its module. These are the ones that are read from its versions.
FORMAT_2_RECORDS: dict[str, type] = {
    "irt_core.sample:Responses": Responses,
    "irt_core.sampling:SamplingDesign": SamplingDesign,
    "irt_core.parameters:ItemParameters": ItemParameters,
}
