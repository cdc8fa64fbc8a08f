import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qhybrid.studies import PairedDifference, SampleStatistics


@given(seed=st.integers(0, 10**6), pair_count=st.integers(2, 30), offset=st.floats(-0.03, 0.03))
def test_paired_difference_matches_scipy_ttest_rel(seed, pair_count, offset):
    rng = np.random.default_rng(seed)
    first_values, second_values = rng.normal([[0.9 + offset], [0.9]], 0.01, (2, pair_count))
    actual, expected = (
        PairedDifference.from_pairs(first_values, second_values),
        stats.ttest_rel(first_values, second_values),
    )
    assert actual.interval == pytest.approx(expected.confidence_interval())
    assert actual.p_value == pytest.approx(expected.pvalue)
    significant_verdict = "helped" if expected.statistic > 0 else "hurt"
    assert actual.verdict == (significant_verdict if expected.pvalue < 0.05 else "cannot tell")
    standard_deviation = SampleStatistics.from_values(first_values).standard_deviation
    assert standard_deviation == pytest.approx(first_values.std(ddof=1))


@pytest.mark.parametrize(
    ("first_values", "second_values"), [([0.9], [0.5]), ([0.9, 0.8], [0.8, 0.7]), ([1, 1], [1, 1])]
)
def test_differences_without_variance_have_no_interval(first_values, second_values):
    difference = PairedDifference.from_pairs(first_values, second_values)
    assert (difference.interval, difference.verdict) == (None, "cannot tell")
