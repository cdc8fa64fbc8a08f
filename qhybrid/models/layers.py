"""Classical layers that several models and encoders use."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

TRAINING_BYTES_PER_WEIGHT = 24
"""An estimate that covers a float32 weight, its gradient, Adam's moments and the saved copies."""


class ChannelsLast(nn.Module):
    """Convert to the channels-last memory format, which halves the time of CPU convolutions."""

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Return `feature_maps` (n, channels, height, width) with the same shape and values."""
        return feature_maps.to(memory_format=torch.channels_last)


class TanhAngleScaling(nn.Module):
    """Elementwise π·tanh."""

    def forward(self, features: Tensor) -> Tensor:
        """Return angles in (-π, π), in radians."""
        return math.pi * torch.tanh(features)


class SigmoidAngleScaling(nn.Module):
    """Elementwise π·sigmoid. Unlike min-max scaling, it does not depend on the batch."""

    def forward(self, features: Tensor) -> Tensor:
        """Return angles in (0, π), in radians."""
        return math.pi * torch.sigmoid(features)


def build_mlp_layers(*widths: int) -> list[nn.Module]:
    """Return a linear layer for each consecutive pair of `widths`, with ReLU between them."""
    layers: list[nn.Module] = []
    for input_width, output_width in pairwise(widths):
        layers += [nn.Linear(input_width, output_width), nn.ReLU()]
    return layers[:-1]
