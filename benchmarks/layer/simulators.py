"""Each simulator's forward plus backward pass, with its fastest known settings.

A builder returns a `Step`, which returns the outputs, the input gradients and the weight gradients.
"""

from collections.abc import Callable, Container
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from prism import build_prism_step
from workloads import Workload

Step = Callable[[], Any]


def create_torch_step(function: Any, x: Any, w: Any, output_gradients: np.ndarray) -> Step:
    import torch

    x, gradient = torch.tensor(x, requires_grad=True), torch.tensor(output_gradients)
    w = w if isinstance(w, torch.Tensor) else torch.tensor(w, requires_grad=True)

    def run_step() -> Any:
        outputs = function(x, w)
        return outputs, *torch.autograd.grad(outputs, (x, w), gradient)

    return run_step


def create_jax_step(function: Any, *arrays: np.ndarray) -> Step:
    import jax

    def run_forward_backward(x: Any, w: Any, output_gradients: Any) -> Any:
        outputs, compute_vjp = jax.vjp(function, x, w)
        return outputs, *compute_vjp(output_gradients)

    compiled = jax.jit(run_forward_backward)
    arguments = [jax.numpy.asarray(array) for array in arrays]
    return lambda: jax.block_until_ready(compiled(*arguments))


def build_qhybrid_step(
    backend: str, workload: Workload, x: Any, w: Any, output_gradients: Any
) -> Step:
    from qhybrid import QuantumLayer

    layer = QuantumLayer(*workload.build_circuit(), initial_weights=w, backend=backend)
    return create_torch_step(lambda x, _: layer(x), x, layer.weight, output_gradients)


def build_empty_step(workload: Workload, *arrays: Any) -> Step:
    """Return the step of an `autograd.Function` that only saves and allocates its tensors."""
    import torch

    class EmptyFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any, w: Any) -> Any:
            ctx.save_for_backward(x, w)
            return torch.empty_like(x)

        @staticmethod
        def backward(ctx: Any, output_gradients: Any) -> Any:
            x, w = ctx.saved_tensors
            return torch.empty_like(x), torch.empty_like(w)

    return create_torch_step(EmptyFunction.apply, *arrays)


def build_stock_qiskit_step(workload: Workload, x: Any, w: Any, output_gradients: Any) -> Step:
    from qiskit import transpile
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer.primitives import EstimatorV2
    from qiskit_machine_learning.connectors import TorchConnector
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    circuit, inputs, weights = workload.build_circuit()
    # Aer binds controlled rotations incorrectly, so they are decomposed.
    basis_gates = ["h", "p", "rx", "ry", "rz", "cx"]
    qubit_count = workload.qubit_count
    network = EstimatorQNN(
        circuit=transpile(circuit, basis_gates=basis_gates, optimization_level=0),
        estimator=EstimatorV2(),
        observables=[
            SparsePauliOp.from_sparse_list([("Z", [q], 1)], qubit_count) for q in range(qubit_count)
        ],
        input_params=inputs,
        weight_params=weights,
        input_gradients=True,
        default_precision=0,
    )
    layer = TorchConnector(network, w)
    return create_torch_step(lambda x, _: layer(x), x, layer.weight, output_gradients)


def build_pennylane_node(workload: Workload, device: str, settings: Any, **options: Any) -> Any:
    import pennylane as qml

    gates = {"rot": qml.Rot, "cx": qml.CNOT, "h": qml.Hadamard, "rzz": qml.IsingZZ}

    @qml.qnode(qml.device(device, wires=workload.qubit_count, **settings), **options)
    def run_circuit(x: Any, w: Any) -> Any:
        for name, wires, angles in workload.generate_gates(x.T if x.ndim == 2 else x, w):
            if options["interface"] == "torch":  # Rot rejects a mix of floats and tensors.
                angles = [
                    w.new_tensor(angle) if isinstance(angle, float) else angle for angle in angles
                ]
            (gates.get(name) or getattr(qml, name.upper()))(*angles, wires=wires)
        return [qml.expval(qml.Z(qubit)) for qubit in range(workload.qubit_count)]

    return run_circuit


def build_pennylane_torch_step(use_lightning: bool, workload: Workload, *arrays: Any) -> Step:
    import torch

    if use_lightning:
        options = {"interface": "torch", "diff_method": "adjoint", "device_vjp": True}
        node = build_pennylane_node(
            workload, "lightning.qubit", {"c_dtype": np.complex64}, **options
        )
        return create_torch_step(
            lambda x, w: torch.stack([torch.stack(node(row, w)) for row in x]).float(), *arrays
        )
    node = build_pennylane_node(
        workload, "default.qubit", {}, interface="torch", diff_method="backprop"
    )
    return create_torch_step(lambda x, w: torch.stack(node(x, w), dim=-1).float(), *arrays)


