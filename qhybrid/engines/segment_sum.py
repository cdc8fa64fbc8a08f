"""Sums of a tensor's columns by segment, in a fixed order. `index_add` uses atomics on a GPU."""

import numpy as np
import torch
from torch import Tensor


class SegmentSum:
    """Maps (batch, columns) to (batch, segment_count), without host synchronization.

    Args:
        segments: The segment to which each column is added: (columns,).
        segment_count: The number of segments. An empty one has the sum zero.
        device: The device of the tensors to sum.
    """

    def __init__(self, segments: np.ndarray, segment_count: int, device: torch.device) -> None:
        self._segment_count = segment_count
        self._is_identity = np.array_equal(segments, np.arange(segment_count))
        order = np.argsort(segments, kind="stable")
        lengths = np.bincount(segments, minlength=segment_count)
        starts = np.cumsum(lengths) - lengths
        self._buckets = []  # The segments of one length, and their columns.
        for length in [] if self._is_identity else np.unique(lengths[lengths > 0]):
            members = np.flatnonzero(lengths == length)
            columns = order[starts[members, None] + np.arange(length)]
            self._buckets.append([torch.tensor(item, device=device) for item in (members, columns)])

    def __call__(self, values: Tensor) -> Tensor:
        if self._is_identity:
            return values
        sums = values.new_zeros((len(values), self._segment_count))
        for members, columns in self._buckets:
            sums.index_copy_(1, members, values[:, columns].sum(2))
        return sums
