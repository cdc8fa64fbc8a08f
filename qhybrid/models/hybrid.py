"""The structure of every registered model: encoder → quantum layer → head."""

from typing import Self

from torch import Tensor, nn

_CHUNK_SIZE = 512


class Encoder(nn.Module):
    """Maps raw samples to a circuit's input angles, including all preprocessing.

    Args:
        fixed: The stages without trainable weights, such as `Standardize` or a frozen backbone.
            They are always in evaluation mode. A stage may define `fit(inputs)`.
        learned: The trainable stage, which follows `fixed`.
    """

    def __init__(self, fixed: nn.Sequential, learned: nn.Module) -> None:
        super().__init__()
        self.fixed = fixed.eval()
        self.learned = learned

    def forward(self, samples: Tensor) -> Tensor:
        """Return the angles (n, ...), in radians, for raw `samples` (n, ...)."""
        return self.learned(self.fixed(samples))

    def train(self, mode: bool = True) -> Self:
        """Return this encoder, after setting the training mode of `learned` to `mode`."""
        super().train(mode)
        self.fixed.eval()
        return self

    def fit(self, samples: Tensor) -> None:
        """Call `fit` of each stage of `fixed`, on its inputs for the raw training `samples`."""
        for index, stage in enumerate(self.fixed):
            if callable(fit := getattr(stage, "fit", None)):
                fit(_apply_in_chunks(self.fixed[:index], samples))


class HybridModel(nn.Module):
    """A classifier with a circuit between two classical networks.

    Args:
        encoder: Maps raw samples to the inputs of `quantum`.
        quantum: A `QuantumLayer`, a `QuantumFilter` or a control.
        head: Maps the outputs of `quantum` to logits.
    """

    def __init__(self, encoder: Encoder, quantum: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.quantum = quantum
        self.head = head

    def forward(self, samples: Tensor) -> Tensor:
        """Return logits (n, classes) for raw images (n, channels, height, width) or features."""
        return self.head(self.quantum(self.encoder(samples)))

    def apply_frozen_stages(self, samples: Tensor) -> Tensor:
        """Return the outputs (n, ...) of the leading stages that have no trainable weights."""
        return _apply_in_chunks(self._split_stages()[0], samples)

    def get_trainable_stages(self) -> nn.Module:
        """Return the stages that map the result of `apply_frozen_stages` to logits, not copied."""
        return self._split_stages()[1]

    def _split_stages(self) -> tuple[nn.Module, nn.Module]:
        stages = [self.encoder.fixed, self.encoder.learned, self.quantum, self.head]
        is_trainable = [
            any(weight.requires_grad for weight in stage.parameters()) for stage in stages
        ]
        split_index = is_trainable.index(True) if any(is_trainable) else 1
        return nn.Sequential(*stages[:split_index]), nn.Sequential(*stages[split_index:])


def _apply_in_chunks(stages: nn.Module, samples: Tensor) -> Tensor:
    """Return `stages(samples)`, without large intermediate tensors."""
    first_output = stages(samples[:1])
    outputs = first_output.new_empty((len(samples), *first_output.shape[1:]))
    chunks = zip(samples.split(_CHUNK_SIZE), outputs.split(_CHUNK_SIZE), strict=True)
    for input_chunk, output_chunk in chunks:
        output_chunk.copy_(stages(input_chunk))
    return outputs