def build_pennylane_jax_step(use_vmap: bool, workload: Workload, *arrays: Any) -> Step:
    import jax

    node = build_pennylane_node(
        workload, "default.qubit", {}, interface="jax", diff_method="backprop"
    )

    def evaluate_batch(x: Any, w: Any) -> Any:
        return jax.numpy.stack(node(x, w), axis=-1)

    return create_jax_step(
        jax.vmap(evaluate_batch, (0, None)) if use_vmap else evaluate_batch, *arrays
    )


def build_tensorcircuit_step(
    contractor: str | None, from_torch: bool, workload: Workload, *arrays: Any
) -> Step:
    import tensorcircuit as tc

    backend = tc.set_backend("jax")
    if contractor:
        tc.set_contractor(contractor)
    qubit_count = workload.qubit_count

    def evaluate_sample(x: Any, w: Any) -> Any:
        circuit = tc.Circuit(qubit_count)
        for name, wires, angles in workload.generate_gates(x, w):
            if name == "rot":
                circuit.u(*wires, theta=angles[1], phi=angles[2], lbd=angles[0])
            else:
                getattr(circuit, name)(*wires, **dict(zip(["theta"], angles, strict=False)))
        state = circuit.state()
        probabilities = backend.real(state * backend.conj(state))
        marginals = (
            probabilities.reshape(2**q, 2, -1).sum(axis=(0, 2)) for q in range(qubit_count)
        )
        return backend.stack([marginal[0] - marginal[1] for marginal in marginals])

    function = backend.vmap(evaluate_sample, vectorized_argnums=0)
    if from_torch:
        return create_torch_step(tc.interfaces.torch_interface(function, jit=True), *arrays)
    return create_jax_step(function, *arrays)


class Simulator(NamedTuple):
    """One configuration of a simulator.

    Attributes:
        column: Its column in the tables, which shows the fastest configuration with that column.
        build_step: Returns a `Step`, given the workload and its arrays.
        sample_limit: For a simulator that loops over samples, the number of timed samples. The
            time is scaled to the batch size.
        needs_warmup: Whether the first call compiles, and is excluded from the time.
        qubit_counts: The circuit widths on which it is measured.
        default_qubit_counts: The widths on which it is measured without `--all`: those on which it
            can be the fastest peer, or the fastest JAX peer at 16 qubits.
        in_process: Whether it is measured without a subprocess, which avoids repeated imports.
    """

    column: str
    build_step: Callable[..., Step]
    sample_limit: int | None = None
    needs_warmup: bool = True
    qubit_counts: range = range(100)
    default_qubit_counts: Container[int] = ()
    in_process: bool = False


EMPTY_COLUMN = "empty Function"

# PennyLane under vmap, and TensorCircuit's default contractor, are faster only on narrow circuits.
# Stock Qiskit takes minutes for each sample on wide ones.
SIMULATORS = {
    "numba": Simulator(
        "numba",
        partial(build_qhybrid_step, "auto"),
        default_qubit_counts=range(100),
        in_process=True,
    ),
    "aer": Simulator("aer", partial(build_qhybrid_step, "aer")),
    "empty": Simulator(
        EMPTY_COLUMN,
        build_empty_step,
        qubit_counts=range(5),
        default_qubit_counts=[4],
        in_process=True,
    ),
    "prism-q": Simulator(
        "prism-q",
        build_prism_step,
        needs_warmup=False,
        default_qubit_counts=range(100),
        in_process=True,
    ),
    "stock": Simulator(
        "stock Qiskit",
        build_stock_qiskit_step,
        sample_limit=2,
        needs_warmup=False,
        qubit_counts=range(10),
    ),
    "default.qubit": Simulator(
        "default.qubit", partial(build_pennylane_torch_step, False), needs_warmup=False
    ),
    "lightning": Simulator(
        "lightning",
        partial(build_pennylane_torch_step, True),
        sample_limit=8,
        needs_warmup=False,
        default_qubit_counts=range(18, 100),
    ),
    "pennylane-jax": Simulator("PennyLane JAX", partial(build_pennylane_jax_step, False)),
    "pennylane-vmap": Simulator(
        "PennyLane JAX", partial(build_pennylane_jax_step, True), qubit_counts=range(10)
    ),
    "tc-default": Simulator(
        "TensorCircuit JAX",
        partial(build_tensorcircuit_step, None, False),
        qubit_counts=range(10),
        default_qubit_counts=[4, 8, 9],
    ),
    "tc-plain": Simulator(
        "TensorCircuit JAX",
        partial(build_tensorcircuit_step, "plain", False),
        default_qubit_counts=[16],
    ),
    "tc-torch": Simulator(
        "TensorCircuit torch", partial(build_tensorcircuit_step, None, True), qubit_counts=range(5)
    ),
}
