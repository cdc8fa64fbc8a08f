import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qhybrid import QhybridError
from qhybrid.circuits import build_expectation_function, build_probability_function
from qhybrid.devices import Measurement
from qhybrid.devices.measurement import require_error_rates


def test_correction_inverts_asymmetric_readout_errors():
    rng, shots = np.random.default_rng(0), 400_000
    rates, true_distribution = np.array([[0.02, 0.2], [0.1, 0.05]]), np.array([0.5, 0.0, 0.2, 0.3])

    def add_readout_errors(bits):
        return bits ^ (rng.random(bits.shape) < np.where(bits, rates[:, 1], rates[:, 0]))

    bits = add_readout_errors(
        (rng.choice(4, (1, shots, 1), p=true_distribution) >> np.arange(2) & 1).astype(bool)
    )
    measured_rates = require_error_rates(
        add_readout_errors(np.broadcast_to(np.array([[[False]], [[True]]]), (2, shots, 2)))
    )
    np.testing.assert_allclose(measured_rates, rates, atol=0.003)
    observables = [SparsePauliOp("IZ"), SparsePauliOp(["ZZ", "II"], [2, 1])]
    expectations = Measurement.from_readout(
        build_expectation_function(QuantumCircuit(2), [], [], observables).readout
    )
    np.testing.assert_allclose(
        expectations.estimate_outputs(bits, measured_rates), [[0.4, 2.2]], atol=0.015
    )
    probabilities = Measurement.from_readout(
        build_probability_function(QuantumCircuit(2), [], []).readout
    )
    np.testing.assert_allclose(
        probabilities.estimate_outputs(bits, measured_rates), [true_distribution], atol=0.005
    )
    few_shot_outputs = probabilities.estimate_outputs(bits.reshape(-1, 4, 2)[:200], measured_rates)
    assert few_shot_outputs.min() == 0
    np.testing.assert_allclose(few_shot_outputs.sum(axis=1), 1)
    with pytest.raises(QhybridError, match="bit 0: its contrast is below"):
        require_error_rates(np.ones((2, 100, 2), bool))
