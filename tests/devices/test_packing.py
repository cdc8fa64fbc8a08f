from itertools import combinations

import numpy as np
import pytest
import torch
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeMiami
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from qhybrid import DeviceNoise, InputError, QuantumLayer
from qhybrid.devices import Device, Packing, Router, load_snapshot
from qhybrid.engines.density_matrix import sample_outputs
from qhybrid.models import choose_circuit
from qhybrid.recipe import Recipe


def build_brickwork(qubits=8, **settings):
    return choose_circuit(
        Recipe(ansatz="brickwork", qubits=qubits, layers=2, **settings).architecture_config
    )


def route_circuit(function, device):
    return Router(function, device, seeds=1).bind(np.linspace(0.3, 2, len(function.weights)))


@pytest.mark.parametrize(
    ("backend_class", "function", "min_region_count"),
    [
        (FakeFez, build_brickwork(), 12),
        (FakeMiami, build_brickwork(4), 10),
        (FakeFez, build_brickwork(control="no-entanglement"), 10),
        (FakeFez, choose_circuit(Recipe(qubits=5, layers=2).architecture_config), 8),
    ],
)
def test_regions_are_native_well_calibrated_and_non_adjacent(
    backend_class, function, min_region_count
):
    backend = backend_class()
    target, transpiled = backend.target, route_circuit(function, load_snapshot(backend.name))
    packing = Packing.from_circuit(transpiled)
    packed_circuit = packing.build_circuit(transpiled.template)
    assert len(packing) >= min_region_count
    assert is_isa_circuit(packed_circuit, target) == ""
    for instruction in packed_circuit.data:
        qargs = tuple(packed_circuit.find_bit(qubit).index for qubit in instruction.qubits)
        assert target[instruction.name][qargs].error < {"measure": 0.1}.get(instruction.name, 0.03)
    distances = backend.coupling_map.distance_matrix
    for region, other_region in combinations(packing.regions, 2):
        assert distances[np.ix_(region, other_region)].min() >= 2


def test_brickwork_needs_no_routing():
    assert (
        route_circuit(build_brickwork(), load_snapshot("fake_fez")).circuit.count_ops()["cz"] == 14
    )


def test_faulty_qubits_are_excluded_from_regions():
    fez = load_snapshot("fake_fez")
    faulty_qubits = {
        region[0] for region in Packing.from_circuit(route_circuit(build_brickwork(4), fez)).regions
    }
    device = Device(
        **vars(fez.restrict_to(fez.qubits.keys() - faulty_qubits)) | {"couplers": fez.couplers}
    )
    packing = Packing.from_circuit(route_circuit(build_brickwork(4), device))
    assert len(packing) > 5
    assert faulty_qubits.isdisjoint(packing.qubits)


@pytest.mark.parametrize(
    ("set_count", "region_count"), [(1, 1), (5, 5), (14, 14), (15, 8), (10_000, 14)]
)
def test_regions_that_do_not_reduce_round_count_are_omitted(set_count, region_count):
    packing = Packing(tuple((index,) for index in range(14)))
    assert packing.select_regions(set_count).regions == packing.regions[:region_count]
    assert packing.select_regions(set_count).count_rounds(set_count) == packing.count_rounds(
        set_count
    )


def test_training_noise_matches_device_simulation_and_is_differentiable():
    function, row_count = build_brickwork(4), 6000
    transpiled = route_circuit(function, load_snapshot("fake_fez"))
    layer = QuantumLayer(function, initial_weights=np.linspace(0.3, 2, 8))
    inputs = torch.tensor([[0.1, 2.9, 0.3, 1.0]]).repeat(row_count, 1)
    few_shot_outputs, many_shot_outputs = sample_outputs(
        transpiled, Packing.from_circuit(transpiled), inputs.numpy(), [4, 64], seed=0
    )
    torch.manual_seed(0)
    noise = DeviceNoise(layer, "fake_fez", 4)
    noisy_outputs = noise(layer(inputs)).detach().numpy()
    np.testing.assert_allclose(noisy_outputs.mean(0), many_shot_outputs.mean(0), atol=0.04)
    np.testing.assert_allclose(noisy_outputs.std(0), few_shot_outputs.std(0), rtol=0.06)
    np.testing.assert_allclose(few_shot_outputs.std(0) / many_shot_outputs.std(0), 4, rtol=0.12)

    extreme_outputs = torch.tensor([[1.0, -1, 1, -1]], requires_grad=True)
    DeviceNoise(layer, shots=1)(extreme_outputs).sum().backward()
    assert extreme_outputs.grad.isfinite().all()
    assert noise.eval()(extreme_outputs) is extreme_outputs
    with pytest.raises(InputError, match="not probabilities"):
        DeviceNoise(
            QuantumLayer(function.circuit, None, function.circuit.parameters, probabilities=True)
        )
