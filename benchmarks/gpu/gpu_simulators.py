"""Each GPU simulator's forward plus backward pass, in each configuration that may be fastest.

A builder returns a `Step`, which returns the outputs, input gradients and weight gradients.
A peer's routine is replaced by torch operations where those are faster, as for measuring Z.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import combinations, groupby
from math import pi
from typing import Any, NamedTuple

import numpy as np
import torch
from simulators import build_tensorcircuit_step
from workloads import Workload

type Step = Callable[[], Any]


class Gate(NamedTuple):
    """`angles` index the per-sample features if `is_per_sample`, and otherwise the weights."""

    name: str
    qubits: list[int]
    angles: list[int]
    is_per_sample: bool


# The weights are followed by these constants.
CONSTANTS = [0.0, pi, pi / 2]
ZERO_INDEX, PI_INDEX, HALF_PI_INDEX = -3, -2, -1


def index_gates(workload: Workload, weight_count: int) -> tuple[list[Gate], Callable[..., Any]]:
    """Return the gates, and a function that computes all features and weights in a few kernels."""
    qubit_count, gates = workload.qubit_count, []
    pairs = list(combinations(range(qubit_count), 2))
    for name, qubits, angles in workload.generate_gates(np.zeros(qubit_count), range(weight_count)):
        if name == "h":
            gates.append(Gate("rot", qubits, [PI_INDEX, HALF_PI_INDEX, ZERO_INDEX], False))
        elif angles and isinstance(angles[0], np.float64):
            feature = qubit_count + pairs.index(tuple(qubits)) if name == "rzz" else qubits[0]
            gates.append(Gate(name, qubits, [feature], True))
        else:
            indices = [angle if isinstance(angle, int) else ZERO_INDEX for angle in angles]
            gates.append(Gate(name, qubits, indices, False))
    constants = torch.tensor(CONSTANTS).cuda()
    first_qubits, second_qubits = torch.tensor(pairs).cuda().T

    def compute_angles(x: Any, w: Any) -> Any:
        if workload.family == "library":
            products = (pi - x).index_select(1, first_qubits) * (pi - x).index_select(
                1, second_qubits
            )
            x = 2 * torch.cat([x, products], 1)
        return x, torch.cat([w, constants])

    return gates, compute_angles


def compute_z_signs(bit_count: int) -> Any:
    return 1.0 - 2.0 * (torch.arange(2**bit_count)[:, None] >> torch.arange(bit_count) & 1).cuda()


class PermuteColumns(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Any, sources: Any, targets: Any) -> Any:
        ctx.targets = targets
        return state.index_select(1, sources)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient.index_select(1, ctx.targets), None, None


def build_cnot_permutation(bit_count: int, pairs: list[list[int]]) -> Callable[[Any], Any]:
    sources = torch.arange(2**bit_count, device="cuda")
    for control, target in reversed(pairs):
        sources = sources ^ (sources >> control & 1) << target
    targets = sources.argsort()
    return lambda state: PermuteColumns.apply(state, sources, targets)


def build_torch_step(function: Any, x: Any, w: Any, output_gradients: Any) -> Step:
    x, output_gradients = torch.tensor(x).cuda(), torch.tensor(output_gradients).cuda()
    w = w if isinstance(w, torch.Tensor) else torch.tensor(w).cuda()
    x, w = x.requires_grad_(), w.requires_grad_()

    def run_step() -> Any:
        outputs = function(x, w)
        return outputs.detach(), *torch.autograd.grad(outputs, (x, w), output_gradients)

    return run_step


def build_qhybrid_step(workload: Workload, x: Any, w: Any, output_gradients: Any) -> Step:
    from qhybrid import QuantumLayer

    layer = QuantumLayer(*workload.build_circuit(), initial_weights=w, backend="triton").cuda()
    return build_torch_step(lambda x, _: layer(x), x, layer.weight, output_gradients)


def fuse_gates(gates: list[Gate], wire_count: int) -> list[list[Gate]]:
    """Greedily group gates into blocks on at most `wire_count` qubits."""
    blocks = []
    while gates:
        block, remaining_gates, wires, blocked_wires = [], [], set(), set()
        for gate in gates:
            if (
                blocked_wires.isdisjoint(gate.qubits)
                and len(wires.union(gate.qubits)) <= wire_count
            ):
                block.append(gate)
                wires.update(gate.qubits)
            else:
                remaining_gates.append(gate)
                blocked_wires.update(gate.qubits)
        blocks.append(block)
        gates = remaining_gates
    return blocks


def build_triton_qml_step(
    wire_count: int, is_capturable: bool, workload: Workload, *arrays: Any
) -> Step:
    """Return triton-qml's step. With `is_capturable`, a permutation replaces its fused CNOT.

    The fused CNOT copies from the host, so a CUDA graph cannot capture it.
    """
    from triton_qml import FunctionalQuantumSimulator

    qubit_count, low_bit_count = workload.qubit_count, workload.qubit_count // 2
    simulator = FunctionalQuantumSimulator(qubit_count, device="cuda:0", backend_type="triton")
    gates, compute_angles = index_gates(workload, len(arrays[1]))
    segments: list[Any] = []
    for is_cnot, group in groupby(gates, lambda gate: gate.name == "cx"):
        if not is_cnot:
            segments += fuse_gates(list(group), wire_count)
            continue
        pairs = [gate.qubits for gate in group]
        fused_cnot = partial(simulator.apply_fused_cnot_gate, control_target_list=pairs)
        segments.append(build_cnot_permutation(qubit_count, pairs) if is_capturable else fused_cnot)
    low_signs = compute_z_signs(low_bit_count)
    high_signs = compute_z_signs(qubit_count - low_bit_count)
    initial_state = simulator.create_initial_state(workload.batch_size)

    def forward(x: Any, w: Any) -> Any:
        features, weights = compute_angles(x, w)
        angles = {True: features.T.contiguous().unbind(), False: weights.unbind()}
        state = initial_state
        for segment in segments:
            if callable(segment):
                state = segment(state)
                continue
            operations = [
                [name, gate.qubits if gate.qubits[1:] else gate.qubits[0], sources[index]]
                for gate in segment
                for sources in [angles[gate.is_per_sample]]
                for name, index in zip(
                    ["rz", "ry", "rz"] if gate.name == "rot" else [gate.name],
                    gate.angles,
                    strict=True,
                )
                if index != ZERO_INDEX
            ]
            if any(gate.name.startswith("c") for gate in segment):
                state = simulator.apply_fused_gates(state, operations)
            else:
                state = simulator.apply_1q2q_pauli_rotation_gate_sequence(state, operations)
        # Faster than triton-qml's calc_exp_val, which makes one pass for each qubit.
        probabilities = (
            torch.view_as_real(state).square().sum(-1).view(len(x), -1, 2**low_bit_count)
        )
        return torch.cat([probabilities.sum(1) @ low_signs, probabilities.sum(2) @ high_signs], 1)

    return build_torch_step(forward, *arrays)


def build_fastqml_step(workload: Workload, *arrays: Any) -> Step:
    from fastqml import gate_fusion, torch_sim_real

    qubit_count, batch_size = workload.qubit_count, workload.batch_size
    gates, compute_angles = index_gates(workload, len(arrays[1]))
    signs = compute_z_signs(qubit_count).flip(1)  # Qubit 0 is the highest bit.
    shape = (batch_size, *[2] * qubit_count)
    paulis = {"rx": [[0, 1], [1, 0]], "ry": [[0, -1j], [1j, 0]], "rz": [[1, 0], [0, -1]]}
    identity = torch.eye(2).cuda()

    def build_rotations(layer: list[Gate]) -> Callable[..., Any]:
        indices = torch.tensor([gate.angles for gate in layer]).cuda().T
        if layer[0].name == "rot":
            indices = indices.flatten() % (len(arrays[1]) + len(CONSTANTS))
            return lambda real, imag, _, w: gate_fusion.apply_su2_layer(
                real,
                imag,
                *gate_fusion.build_rot_gates(*w.index_select(0, indices).view(3, qubit_count)),
            )
        generators = -1j * torch.tensor([paulis[gate.name] for gate in layer]).cuda()
        is_per_sample = layer[0].is_per_sample
        apply_gates = gate_fusion.apply_su2_layer
        if is_per_sample:
            apply_gates = gate_fusion.apply_per_batch_su2_chain

        def apply_rotations(real: Any, imag: Any, x: Any, w: Any) -> Any:
            angles = (x if is_per_sample else w).index_select(-1, indices[0])
            half_angles = angles[..., None, None] / 2
            cos, sin = half_angles.cos(), half_angles.sin()
            matrix_real, matrix_imag = cos * identity + sin * generators.real, sin * generators.imag
            return apply_gates(real.reshape(shape), imag.reshape(shape), matrix_real, matrix_imag)

        return apply_rotations

    def build_phases(group: list[Gate]) -> Callable[..., Any]:
        factors = torch.stack([-0.5 * signs[:, gate.qubits].prod(1) for gate in group])

        def apply_phases(real: Any, imag: Any, x: Any, _: Any) -> Any:
            phases, real, imag = x[:, qubit_count:] @ factors, real.flatten(1), imag.flatten(1)
            cos, sin = phases.cos(), phases.sin()
            return cos * real - sin * imag, cos * imag + sin * real

        return apply_phases

    def build_cnots(group: list[Gate]) -> Callable[..., Any]:
        permute_columns = build_cnot_permutation(
            qubit_count, [[qubit_count - 1 - q for q in gate.qubits] for gate in group]
        )
        return lambda real, imag, *_: (
            permute_columns(real.flatten(1)),
            permute_columns(imag.flatten(1)),
        )

    def build_controlled_rotation(gate: Gate) -> Callable[..., Any]:
        apply_gates = getattr(torch_sim_real, f"apply_{gate.name}")
        return lambda real, imag, _, w: apply_gates(
            real.reshape(shape), imag.reshape(shape), w[gate.angles[0]], *gate.qubits, qubit_count
        )

    segments = []
    for kind, grouped_gates in groupby(gates, lambda gate: gate.qubits[1:] and gate.name[:2]):
        group = list(grouped_gates)
        if kind == "cr":
            segments += map(build_controlled_rotation, group)
        elif kind:
            segments.append((build_cnots if kind == "cx" else build_phases)(group))
        else:
            gates_by_qubit = defaultdict(list)
            for gate in group:
                gates_by_qubit[gate.qubits[0]].append(gate)
            segments += map(build_rotations, zip(*gates_by_qubit.values(), strict=True))
    initial_state = torch.zeros(2, batch_size, 2**qubit_count).cuda()
    initial_state[0, :, 0] = 1

    def forward(x: Any, w: Any) -> Any:
        (real, imag), angles = initial_state, compute_angles(x, w)
        for segment in segments:
            real, imag = segment(real, imag, *angles)
        return (real * real + imag * imag).flatten(1) @ signs

    return build_torch_step(forward, *arrays)


def build_gpu_tensorcircuit_step(contractor: str | None, workload: Workload, *arrays: Any) -> Step:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # Otherwise Hopper multiplies in TF32.
    import jax

    assert jax.default_backend() == "gpu", "Install JAX's CUDA plugin."
    return build_tensorcircuit_step(contractor, False, workload, *arrays)


class Setting(NamedTuple):
    """One setting of `library`. With `is_capturable`, it is also timed in a CUDA graph."""

    library: str
    build_step: Callable[..., Step]
    is_capturable: bool
    max_qubit_count: int = 99


SETTINGS = {
    "qhybrid": Setting("qhybrid", build_qhybrid_step, True),
    "tc-default": Setting("TensorCircuit-NG", partial(build_gpu_tensorcircuit_step, None), False),
    "tc-plain": Setting("TensorCircuit-NG", partial(build_gpu_tensorcircuit_step, "plain"), False),
    **{
        f"triton-qml-{wire_count}{'-graph' * is_capturable}": Setting(
            "triton-qml", partial(build_triton_qml_step, wire_count, is_capturable), is_capturable
        )
        for wire_count in (4, 3, 2)
        for is_capturable in (False, True)
    },
    # Each fastqml layer is a dense matrix of 4**qubits entries.
    "fastqml": Setting("fastqml", build_fastqml_step, True, max_qubit_count=12),
}
