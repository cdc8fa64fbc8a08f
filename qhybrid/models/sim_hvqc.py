"""Sim-HVQC (Rai) and its variants: a registered encoder, one circuit and a small head."""

import torch
from torch import Tensor, nn

from qhybrid.errors import InputError
from qhybrid.models.building import build_encoder
from qhybrid.models.hybrid import HybridModel
from qhybrid.models.layers import build_mlp_layers
from qhybrid.models.registry import ModelContext

_HEAD_HIDDEN_WIDTH = 64
# Expectation values lie in [-1, 1], and a confident prediction needs larger logits.
_INITIAL_SCALE = 10.0


class ScaleAndOffset(nn.Module):
    """A head in which logit k is an affine function of the circuit's output k alone."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((class_count,), _INITIAL_SCALE))
        self.offset = nn.Parameter(torch.zeros(class_count))

    def forward(self, outputs: Tensor) -> Tensor:
        """Map `outputs` (..., at least class_count) to logits (..., class_count)."""
        return torch.addcmul(self.offset, self.scale, outputs[..., : len(self.scale)])


def build_sim_hvqc(context: ModelContext) -> HybridModel:
    """Return the model with the configured encoder and head.

    Raises:
        InputError: The head is "scale", and the circuit has fewer outputs than there are classes.
    """
    config, function, class_count = context.config, context.function, context.class_count
    encoder = build_encoder(config, context.statistics, len(function.inputs))
    output_count = function.readout.size
    head: nn.Module
    if config.head == "mlp":
        head = nn.Sequential(*build_mlp_layers(output_count, _HEAD_HIDDEN_WIDTH, class_count))
    elif output_count >= class_count:
        head = ScaleAndOffset(class_count)
    else:
        raise InputError(
            f"--head scale requires a qubit for each of the {class_count} classes, and the circuit "
            f"has {output_count}. Set --qubits {class_count}, or select fewer --classes."
        )
    return HybridModel(encoder, context.build_quantum_layer(), head)
