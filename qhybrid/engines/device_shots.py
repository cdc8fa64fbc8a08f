"""Shots drawn with torch on the tensors' device, without host synchronization."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qhybrid.circuits.readout import PauliTerm
from qhybrid.engines.segment_sum import SegmentSum


class ShotStatistic(NamedTuple):
    """The quantities that the shots of one setting estimate.

    Attributes:
        terms: The Pauli terms, or None to estimate probabilities.
        masks: Each term's bits in the outcomes of one joint distribution, or None to sample each
            term independently from its exact value.
    """

    terms: Sequence[PauliTerm] | None = None
    masks: np.ndarray | None = None


def create_generator(device: torch.device, rng: np.random.Generator) -> torch.Generator | None:
    """Return a generator for a CUDA device that is seeded from `rng`.

    During the capture of a CUDA graph, return None for torch's own generator. That one advances
    at each replay, whereas a captured seed would repeat the same shots.
    """
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            return None
    return torch.Generator(device).manual_seed(int(rng.integers(2**62)))


class DeviceSampler:
    """Estimates `statistic` from exact results on `device`, at a cost independent of the shots."""

    def __init__(self, statistic: ShotStatistic, device: torch.device) -> None:
        terms, masks = statistic
        self._has_terms = terms is not None
        self._masks = None if masks is None else torch.tensor(masks, device=device)
        coefficients = [term.coefficient for term in terms or ()]
        self._coefficients = torch.tensor(coefficients, dtype=torch.float64, device=device)
        outputs = np.array([term.output for term in terms or ()], np.int64)
        output_indices, segments = np.unique(outputs, return_inverse=True)
        self._output_indices = torch.tensor(output_indices, device=device)
        self._sum_terms = SegmentSum(segments, len(output_indices), device)

    def add_estimates(
        self, outputs: Tensor, exact: Tensor, shot_count: int, generator: torch.Generator | None
    ) -> None:
        """Add estimates to the float64 `outputs` (batch, outputs), or NaN where `exact` has one."""
        is_valid = exact.isfinite().all(1, keepdim=True)
        exact = torch.where(is_valid, exact, 1.0).double()
        if not self._has_terms:
            sums = _draw_counts(exact, shot_count, generator)
        elif self._masks is None:
            even_rates = ((1 + exact) / 2).clamp(0, 1)
            even_counts = torch.binomial(torch.full_like(exact, shot_count), even_rates, generator)
            sums = 2 * even_counts - shot_count
        else:
            sums = _sum_parities(_draw_counts(exact, shot_count, generator))[:, self._masks]
        means = torch.where(is_valid, sums / shot_count, torch.nan)
        if self._has_terms:
            outputs[:, self._output_indices] += self._sum_terms(means * self._coefficients)
        else:
            outputs += means


def _draw_counts(
    probabilities: Tensor, shot_count: int, generator: torch.Generator | None
) -> Tensor:
    """Draw multinomial counts by splitting the shots binomially down a binary tree of outcomes."""
    batch_size, outcome_count = probabilities.shape
    padding = (1 << (outcome_count - 1).bit_length()) - outcome_count
    levels = [torch.nn.functional.pad(probabilities, (0, padding))]
    while levels[-1].shape[1] > 1:
        levels.append(levels[-1][:, ::2] + levels[-1][:, 1::2])
    totals, counts = levels.pop(), probabilities.new_full((batch_size, 1), shot_count)
    for level in reversed(levels):
        even_counts = torch.binomial(counts, (level[:, ::2] / totals).nan_to_num(), generator)
        totals, counts = level, torch.stack([even_counts, counts - even_counts], 2).flatten(1)
    return counts[:, :outcome_count]


def _sum_parities(counts: Tensor) -> Tensor:
    """Return the Walsh–Hadamard transform: column m sums each shot's sign under the mask m."""
    for _ in range(counts.shape[1].bit_length() - 1):
        even, odd = counts[:, ::2], counts[:, 1::2]
        counts = torch.cat([even + odd, even - odd], 1)
    return counts
