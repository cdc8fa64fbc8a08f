"""A user-defined module, in a separate file so that a subprocess can import it."""

import torch
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.neural_networks import EstimatorQNN
from torch import nn

from qhybrid import QuantumLayer


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        features, ansatz = z_feature_map(2, reps=1), real_amplitudes(2, reps=1)
        network = EstimatorQNN(
            circuit=features.compose(ansatz),
            observables=[SparsePauliOp(label) for label in ("ZI", "IX", "ZZ")],
            input_params=features.parameters,
            weight_params=ansatz.parameters,
        )
        self.convolution, self.projection = nn.Conv2d(1, 4, 3), nn.Linear(144, 2)
        self.circuit, self.head = QuantumLayer.from_qnn(network), nn.Linear(3, 2)

    def forward(self, images):
        angles = self.projection(self.convolution(images).relu().flatten(1))
        return self.head(self.circuit(torch.tanh(angles)))
