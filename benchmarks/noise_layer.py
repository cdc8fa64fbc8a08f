"""The speed of noisy simulation. Each line gives the wall time and the CPU time of all threads.

    python benchmarks/noise_layer.py pennylane   # forward plus backward, against `default.mixed`
    python benchmarks/noise_layer.py epoch       # the layer's time in an MNIST epoch on fake_fez
    python benchmarks/noise_layer.py sampler     # the sampler of a simulated `submit`

`epoch` and `sampler` extrapolate from `--steps` and `--images`. Times exclude the first call, which
loads the kernels, except that the sampler's include building its simulation.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qhybrid import QuantumLayer
from qhybrid.circuits import build_expectation_function, strongly_entangling
from qhybrid.circuits.ansatz import build_reuploading_circuit
from qhybrid.devices import Packing, Router, load_snapshot
from qhybrid.engines.density_matrix import NoisyCircuit, NoisyRegions

BATCH_SIZE, LAYER_COUNT, EPOCH_STEP_COUNT, TEST_IMAGE_COUNT, SHOTS = 64, 6, 797, 10_000, 1024
DAMPING_RATE = 0.01


def measure_seconds(function: Callable[[], object], repeat_count: int) -> np.ndarray:
    """Return the mean wall time and CPU time of a call."""
    start = np.array([time.perf_counter(), time.process_time()])
    for _ in range(repeat_count):
        function()
    return ([time.perf_counter(), time.process_time()] - start) / repeat_count


def build_circuit(qubit_count: int) -> tuple[QuantumCircuit, ParameterVector, list]:
    """Return Sim-HVQC's circuit, its inputs and its weights."""
    x, circuit = ParameterVector("x", qubit_count), QuantumCircuit(qubit_count)
    for qubit in range(qubit_count):
        circuit.ry(x[qubit], qubit)
    ansatz = strongly_entangling(qubit_count, LAYER_COUNT)
    return circuit.compose(ansatz), x, list(ansatz.parameters)


def build_step(layer: Callable, inputs: torch.Tensor, weights: torch.Tensor) -> Callable:
    """Return a function that computes the outputs and both gradients."""

    def run_step() -> tuple[torch.Tensor, ...]:
        outputs = layer(inputs)
        return outputs, *torch.autograd.grad(outputs.square().sum(), (inputs, weights))

    return run_step


def compare_with_pennylane(qubit_count: int) -> None:
    """Time both in float64, with amplitude damping on both qubits after each CNOT."""
    import pennylane as qml
    from qiskit_aer.noise import NoiseModel, amplitude_damping_error

    model, error = NoiseModel(), amplitude_damping_error(DAMPING_RATE)
    model.add_all_qubit_quantum_error(error.tensor(error), "cx")
    layer = QuantumLayer(*build_circuit(qubit_count), noise_model=model).double()

    @qml.qnode(qml.device("default.mixed", wires=qubit_count), diff_method="backprop")
    def run_qnode(inputs: torch.Tensor) -> list:
        qml.AngleEmbedding(inputs, range(qubit_count), rotation="Y")
        for index, angles in enumerate(layer.weight.reshape(LAYER_COUNT, qubit_count, 3)):
            for qubit in range(qubit_count):
                qml.Rot(*angles[qubit], qubit)
            for qubit in range(qubit_count):
                pair = [qubit, (qubit + index % (qubit_count - 1) + 1) % qubit_count]
                qml.CNOT(pair)
                for wire in pair:
                    qml.AmplitudeDamping(DAMPING_RATE, wire)
        return [qml.expval(qml.Z(qubit)) for qubit in range(qubit_count)]

    inputs = torch.rand(BATCH_SIZE, qubit_count, dtype=torch.float64, requires_grad=True)
    step = build_step(layer, inputs, layer.weight)
    # `default.mixed` saves every state, so at 8 qubits the batch is run in parts to fit in memory.
    parts = inputs.split(8 if qubit_count >= 8 else BATCH_SIZE)
    peer_steps = [
        build_step(lambda rows: torch.stack(run_qnode(rows), dim=1), part, layer.weight)
        for part in parts
    ]
    torch.testing.assert_close(build_step(layer, parts[0], layer.weight)(), peer_steps[0]())
    step()
    seconds = measure_seconds(step, 20)
    peer_seconds = sum(measure_seconds(peer_step, 1) for peer_step in peer_steps)
    print(
        f"{qubit_count} qubits: qhybrid {1000 * seconds[0]:.2f} ms (CPU {1000 * seconds[1]:.2f}), "
        f"default.mixed {1000 * peer_seconds[0]:.0f} ms (CPU {1000 * peer_seconds[1]:.0f}), "
        f"ratio {peer_seconds[0] / seconds[0]:.0f} (CPU {peer_seconds[1] / seconds[1]:.0f})"
    )


