"""HQCC and its baselines: two convolutions, a sliding filter and two linear layers."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from qhybrid.models.hybrid import Encoder, HybridModel
from qhybrid.models.layers import TRAINING_BYTES_PER_WEIGHT, ChannelsLast, SigmoidAngleScaling
from qhybrid.models.preprocessing import InputStatistics, Standardize
from qhybrid.models.registry import ModelContext
from qhybrid.nn import QuantumFilter, SimAM, compute_window_grid
from qhybrid.recipe import ModelConfig
from qhybrid.utils.memory import require_memory

_MIN_IMAGE_SIDE, _HIDDEN_WIDTH = 28, 128


class UpsampleSmallImages(nn.Module):
    """Bilinearly upsample each side that is shorter than 28 pixels to 28."""

    def forward(self, images: Tensor) -> Tensor:
        """Return `images` (n, channels, height, width) with both sides at least 28."""
        size = _compute_upsampled_size(images.shape[2:])
        if size == images.shape[2:]:
            return images
        return nn.functional.interpolate(images, size, mode="bilinear")


def build_hqcc(context: ModelContext) -> HybridModel:
    """Return HQCC or VCNN, whose quantum filters follow the convolutions."""
    return _build_convolutions_then_filter(
        context, context.build_quantum_layer, context.function.readout.size
    )


def build_cnn(context: ModelContext) -> HybridModel:
    """Return HQCC's classical baseline, in which each filter is a linear layer with tanh."""

    def build_kernel() -> nn.Module:
        return nn.Sequential(nn.Linear(context.config.window**2, 1), nn.Tanh())

    return _build_convolutions_then_filter(context, build_kernel, kernel_output_count=1)


def build_quanvnn(context: ModelContext) -> HybridModel:
    """Return QuanvNN, whose frozen quantum filters precede the convolutions."""
    config, statistics = context.config, context.statistics
    encoder = Encoder(_build_preprocessing(context).append(SigmoidAngleScaling()), nn.Identity())
    feature_map_count = statistics.shape[0] * config.filters * context.function.readout.size
    pooled_size = _compute_pooled_size(compute_quanvnn_grid(config, statistics))
    head = nn.Sequential(
        *_build_convolutions(feature_map_count, *config.channels),
        nn.ReLU(),
        *_build_classifier(context, config.channels[1] * math.prod(pooled_size)),
    )
    return HybridModel(encoder, _build_filter(config, context.build_quantum_layer), head)


def compute_hqcc_grid(config: ModelConfig, statistics: InputStatistics) -> tuple[int, int]:
    """Return the row and column counts of the windows on each pooled feature map.

    Raises:
        InputError: The window is larger than the padded feature map.
    """
    map_size = _compute_pooled_size(_compute_upsampled_size(statistics.shape[1:]))
    return compute_window_grid(map_size, config.window, config.stride, config.padding)


def compute_quanvnn_grid(config: ModelConfig, statistics: InputStatistics) -> tuple[int, int]:
    """Return the row and column counts of the windows on each channel of the image.

    Raises:
        InputError: The window is larger than the padded image.
    """
    image_size = _compute_upsampled_size(statistics.shape[1:])
    return compute_window_grid(image_size, config.window, config.stride, config.padding)


def _build_convolutions_then_filter(
    context: ModelContext, build_kernel: Callable[[], nn.Module], kernel_output_count: int
) -> HybridModel:
    config, statistics = context.config, context.statistics
    window_count = math.prod(compute_hqcc_grid(config, statistics))
    convolutions = _build_convolutions(statistics.shape[0], *config.channels)
    encoder = Encoder(
        _build_preprocessing(context), nn.Sequential(*convolutions, SigmoidAngleScaling())
    )
    feature_count = config.channels[1] * config.filters * kernel_output_count * window_count
    head = nn.Sequential(*_build_classifier(context, feature_count))
    # Built last, so that every control and every design has the same initial classical weights.
    return HybridModel(encoder, _build_filter(config, build_kernel), head)


def _build_preprocessing(context: ModelContext) -> nn.Sequential:
    attention = SimAM() if context.config.simam else nn.Identity()
    return nn.Sequential(Standardize(context.statistics), UpsampleSmallImages(), attention)


def _build_convolutions(
    in_channels: int, hidden_channels: int, out_channels: int
) -> list[nn.Module]:
    # ReLU and max pooling commute, and in this order ReLU processes a quarter of the values.
    return [
        ChannelsLast(),
        nn.Conv2d(in_channels, hidden_channels, 3, padding=1),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ReLU(),
        nn.Conv2d(hidden_channels, out_channels, 3, padding=1),
        nn.MaxPool2d(2, ceil_mode=True),
    ]


def _build_filter(config: ModelConfig, build_kernel: Callable[[], nn.Module]) -> QuantumFilter:
    kernels = [build_kernel() for _ in range(config.filters)]
    return QuantumFilter(kernels, config.window, config.stride, config.padding)


def _build_classifier(context: ModelContext, feature_count: int) -> list[nn.Module]:
    byte_count = TRAINING_BYTES_PER_WEIGHT * feature_count * _HIDDEN_WIDTH
    require_memory(byte_count, "The head", "Use fewer --channels or --filters.")
    return [
        nn.Flatten(),
        nn.Dropout(context.config.dropout),
        nn.Linear(feature_count, _HIDDEN_WIDTH),
        nn.ReLU(),
        nn.Linear(_HIDDEN_WIDTH, context.class_count),
    ]


def _compute_upsampled_size(size: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(side, _MIN_IMAGE_SIDE) for side in size)


def _compute_pooled_size(size: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.ceil(side / 4) for side in size)
