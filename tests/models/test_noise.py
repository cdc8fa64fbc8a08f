"""The channels that the `noise` setting inserts, and the noise of rebuilt layers."""

import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import RYGate, StatePreparation, UnitaryGate
from qiskit.quantum_info import Kraus, random_unitary
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.circuit.library import raw_feature_vector

from qhybrid import QuantumLayer
from qhybrid.models.controls import apply_control, rebuild_layer
from qhybrid.recipe.noise import NoiseConfig

X, W = Parameter("x"), Parameter("w")
INPUTS, WEIGHTS = torch.tensor([[0.7]]).double(), torch.tensor([-1.1]).double()


def build_circuit():
    block = QuantumCircuit(2, name="block")
    block.rx(X, 0)
    block.rzz(0.4, 0, 1)
    circuit = QuantumCircuit(3)
    circuit.h(range(3))
    circuit.append(block.to_gate(), [2, 0])
    circuit.barrier()
    circuit.append(RYGate(W, label="labeled"), [1])
    circuit.ccx(0, 1, 2)
    circuit.append(UnitaryGate(random_unitary(2, seed=1)), [0])
    circuit.cry(W, 2, 1)
    return circuit


def simulate_with_aer(circuit, depolarizing=0, amplitude=0, phase=0, readout=0):
    """Return Z on each qubit, with Kraus channels inserted after each gate."""
    values = {X: INPUTS.item(), W: WEIGHTS.item()}
    decomposed_circuit = circuit.assign_parameters(values).decompose(["block", "ccx", "unitary"])
    noisy_circuit = decomposed_circuit.copy_empty_like()
    damping_channels = [
        Kraus([np.diag([1, (1 - amplitude) ** 0.5]), np.array([[0, amplitude**0.5], [0, 0]])]),
        Kraus([np.diag([1, (1 - phase) ** 0.5]), np.diag([0, phase**0.5])]),
    ]
    for instruction in (
        instruction for instruction in decomposed_circuit.data if instruction.name != "barrier"
    ):
        noisy_circuit.unitary(instruction.operation.to_matrix(), instruction.qubits)
        noisy_circuit.append(
            depolarizing_error(depolarizing, len(instruction.qubits)), instruction.qubits
        )
        for qubit in instruction.qubits:
            for damping in damping_channels:
                noisy_circuit.append(damping.to_instruction(), [qubit])
    noisy_circuit.save_density_matrix()
    state = (
        AerSimulator(method="density_matrix").run(noisy_circuit).result().data()["density_matrix"]
    )
    return [(1 - 2 * readout) * (2 * state.probabilities([qubit])[0] - 1) for qubit in range(3)]


def rebuild_with_options(layer, **options):
    return rebuild_layer(layer, layer.function, layer.weight, **options)


@pytest.mark.parametrize(
    ("noise", "strengths"),
    [
        (NoiseConfig("depolarizing=0.03"), {"depolarizing": 0.03}),
        (NoiseConfig("amplitude-damping=0.05"), {"amplitude": 0.05}),
        (NoiseConfig("readout=0.1"), {"readout": 0.1}),
        (
            NoiseConfig("depolarizing=.01,amplitude-damping=.02,phase-damping=.03,readout=.04", 2),
            {"depolarizing": 0.02, "amplitude": 0.04, "phase": 0.06, "readout": 0.08},
        ),
    ],
)
def test_channels_match_aer(noise, strengths):
    layer = rebuild_with_options(
        QuantumLayer(build_circuit(), [X], [W], initial_weights=WEIGHTS), noise=noise
    )
    expected = simulate_with_aer(build_circuit(), **strengths)
    np.testing.assert_allclose(layer(INPUTS).detach()[0], expected, atol=1e-8)


def test_decomposition_preserves_state_preparation_and_multi_controlled_gates():
    circuit = QuantumCircuit(7)
    circuit.compose(encoding := raw_feature_vector(4), [0, 1], inplace=True)
    circuit.initialize([0.6, 0.8], 2)
    circuit.append(StatePreparation([0.28, 0.96]), [3])
    circuit.x([4, 5])
    circuit.mcx(list(range(6)), 6, ctrl_state="111101")
    layer, inputs = QuantumLayer(circuit, encoding.parameters), torch.tensor([1.0, 2, 3, 4])
    noisy_layer = rebuild_with_options(layer, noise=NoiseConfig("readout=0.25"))
    torch.testing.assert_close(noisy_layer(inputs), layer(inputs) / 2, atol=1e-4, rtol=0)


@pytest.mark.parametrize("convert", [AerSimulator.from_backend, lambda backend: backend])
def test_rebuilt_layer_retains_its_simulator(convert):
    simulator = convert(FakeManilaV2())
    layer = QuantumLayer(build_circuit(), [X], [W], backend=simulator, noise_scale=2)
    for new_layer in rebuild_with_options(layer), pickle.loads(pickle.dumps(layer)):
        assert new_layer.shots is None
        torch.testing.assert_close(new_layer(INPUTS), layer(INPUTS))
    assert rebuild_with_options(layer, shots=8).simulator is simulator
    assert rebuild_with_options(layer, noise=NoiseConfig("none")).simulator is None


def test_engine_name_does_not_replace_a_noisy_simulator():
    simulator = AerSimulator.from_backend(FakeManilaV2())
    layer = QuantumLayer(build_circuit(), [X], [W], backend=simulator)
    torch.testing.assert_close(rebuild_with_options(layer, backend="numba")(INPUTS), layer(INPUTS))


def build_noise_options(source):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), ["ry"])
    match source:
        case "model":
            return {"noise_model": model}
        case "simulator":
            return {"backend": AerSimulator(noise_model=model)}
        case "device object":
            return {"backend": FakeManilaV2(), "idle_decay": True, "shots": 1024, "seed": 0}
    return {"backend": "fake_manila", "idle_decay": True, "seed": 0}


@pytest.mark.parametrize("source", ["model", "simulator", "device object", "device name"])
def test_rebuilding_and_controls_preserve_noise_unless_it_is_disabled(source):
    circuit = QuantumCircuit(2)
    circuit.ry(X, 0)
    circuit.ry(W, 1)
    options = build_noise_options(source) | {"noise_scale": 30 if "device" in source else 2}
    layer = QuantumLayer(circuit, [X], [W], initial_weights=WEIGHTS, **options)
    rebuilt_layers = [
        rebuild_with_options(layer),
        *(apply_control(layer, name) for name in ("frozen", "no-entanglement")),
    ]
    expected = layer(INPUTS)
    for rebuilt_layer in rebuilt_layers:
        torch.testing.assert_close(rebuilt_layer(INPUTS), expected)
    noiseless_layer = rebuild_with_options(layer, noise=NoiseConfig("none"))
    assert (noiseless_layer.backend, noiseless_layer.noise_model) == ("auto", None)
