"""Splitting a model at its quantum layers."""

import pytest
import torch
from reference import build_paper_circuit
from torch import nn

from qhybrid import InputError, QuantumLayer
from qhybrid.hardware.partition import ModelPartition


def test_replaying_outputs_of_all_windows_reproduces_logits():
    torch.manual_seed(0)
    layer = QuantumLayer(*build_paper_circuit(3, 1))
    windows = nn.Sequential(nn.Linear(6, 12), nn.Unflatten(1, (4, 3)))
    model = nn.Sequential(windows, layer, nn.Flatten(), nn.Linear(12, 2))
    partition, images = ModelPartition(model), torch.randn(600, 6)
    inputs = partition.extract_inputs(images)
    assert inputs.shape == (2400, 3)
    with torch.no_grad():
        logits = partition.compute_logits(images, layer(torch.from_numpy(inputs)).numpy())
        torch.testing.assert_close(logits, model(images))


class TwoCalls(nn.Module):
    def __init__(self, build_second_inputs):
        super().__init__()
        self.layer, self.build_second_inputs = (
            QuantumLayer(*build_paper_circuit(2, 1)),
            build_second_inputs,
        )

    def forward(self, rows):
        outputs = self.layer(rows)
        return outputs + self.layer(self.build_second_inputs(rows, outputs))


@pytest.mark.parametrize(
    "build_second_inputs",
    [
        lambda rows, outputs: outputs,
        lambda rows, outputs: rows + outputs.detach().nan_to_num(),
        lambda rows, outputs: rows + outputs.argmax(1, keepdim=True),
        lambda rows, outputs: torch.where(outputs < -0.99, rows, -rows),
        lambda rows, outputs: rows if outputs.mean().item() > 0.9 else -rows,
    ],
)
def test_call_that_depends_on_earlier_outputs_is_rejected(build_second_inputs):
    with pytest.raises(InputError, match="depend on the outputs of an earlier call"):
        ModelPartition(TwoCalls(build_second_inputs)).extract_inputs(torch.ones(8, 2))


def test_independent_calls_are_interleaved_by_sample():
    model = TwoCalls(lambda rows, outputs: torch.cat([outputs, -rows], dim=1)[:, 2:])
    inputs = ModelPartition(model).extract_inputs(torch.tensor([[1.0, 2], [3, 4]]))
    assert inputs.tolist() == [[1, 2], [-1, -2], [3, 4], [-3, -4]]
