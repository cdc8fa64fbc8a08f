"""Workloads whose outputs are known in closed form, and which do not import torch."""

from dataclasses import replace

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qhybrid.circuits import build_expectation_function
from qhybrid.jobs import Batch, SubmissionRequest, SubmissionResult, Workload, submit_workload

INPUTS = np.array([[0.2, 2.9], [3.0, 0.1], [1.5, 0.3], [0.1, 1.6]])
OUTPUTS = np.cumprod(np.cos(INPUTS), axis=1)


def build_cosine_workload():
    circuit, x = QuantumCircuit(2), ParameterVector("x", 2)
    circuit.ry(x[0], 0)
    circuit.ry(x[1], 1)
    circuit.cx(0, 1)
    function = build_expectation_function(circuit, x, None)
    return Workload(
        function, np.empty(0), {}, 4, lambda count: Batch(INPUTS[:count], OUTPUTS[:count])
    )


def build_binary_workload(sample_count, rows_per_sample=1):
    """Return a workload with inputs of 0 or π, whose outputs are ±1."""
    inputs = np.pi * np.random.default_rng(0).integers(2, size=(sample_count * rows_per_sample, 2))

    def build_batch(count):
        rows = inputs[: count * rows_per_sample]
        return Batch(rows, np.cumprod(np.cos(rows), axis=1))

    options = {
        "available_count": sample_count,
        "rows_per_sample": rows_per_sample,
        "allows_subset": True,
    }
    return replace(build_cosine_workload(), build_batch=build_batch, **options)


def submit_cosines(run_directory, wait=True, confirm=lambda plan: True, **options):
    request = SubmissionRequest(**{"backend": "ibm_manila", "shots": 1024, "pack": False} | options)
    return submit_workload(
        build_cosine_workload(), request, run_directory, wait=wait, confirm=confirm
    )


def assert_complete(ledger):
    result = SubmissionResult.from_ledger(ledger)
    assert result.problems == []
    np.testing.assert_allclose(result.corrected, OUTPUTS, atol=0.13)
