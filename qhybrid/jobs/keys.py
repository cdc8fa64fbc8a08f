"""The hashes that identify a submission, so that a repeated command resumes it.

The hashed JSON must never change: a different key would resend jobs that were already charged.
"""

import hashlib
import json
import math
from typing import NamedTuple

import numpy as np
from qiskit import transpile
from qiskit.circuit import ParameterExpression

from qhybrid.circuits import CircuitFunction
from qhybrid.compiler.state_preparation import expand_amplitude_encodings
from qhybrid.devices import Measurement
from qhybrid.jobs.workload import SubmissionRequest, Workload


class SubmissionKeys(NamedTuple):
    """Hashes of a request and its workload. They are independent of the device's calibration."""

    full: str
    without_budget: str


def compute_submission_keys(workload: Workload, request: SubmissionRequest) -> SubmissionKeys:
    """Return the keys of `request` for `workload`."""
    sample_count, shots = workload.resolve_sample_count(request), request.shots or workload.shots
    content = {
        "backend": request.backend,
        "samples": sample_count and int(sample_count),
        "shots": shots and int(shots),
        "pack": bool(request.pack),
        # The budget is part of the request only when it determines the samples or the shots.
        "budget": None if sample_count and shots else math.floor(request.max_qpu_seconds),
        "seed": int(request.seed),
        "details": workload.details,
        "weights": np.asarray(workload.weights, float).tolist(),
        "circuit": _serialize_gates(workload.function),
        "readout": _serialize_readout(Measurement.from_readout(workload.function.readout)),
    }
    if request.extra_mitigators:
        content["extra_mitigators"] = list(request.extra_mitigators)
    if request.noise_scale != 1:
        content["noise_scale"] = float(request.noise_scale)
    if request.idle_decay:
        content["idle_decay"] = True
    json_texts = (
        json.dumps(variant, sort_keys=True) for variant in (content, content | {"budget": None})
    )
    return SubmissionKeys(*(hashlib.sha256(text.encode()).hexdigest() for text in json_texts))


def is_same_function(first: CircuitFunction, second: CircuitFunction) -> bool:
    """Return whether the gates and readouts are equal, with parameters matched by position."""

    def describe_function(function: CircuitFunction) -> tuple:
        sizes = function.circuit.num_qubits, len(function.inputs), len(function.weights)
        return sizes, _serialize_gates(function), Measurement.from_readout(function.readout)

    return first is second or describe_function(first) == describe_function(second)


def _serialize_gates(function: CircuitFunction) -> list:
    """Return the gates as JSON, without names and identifiers that vary between processes."""
    circuit, encodings = expand_amplitude_encodings(function.circuit)
    parameters = function.inputs + function.weights
    parameters += tuple(angle for encoding in encodings for angle in encoding.angles)
    test_values = {
        parameter: 0.25 + index * 0.618034 % 0.5 for index, parameter in enumerate(parameters)
    }
    if not all(instruction.is_standard_gate() for instruction in circuit.data):
        circuit = transpile(circuit, basis_gates=["u", "cx"], optimization_level=0)

    def format_angle(angle: float | ParameterExpression) -> str:
        value = angle.bind_all(test_values) if isinstance(angle, ParameterExpression) else angle
        return f"{complex(value):z.9f}"

    return [
        [
            instruction.name,
            [circuit.find_bit(qubit).index for qubit in instruction.qubits],
            list(map(format_angle, instruction.params)),
        ]
        for instruction in circuit.data
    ] + [["amplitudes", list(map(format_angle, encoding.amplitudes))] for encoding in encodings]


def _serialize_readout(measurement: Measurement) -> list:
    parities = [
        [parity.setting, parity.bits, parity.output, parity.coefficient]
        for parity in measurement.parities
    ]
    return [measurement.qubits, measurement.settings, measurement.shape, parities, measurement.bins]
