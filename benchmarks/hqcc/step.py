"""Time a training step of HQCC against the same model with its filter on TensorCircuit.

    python benchmarks/hqcc/step.py [--ansatz searched|strongly-entangling] [--contractor plain]

A step is the forward pass, the backward pass and Adam, on 64 images. TensorCircuit runs on JAX,
with `vmap` and `jit`, through its torch interface; compilation is not timed. The two
implementations alternate, after their outputs and gradients have been checked for equality.
"""

import argparse
import copy
import statistics
import time

import tensorcircuit as tc
import torch
from torch import nn

from qhybrid import QuantumLayer
from qhybrid.models import InputStatistics, build_model, choose_circuit
from qhybrid.recipe import Recipe
from qhybrid.training import ClippedAdam


class TensorCircuitKernel(nn.Module):
    """Applies the gates of a `QuantumLayer` in TensorCircuit, and returns ⟨Z⟩ of qubit 0."""

    def __init__(self, layer: QuantumLayer) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight.detach().clone())
        function = layer.function

        def evaluate_window(x, w):
            angles = {parameter: x[index] for index, parameter in enumerate(function.inputs)}
            angles |= {parameter: w[index] for index, parameter in enumerate(function.weights)}
            circuit = tc.Circuit(function.circuit.num_qubits)
            for gate in function.circuit.data:
                qubits = [function.circuit.find_bit(qubit).index for qubit in gate.qubits]
                theta = {"theta": angles[gate.params[0]]} if gate.params else {}
                getattr(circuit, gate.name)(*qubits, **theta)
            state = circuit.state()
            probability_0, probability_1 = (
                tc.backend.real(state * tc.backend.conj(state)).reshape(2, -1).sum(1)
            )
            return probability_0 - probability_1

        vectorized_function = tc.backend.vmap(evaluate_window, vectorized_argnums=0)
        self.evaluate_batch = tc.interfaces.torch_interface(vectorized_function, jit=True)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return self.evaluate_batch(windows.flatten(0, -2), self.weight).view(*windows.shape[:-1], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ansatz", default="searched")
    parser.add_argument("--contractor", help="TensorCircuit's contraction algorithm")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    tc.set_backend("jax")
    if options.contractor:
        tc.set_contractor(options.contractor)

    recipe = Recipe(model="hqcc", ansatz=options.ansatz)
    qhybrid_model = build_model(
        recipe.architecture_config,
        choose_circuit(recipe.architecture_config),
        InputStatistics((1, 28, 28), 0.5, 0.3),
        10,
    )
    baseline_model = copy.deepcopy(qhybrid_model)
    baseline_model.quantum.kernels[0] = TensorCircuitKernel(qhybrid_model.quantum.kernels[0])
    torch.manual_seed(0)
    images, labels = torch.rand(64, 1, 28, 28), torch.randint(10, (64,))

    def compute_loss(model: nn.Module) -> torch.Tensor:
        return nn.functional.cross_entropy(model(images), labels)

    results = [
        (loss := compute_loss(model), *torch.autograd.grad(loss, list(model.parameters())))
        for model in (qhybrid_model, baseline_model)
    ]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-3)

    optimizers = {
        model: ClippedAdam(model, recipe.lr, recipe.clip_norm)
        for model in (qhybrid_model, baseline_model)
    }
    durations = {qhybrid_model: [], baseline_model: []}
    for _ in range(options.rounds):
        for model, step_count in ((qhybrid_model, 10), (baseline_model, 1)):
            start_time = time.perf_counter()
            for _ in range(step_count):
                optimizers[model].step(compute_loss(model))
            durations[model].append((time.perf_counter() - start_time) / step_count)
    qhybrid_seconds, baseline_seconds = (
        statistics.median(durations[model]) for model in (qhybrid_model, baseline_model)
    )
    print(
        f"{options.ansatz}, {torch.get_num_threads()} threads: "
        f"qhybrid {1e3 * qhybrid_seconds:.1f} ms, "
        f"TensorCircuit {1e3 * baseline_seconds:.0f} ms, {baseline_seconds / qhybrid_seconds:.0f}×"
    )


if __name__ == "__main__":
    main()
