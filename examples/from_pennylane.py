"""Convert a trained PennyLane `TorchLayer` to a `QuantumLayer`. Requires PennyLane."""

import pennylane as qml
import torch

from qhybrid import QuantumLayer
from qhybrid.circuits import angle_embedding, strongly_entangling

QUBIT_COUNT, LAYER_COUNT = 4, 2


@qml.qnode(qml.device("default.qubit", wires=QUBIT_COUNT))
def run_circuit(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(QUBIT_COUNT))
    qml.StronglyEntanglingLayers(weights, wires=range(QUBIT_COUNT))
    return [qml.expval(qml.Z(wire)) for wire in range(QUBIT_COUNT)]


pennylane_layer = qml.qnn.TorchLayer(run_circuit, {"weights": (LAYER_COUNT, QUBIT_COUNT, 3)})
inputs, optimizer = torch.rand(8, QUBIT_COUNT), torch.optim.Adam(pennylane_layer.parameters(), 0.1)
for _ in range(5):
    optimizer.zero_grad()
    pennylane_layer(inputs).sum().backward()
    optimizer.step()

# Wire i is qubit i, and the weights have the same order as in PennyLane.
embedding, ansatz = angle_embedding(QUBIT_COUNT), strongly_entangling(QUBIT_COUNT, LAYER_COUNT)
quantum_layer = QuantumLayer(
    embedding.compose(ansatz),
    input_params=embedding.parameters,
    weight_params=ansatz.parameters,
    initial_weights=pennylane_layer.weights,
)
torch.testing.assert_close(quantum_layer(inputs), pennylane_layer(inputs), atol=1e-5, rtol=0)
print("The outputs match.")
