"""Means over seeds, and paired differences between two variants of a model."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

# The CDF of Student's t and its inverse. `scipy.stats` is much slower to import.
from scipy.special import stdtr, stdtrit


@dataclass(frozen=True)
class SampleStatistics:
    """The summary statistics of a sample of values.

    Attributes:
        mean: The arithmetic mean.
        standard_deviation: The sample standard deviation, or None for a single value.
        count: The number of values.
    """

    mean: float
    standard_deviation: float | None
    count: int

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Self:
        """Return the statistics of `values`. Raises `ValueError` if there are none."""
        standard_deviation = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values), standard_deviation, len(values))


@dataclass(frozen=True)
class PairedDifference:
    """The result of a paired t-test.

    `interval` and `p_value` are None for a single pair, and if all differences are equal. Equal
    differences occur randomly on a small test split, and do not imply a zero standard error.

    Attributes:
        mean: The mean of the differences, first minus second.
        interval: The 95% confidence interval of `mean`.
        p_value: The two-sided p-value for a true mean of zero.
        pair_count: The number of pairs.
    """

    mean: float
    interval: tuple[float, float] | None
    p_value: float | None
    pair_count: int

    @classmethod
    def from_pairs(cls, first_values: Sequence[float], second_values: Sequence[float]) -> Self:
        """Return the test of `first_values[i] - second_values[i]`.

        Raises:
            ValueError: The sequences are empty, or differ in length.
        """
        differences = SampleStatistics.from_values(
            [first - second for first, second in zip(first_values, second_values, strict=True)]
        )
        mean, pair_count = differences.mean, differences.count
        if differences.standard_deviation is None or differences.standard_deviation < 1e-12:
            return cls(mean, None, None, pair_count)
        standard_error = differences.standard_deviation / math.sqrt(pair_count)
        degrees_of_freedom = pair_count - 1
        half_width = float(stdtrit(degrees_of_freedom, 0.975)) * standard_error
        p_value = 2 * float(stdtr(degrees_of_freedom, -abs(mean) / standard_error))
        return cls(mean, (mean - half_width, mean + half_width), p_value, pair_count)

    @property
    def verdict(self) -> Literal["helped", "hurt", "cannot tell"]:
        """Whether `interval` is above zero, below zero, or else includes zero or is undefined."""
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return "cannot tell"
        return "helped" if self.mean > 0 else "hurt"
