"""The statistics of raw samples, and the preprocessing stages that use them."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from qhybrid.errors import InputError
from qhybrid.nn import SimAM

_CHUNK_SIZE = 512


@dataclass(frozen=True)
class InputStatistics:
    """The shape of a raw sample, and the statistics that standardize it.

    Attributes:
        shape: (channels, height, width) for an image, or (features,).
        mean: A scalar, or one value for each index of the first axis: a channel or a feature.
        deviation: The standard deviation, in the same form as `mean`.
    """

    shape: tuple[int, ...]
    mean: float | tuple[float, ...]
    deviation: float | tuple[float, ...]

    @classmethod
    def from_samples(cls, samples: Tensor) -> Self:
        """Compute the statistics of `samples` (n, *shape), without a full floating-point copy.

        Returns:
            Scalars for images, and one value per feature for features. A standard deviation of 0
            is replaced by 1.
        """
        shape = tuple(samples.shape[1:])
        if samples.dtype == torch.uint8 and len(shape) > 1:
            frequencies = samples.flatten().bincount().double() / samples.numel()
            values = torch.arange(len(frequencies))
            mean = (frequencies * values).sum().item()
            variance = (frequencies * (values - mean).square()).sum()
            return cls(shape, mean, variance.sqrt().item() or 1.0)
        chunks, axis = samples.split(_CHUNK_SIZE), (0 if len(shape) == 1 else None)
        value_count = len(samples) if len(shape) == 1 else samples.numel()
        means = torch.stack([chunk.double().sum(axis) for chunk in chunks]).sum(0) / value_count
        squared_errors = [(chunk.double() - means).square().sum(axis) for chunk in chunks]
        standard_deviations = (torch.stack(squared_errors).sum(0) / value_count).sqrt()
        standard_deviations = standard_deviations.where(
            standard_deviations > 1e-14 * means.abs(), 1
        )
        if len(shape) == 1:
            return cls(shape, tuple(means.tolist()), tuple(standard_deviations.tolist()))
        return cls(shape, means.item(), standard_deviations.item())

    @property
    def is_image(self) -> bool:
        """Whether `shape` is (channels, height, width)."""
        return len(self.shape) == 3


class Standardize(nn.Module):
    """Subtract `statistics.mean` from raw samples, and divide by the standard deviation.

    float64 samples are standardized in float64 and then cast to the model's dtype, so that a large
    offset causes no loss of precision.
    """

    mean: Tensor
    std: Tensor
    _float64_bits: Tensor

    def __init__(self, statistics: InputStatistics) -> None:
        super().__init__()
        self.statistics = statistics
        values = [statistics.mean, statistics.deviation]
        is_scalar = not isinstance(statistics.mean, tuple)
        shape = (2,) if is_scalar else (2, -1, *[1] * (len(statistics.shape) - 1))
        # Buffers, so that the output follows the model's dtype and device.
        mean, std = torch.tensor(values).view(shape)
        self.register_buffer("mean", mean.clone(), persistent=False)
        self.register_buffer("std", std.clone(), persistent=False)
        # Stored as integers: `to` would round float64 values, and MPS does not support them.
        bits = torch.tensor(values, dtype=torch.float64, device="cpu").view(shape).view(torch.int64)
        self.register_buffer("_float64_bits", bits, persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """Standardize `samples` (n, *shape) of any dtype. Grayscale images may omit the channel.

        Returns:
            A tensor (n, *shape) with the module's dtype and device.

        Raises:
            InputError: `samples` has another shape.
        """
        batch = samples[:, None] if samples.ndim == 3 else samples
        if batch.shape[1:] != self.statistics.shape:
            expected_shape = ", ".join(map(str, self.statistics.shape))
            raise InputError(
                f"Expected samples of (n, {expected_shape}); got {tuple(samples.shape)}."
            )
        if batch.dtype == torch.float64:
            mean, std = self._float64_bits.to(batch.device).view(torch.float64)
            return ((batch - mean) / std).to(self.mean.dtype).to(self.mean.device)
        return (batch.to(self.mean) - self.mean) / self.std


def build_standard_preprocessing(statistics: InputStatistics, simam: bool) -> nn.Sequential:
    """Return `Standardize`, followed by `SimAM` if `simam` is set and the samples are images."""
    attention = SimAM() if simam and statistics.is_image else nn.Identity()
    return nn.Sequential(Standardize(statistics), attention)
