"""A minimal model and a minimal encoder, written as a user of the registries would write them."""

import math

from torch import nn

from qhybrid.models import Encoder, HybridModel, InputStatistics, Standardize


def build_linear_model(context):
    """One linear layer on each side of the circuit."""
    function, statistics = context.function, context.statistics
    encoder = Encoder(
        nn.Sequential(Standardize(statistics), nn.Flatten()),
        nn.Linear(math.prod(statistics.shape), len(function.inputs)),
    )
    head = nn.Linear(function.readout.size, context.class_count)
    return HybridModel(encoder, context.build_quantum_layer(), head)


def build_backbone_encoder(config, statistics, angle_count):
    """A frozen backbone with constant per-channel normalization, as a pretrained network has."""
    channel_count = statistics.shape[0]
    normalization = InputStatistics(
        statistics.shape, (8.0,) * channel_count, (4.0,) * channel_count
    )
    backbone = nn.Sequential(
        nn.BatchNorm2d(channel_count), nn.Dropout(config.dropout), nn.Flatten()
    ).requires_grad_(False)
    return Encoder(
        nn.Sequential(Standardize(normalization), backbone),
        nn.Linear(math.prod(statistics.shape), angle_count),
    )
