"""Compare Sim-HVQC's inference throughput, including SimAM, with PennyLane's default.qubit.

python benchmarks/inference.py
"""

import copy
import statistics
import time

import pennylane as qml
import torch

from qhybrid.models import InputStatistics, build_model, choose_circuit
from qhybrid.recipe import Recipe

recipe = Recipe()
qhybrid_model = build_model(
    recipe.architecture_config,
    choose_circuit(recipe.architecture_config),
    InputStatistics((1, 28, 28), 33.3, 78.6),
    10,
).eval()


@qml.qnode(qml.device("default.qubit", wires=8), interface="torch")
def run_circuit(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(8))
    qml.StronglyEntanglingLayers(weights, wires=range(8))
    return [qml.expval(qml.Z(wire)) for wire in range(8)]


pennylane_model = copy.deepcopy(qhybrid_model)
weights = qhybrid_model.quantum.weight.detach().view(6, 8, 3)
pennylane_model.quantum = qml.qnn.TorchLayer(
    run_circuit, {"weights": weights.shape}, {"weights": weights}
)

with torch.no_grad():
    for batch_size in (64, 2000):
        images = torch.randint(256, (batch_size, 1, 28, 28), dtype=torch.uint8)
        torch.testing.assert_close(
            qhybrid_model(images), pennylane_model(images), atol=1e-4, rtol=0
        )
        durations = {qhybrid_model: [], pennylane_model: []}
        for _ in range(7):
            for model, call_count in ((qhybrid_model, 10), (pennylane_model, 1)):
                start_time = time.perf_counter()
                for _ in range(call_count):
                    model(images)
                durations[model].append((time.perf_counter() - start_time) / call_count)
        qhybrid_rate, pennylane_rate = (
            batch_size / statistics.median(durations[model])
            for model in (qhybrid_model, pennylane_model)
        )
        print(
            f"batch {batch_size}: {qhybrid_rate:,.0f} images/s, compared with "
            f"{pennylane_rate:,.0f}, {qhybrid_rate / pennylane_rate:.0f}×"
        )
