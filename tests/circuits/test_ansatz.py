import numpy as np
import pennylane as qml
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Operator
from reference import build_paper_circuit

from qhybrid.circuits import without_entanglement


@pytest.mark.parametrize("qubit_count, layer_count", [(1, 2), (2, 3), (4, 5), (8, 6)])
def test_strongly_entangling_circuit_matches_pennylane(qubit_count, layer_count):
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=qubit_count), rng.normal(size=(layer_count, qubit_count, 3))

    def apply_pennylane_templates():
        qml.AngleEmbedding(inputs, range(qubit_count))
        qml.StronglyEntanglingLayers(weights, range(qubit_count))

    circuit, x, w = build_paper_circuit(qubit_count, layer_count)
    bound = circuit.assign_parameters(dict(zip(x + w, [*inputs, *weights.flat], strict=True)))
    expected = qml.matrix(apply_pennylane_templates, wire_order=range(qubit_count - 1, -1, -1))()
    np.testing.assert_allclose(Operator(bound).data, expected, atol=1e-12)


def test_without_entanglement_preserves_single_qubit_gates_of_composites():
    circuit = QuantumCircuit(3)
    circuit.append(build_paper_circuit(3, 1)[0].to_gate(), range(3))
    circuit.crx(0.3, 0, 1)
    product = without_entanglement(circuit)
    assert product.count_ops() == {"rx": 3, "rz": 6, "ry": 3}
    assert product.parameters == circuit.parameters
    assert "cx" not in without_entanglement(zz_feature_map(3)).count_ops()