def time_epoch(step_count: int) -> None:
    """Time the layer of Sim-HVQC with 1,024 shots, and with exact outputs."""
    from qiskit_ibm_runtime.fake_provider import FakeFez

    for label, backend in (f"{SHOTS} shots", "fake_fez"), ("exact", FakeFez()):
        layer = QuantumLayer(*build_circuit(8), backend=backend)
        step = build_step(layer, torch.rand(BATCH_SIZE, 8, requires_grad=True), layer.weight)
        step()
        wall, cpu = EPOCH_STEP_COUNT * measure_seconds(step, step_count)
        print(f"fake_fez, {label}: {EPOCH_STEP_COUNT} steps take {wall:.1f} s (CPU {cpu:.1f})")


def time_sampler(name: str, circuit: QuantumCircuit, image_count: int) -> None:
    """Time the bits of `image_count` images, on as many regions of fake_fez as fit."""
    inputs = [item for item in circuit.parameters if item.name.startswith("x")]
    weights = [item for item in circuit.parameters if item not in inputs]
    function, rng = build_expectation_function(circuit, inputs, weights), np.random.default_rng(0)
    transpiled = Router(function, load_snapshot("fake_fez")).bind(rng.normal(size=len(weights)))
    packing = Packing.from_circuit(transpiled)
    angles = packing.pack_angles(
        transpiled.compute_angles(rng.normal(size=(image_count, len(inputs))))
    )
    noisy = NoisyCircuit(transpiled.template, transpiled.device)
    noisy.sample_bits(transpiled.compute_angles(np.zeros((1, len(inputs)))), 1, rng)

    def sample_images(round_count: int) -> None:
        regions = NoisyRegions(transpiled.template, transpiled.device, packing)
        regions.sample_bits(angles[:round_count], SHOTS, rng)

    fixed = measure_seconds(lambda: sample_images(1), 1)
    total = measure_seconds(lambda: sample_images(len(angles)), 1)
    round_count = packing.count_rounds(TEST_IMAGE_COUNT)
    wall, cpu = fixed + (total - fixed) * (round_count - 1) / (len(angles) - 1)
    print(
        f"{name}, {len(packing)} regions: {TEST_IMAGE_COUNT} images take {wall:.1f} s "
        f"(CPU {cpu:.1f}); estimated work of one: {noisy.estimate_work(SHOTS):.2g}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["pennylane", "epoch", "sampler"])
    parser.add_argument("--qubits", type=int, nargs="+", default=[4, 6, 8])
    parser.add_argument("--steps", type=int, default=EPOCH_STEP_COUNT)
    parser.add_argument("--images", type=int, nargs=2, default=[TEST_IMAGE_COUNT, 500])
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.case == "pennylane":
        for qubit_count in options.qubits:
            compare_with_pennylane(qubit_count)
    elif options.case == "epoch":
        time_epoch(options.steps)
    else:
        time_sampler("Sim-HVQC", build_circuit(8)[0], options.images[0])
        circuit = build_reuploading_circuit("brickwork", 10, 24, 32)
        time_sampler("mnist-circuit-only", circuit, options.images[1])


if __name__ == "__main__":
    main()
