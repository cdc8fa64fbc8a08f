"""Confidence intervals for accuracies."""

import math
from statistics import NormalDist


def compute_wilson_interval(proportion: float, sample_count: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of a `proportion` observed in `sample_count` samples."""
    z = NormalDist().inv_cdf(0.975)
    center = proportion * sample_count + z * z / 2
    half_width = z * math.sqrt(sample_count * proportion * (1 - proportion) + z * z / 4)
    denominator = sample_count + z * z
    return max((center - half_width) / denominator, 0), min((center + half_width) / denominator, 1)
