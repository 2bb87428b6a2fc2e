"""The choices in which trendlink's defaults differ from irtlink's, as one record."""

from dataclasses import dataclass, fields
from typing import Literal

from irt_core.options.validation import checked

ConventionsName = Literal["trendlink", "irtlink"]


@dataclass(frozen=True)
class Conventions:
    """Each field is False for the right statistic and True for irtlink's choice."""

    # Calibration
    weights_as_given: bool = False  # not rescaled to the number of persons
    information_as_covariance: bool = False  # the inverse information, even under weights
    unit_sd: bool = False  # SD 1 under unit slopes
    fixed_grid: bool = False  # 101 nodes on [-6, 6], whatever the group
    no_slope_screen: bool = False
    smooth_bic_selects: bool = False  # the smooth BIC itself chooses its epsilon

    # Drift
    two_sided_z: bool = False
    pooled_target: bool = False  # an RMSD is measured from the mean of the groups, the tested one included
    cutoff_ignores_noise: bool = False
    one_step_purification: bool = False
    anchor_counted_overall: bool = False  # min_anchor holds for all items together, not for each link
    freed_items_keep_slope: bool = False

    # Links
    log_loss_at_zero: bool = False  # pow = 0 means the log loss, not the ratio loss
    pairwise_on_first_scale: bool = False  # pairwise curves are compared on the first group's scale
    skip_category_zero: bool = False  # Haebara's criterion leaves out category 0
    scale_from_slopes: bool = False  # whether a Rasch link has a fixed scale depends on its method

    # Linking errors
    inverted_jackknife_factor: bool = False  # n / (n - 1)
    count_all_units: bool = False  # also those that cannot move the link at hand
    jackknife_for_robust: bool = False  # instead of the bootstrap
    uncentred_correction: bool = False  # the sandwich's correction also subtracts what moves all items alike
    refitted_ajk_correction: bool = False  # the approximate jackknife corrects by exact refits

    @classmethod
    def named(cls, name: str) -> "Conventions":
        checked("conventions", name, ConventionsName)
        return cls(*[name == "irtlink"] * len(fields(cls)))
