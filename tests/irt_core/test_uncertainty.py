import numpy as np
import pytest
from scipy import stats

from irt_core.uncertainty import total_errors


def test_the_total_counts_the_corrected_linking_variance():
    errors = total_errors(sampling=9, raw=20, corrected=16, linking_df=10, sampling_df=80)
    assert (errors.standard_error, errors.linking_error, errors.total_error) == (3, 4, 5)
    assert not errors.truncated


def test_a_negative_linking_variance_is_shown_as_zero_and_flagged():
    errors = total_errors(9, 1, -2, 10, 80)
    assert (errors.linking_error, errors.total_error, errors.truncated) == (0, 3, True)


def test_without_a_linking_error_only_the_standard_error_is_left():
    errors = total_errors(9, np.nan, np.nan, 0, 80)
    assert errors.standard_error == 3
    assert np.isnan(
        [errors.total_error, errors.degrees_of_freedom, errors.p_value(1), *errors.interval(1)]
    ).all()


@pytest.mark.parametrize(("variances", "df"), [((4, 0, 0), 30), ((0, 4, 4), 3)])
def test_one_source_alone_gives_its_own_t_test(variances, df):
    errors = total_errors(*variances, linking_df=3, sampling_df=30)
    assert errors.interval(5) == pytest.approx(stats.t.interval(0.95, df, 5, 2))
    assert errors.p_value(-5) == pytest.approx(2 * stats.t.sf(2.5, df))


@pytest.mark.parametrize("df", [2, 3, 7, 20])
@pytest.mark.parametrize("linking", [0, 0.25, 1, 4, 16])
def test_intervals_cover_whatever_share_of_the_error_is_the_link_s(df, linking):
    noise = 0.25
    raw = (linking + noise) * stats.chi2.ppf((np.arange(500) + 0.5) / 500, df) / df
    upper = total_errors(1, raw, raw - noise, df, 10_000).interval(0)[1]
    assert 0.94 < np.mean(2 * stats.norm.cdf(upper / np.sqrt(1 + linking)) - 1) < 0.97
