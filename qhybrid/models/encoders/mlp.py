"""The encoder of the Sim-HVQC paper: a multilayer perceptron on the flattened sample."""

import math

from torch import nn

from qhybrid.models.hybrid import Encoder
from qhybrid.models.layers import TRAINING_BYTES_PER_WEIGHT, TanhAngleScaling, build_mlp_layers
from qhybrid.models.preprocessing import InputStatistics, build_standard_preprocessing
from qhybrid.recipe import ModelConfig
from qhybrid.utils.memory import require_memory

_HIDDEN_WIDTHS = (256, 128)


def build_mlp_encoder(
    config: ModelConfig, statistics: InputStatistics, angle_count: int
) -> Encoder:
    """Return an encoder from raw samples to `angle_count` angles in (-π, π).

    Raises:
        InputError: The first layer would exceed the memory limit.
    """
    feature_count = math.prod(statistics.shape)
    byte_count = TRAINING_BYTES_PER_WEIGHT * _HIDDEN_WIDTHS[0] * feature_count
    require_memory(byte_count, "The encoder", "Use smaller images, or --encoder cnn.")
    preprocessing = build_standard_preprocessing(statistics, config.simam).append(nn.Flatten())
    layers = build_mlp_layers(feature_count, *_HIDDEN_WIDTHS, angle_count)
    return Encoder(preprocessing, nn.Sequential(*layers, TanhAngleScaling()))
