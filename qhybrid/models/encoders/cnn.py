"""A convolutional encoder with batch normalization."""

import math

import torch
from torch import Tensor, nn

from qhybrid.models.hybrid import Encoder
from qhybrid.models.layers import TRAINING_BYTES_PER_WEIGHT, ChannelsLast, TanhAngleScaling
from qhybrid.models.preprocessing import InputStatistics, build_standard_preprocessing
from qhybrid.recipe import ModelConfig
from qhybrid.utils.memory import require_memory

_HIDDEN_WIDTH = 128


class MixedPrecision(nn.Sequential):
    """A `Sequential` that trains in bfloat16 on CPUs with native support for it."""

    def forward(self, images: Tensor) -> Tensor:
        """Return the outputs in the dtype of `images`. Evaluation mode uses full precision."""
        has_bfloat16 = images.is_cpu and torch.cpu.get_capabilities().get("avx512_bf16", False)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.training and has_bfloat16):
            return super().forward(images).to(images.dtype)


class SingleValueBatchNorm2d(nn.BatchNorm2d):
    """`BatchNorm2d` that uses the running statistics for a batch with one value per channel.

    `BatchNorm2d` raises for such a batch in training mode, since its variance is undefined.
    """

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Normalize `feature_maps` (n, channels, height, width)."""
        if feature_maps.numel() != self.num_features:
            return super().forward(feature_maps)
        return nn.functional.batch_norm(
            feature_maps, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def build_cnn_encoder(
    config: ModelConfig, statistics: InputStatistics, angle_count: int
) -> Encoder:
    """Return an encoder from raw images to `angle_count` angles in (-π, π).

    Raises:
        InputError: The hidden linear layer would exceed the memory limit.
    """
    (image_channels, *image_size), (first_width, second_width) = statistics.shape, config.channels
    # Limit pooling so that a feature map keeps more than one value for batch normalization.
    pooling_count = min(max((max(image_size) - 1).bit_length() - 1, 0), 3)
    pooled_area = math.prod(math.ceil(side / 2**pooling_count) for side in image_size)
    feature_count = 2 * second_width * pooled_area
    byte_count = TRAINING_BYTES_PER_WEIGHT * feature_count * _HIDDEN_WIDTH
    require_memory(byte_count, "The encoder", "Use smaller images or --channels.")
    backbone = MixedPrecision(
        ChannelsLast(),
        *_build_block(image_channels, first_width, 5, pool=pooling_count > 2),
        *_build_block(first_width, second_width, 3, pool=False),
        *_build_block(second_width, second_width, 3, pool=pooling_count > 1),
        *_build_block(second_width, 2 * second_width, 3, pool=pooling_count > 0),
        nn.Flatten(),
        nn.Dropout(config.dropout),
        nn.Linear(feature_count, _HIDDEN_WIDTH),
        nn.ReLU(),
    )
    return Encoder(
        build_standard_preprocessing(statistics, config.simam),
        nn.Sequential(backbone, nn.Linear(_HIDDEN_WIDTH, angle_count), TanhAngleScaling()),
    )


def _build_block(
    in_channels: int, out_channels: int, kernel_size: int, pool: bool
) -> list[nn.Module]:
    # Pooling precedes normalization and ReLU, which then process a quarter of the values.
    return [
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        *([nn.MaxPool2d(2, ceil_mode=True)] if pool else []),
        SingleValueBatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    ]
