"""Replace Qiskit Machine Learning's `TorchConnector` by a `QuantumLayer`, and load its weights."""

import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN

from qhybrid import QuantumLayer

features, ansatz = zz_feature_map(2), real_amplitudes(2, reps=1)
qnn = EstimatorQNN(
    circuit=features.compose(ansatz),
    estimator=StatevectorEstimator(),
    input_params=features.parameters,
    weight_params=ansatz.parameters,
    input_gradients=True,
    default_precision=0,
)

original_model = torch.nn.Sequential(torch.nn.Linear(4, 2), TorchConnector(qnn))
converted_model = torch.nn.Sequential(torch.nn.Linear(4, 2), QuantumLayer.from_qnn(qnn))
converted_model.load_state_dict(original_model.state_dict())

inputs = torch.rand(3, 4)
for model in (original_model, converted_model):
    model(inputs).sum().backward()
torch.testing.assert_close(converted_model(inputs), original_model(inputs), atol=1e-4, rtol=0)
torch.testing.assert_close(
    converted_model[0].weight.grad, original_model[0].weight.grad, atol=1e-4, rtol=0
)
print("The outputs and gradients match.")
