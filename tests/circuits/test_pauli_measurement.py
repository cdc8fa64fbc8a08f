import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator, Pauli

from qhybrid.circuits.pauli_measurement import (
    BASIS_ROTATIONS,
    compute_parity_masks,
    compute_parity_signs,
    estimate_corrected_parity,
)


@pytest.mark.parametrize("basis", "XYZ")
def test_both_forms_of_a_basis_rotation_map_its_pauli_to_z(basis):
    rotation, direct_circuit, euler_circuit = (
        BASIS_ROTATIONS[basis],
        QuantumCircuit(1),
        QuantumCircuit(1),
    )
    getattr(direct_circuit, f"r{rotation.axis.lower()}")(rotation.angle, 0)
    z_angle, y_angle = rotation.to_euler_angles()
    euler_circuit.rz(z_angle, 0)
    euler_circuit.ry(y_angle, 0)
    for unitary in (Operator(direct_circuit), Operator(euler_circuit)):
        assert unitary @ Operator(Pauli(basis)) @ unitary.adjoint() == Operator(Pauli("Z"))


def test_histogram_and_shot_estimates_equal_the_mean_sign():
    outcomes, ones = np.array([0b000, 0b101, 0b110, 0b111]), np.ones((1, 3))
    bits = (outcomes[None, :, None] >> np.arange(3) & 1).astype(bool)
    assert compute_parity_signs(outcomes, compute_parity_masks([[0, 2]])).mean() == 0.5
    assert estimate_corrected_parity(bits, [0, 2], ones, -ones) == [0.5]
