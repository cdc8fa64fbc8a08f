"""Validation of a user's circuit, parameters and observables, to build a `CircuitFunction`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp

from qhybrid.circuits.function import CircuitFunction
from qhybrid.circuits.normalization import NormalizedCircuit
from qhybrid.circuits.readout import Expectations, Probabilities, SparseObservables
from qhybrid.errors import InputError
from qhybrid.utils.memory import require_memory

type Parameters = Iterable[Parameter] | Parameter | None
OutcomeInterpreter = Callable[[int], int | tuple[int, ...]]


def build_expectation_function(
    circuit: QuantumCircuit, inputs: Parameters, weights: Parameters, observables: Any = None
) -> CircuitFunction:
    """Build a function whose outputs are the expectation values of `observables`.

    Args:
        circuit: Any circuit, optionally transpiled. Final measurements are ignored.
        inputs: The parameters that are bound to a sample's values.
        weights: The trainable parameters.
        observables: One or more Hermitian operators, or None for Z on each logical qubit. For a
            transpiled circuit, an observable as wide as the circuit is on physical qubits, as
            `apply_layout` returns it, and one as wide as the original is on logical qubits.

    Returns:
        A function with the output shape (observables,).

    Raises:
        InputError: If the circuit, a parameter list or an observable is invalid.
    """
    normalized = NormalizedCircuit(circuit)
    if observables is None:
        terms = [[("Z", [qubit], 1.0)] for qubit in range(normalized.logical_qubit_count)]
    else:
        if isinstance(
            observables, SparsePauliOp | SparseObservable | Operator | Pauli | str | dict
        ):
            observables = [observables]
        terms = [
            normalized.map_terms(_to_hermitian_operator(observable)) for observable in observables
        ]
    if not terms:
        raise InputError("Expected at least one observable, got none.")
    readout = Expectations(SparseObservables(terms, len(normalized.wire_indices)))
    return _build_function(normalized, inputs, weights, readout)


def build_measurement_function(
    circuit: QuantumCircuit,
    inputs: Parameters,
    weights: Parameters,
    default_qubits: Sequence[int] | None = None,
) -> CircuitFunction:
    """Build a function whose outputs are Z on each measured qubit, in classical bit order.

    For a circuit without measurements, the outputs are those of the logical `default_qubits`, or of
    all logical qubits if that is None.

    Returns:
        A function with the output shape (measured qubits,).

    Raises:
        InputError: If the circuit or a parameter list is invalid.
    """
    normalized = NormalizedCircuit(circuit)
    qubits = list(normalized.map_measured_bits().values())
    if default_qubits is not None and not normalized.deferred.measured_qubits:
        qubits = list(default_qubits)
    observables = SparseObservables(
        [[("Z", [qubit], 1.0)] for qubit in qubits], len(normalized.wire_indices)
    )
    return _build_function(normalized, inputs, weights, Expectations(observables))


def build_probability_function(
    circuit: QuantumCircuit,
    inputs: Parameters,
    weights: Parameters,
    interpret: OutcomeInterpreter | None = None,
    shape: Sequence[int] | None = None,
) -> CircuitFunction:
    """Build a function whose outputs are the probabilities of the circuit's measurement outcomes.

    Args:
        circuit: Any circuit. If it has no final measurements, all logical qubits are
            measured.
        inputs: The parameters that are bound to a sample's values.
        weights: The trainable parameters.
        interpret: Maps a measured integer to an index into `shape`. It is called once per outcome.
        shape: The output shape, by default (2 ** classical bits,).

    Returns:
        A function with the output shape `shape`.

    Raises:
        InputError: If an argument is invalid, or the probabilities would not fit in memory.
    """
    normalized = NormalizedCircuit(circuit)
    bits = normalized.map_measured_bits()
    qubits = tuple(dict.fromkeys(bits.values()))
    if shape is None:
        shape = (2 ** (max(bits) + 1),)
    require_memory(
        16 * max(2 ** len(qubits), *shape),
        f"The probabilities of {len(qubits)} qubits",
        "Measure fewer qubits, or use observables.",
    )
    outcomes = np.arange(2 ** len(qubits))
    integers = sum((outcomes >> qubits.index(qubit) & 1) << bit for bit, qubit in bits.items())
    if interpret is not None:
        integers = np.array(
            [_interpret_outcome(interpret, integer) for integer in np.asarray(integers).tolist()]
        )
    try:
        bins = np.ravel_multi_index(tuple(np.reshape(integers, (len(outcomes), -1)).T), shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Expected every outcome to be an index into the output shape {tuple(shape)}, got "
            f"values from {np.min(integers)} to {np.max(integers)}."
        ) from error
    readout = Probabilities(qubits, np.asarray(bins), tuple(int(size) for size in shape))
    return _build_function(normalized, inputs, weights, readout)


def _interpret_outcome(interpret: OutcomeInterpreter, outcome: int) -> int | tuple[int, ...]:
    try:
        return interpret(outcome)
    except LookupError as error:
        raise InputError(
            f"`interpret` must accept every possible outcome, but it fails on {outcome}."
        ) from error


def _to_hermitian_operator(observable: Any) -> SparsePauliOp:
    if isinstance(observable, SparseObservable.Term):
        observable = SparseObservable.from_terms([observable])
    if isinstance(observable, dict):
        observable = SparsePauliOp(list(observable), list(observable.values()))
    elif isinstance(observable, SparseObservable):
        observable = SparsePauliOp.from_sparse_observable(observable)
    elif isinstance(observable, Operator):
        observable = SparsePauliOp.from_operator(observable, atol=0, rtol=0)
    elif isinstance(observable, Pauli | str):
        observable = SparsePauliOp(observable)
    if not isinstance(observable, SparsePauliOp):
        raise InputError(f"Expected SparsePauliOp observables, got {type(observable).__name__}.")
    if observable.parameters:
        raise InputError("Observables with parameters in their coefficients are not supported.")
    observable = SparsePauliOp(observable.paulis, observable.coeffs.astype(complex))
    if np.abs(observable.simplify(atol=0, rtol=0).coeffs.imag).max() > 1e-10:
        raise InputError("Expected Hermitian observables, got one with a complex coefficient.")
    return observable


def _to_parameter_tuple(parameters: Parameters, name: str) -> tuple[Parameter, ...]:
    if parameters is None:
        return ()
    parameter_tuple = (parameters,) if isinstance(parameters, Parameter) else tuple(parameters)
    for parameter in parameter_tuple:
        if not isinstance(parameter, Parameter):
            raise InputError(f"Expected Qiskit Parameters in {name}, got {parameter!r}.")
    return parameter_tuple


def _build_function(
    normalized: NormalizedCircuit,
    inputs: Parameters,
    weights: Parameters,
    readout: Expectations | Probabilities,
) -> CircuitFunction:
    inputs, weights = (
        _to_parameter_tuple(inputs, "input_params"),
        _to_parameter_tuple(weights, "weight_params"),
    )
    circuit = normalized.build_unitary()
    occurrence_counts = Counter(inputs + weights)
    for violation, parameters in (
        (
            "listed twice in input_params and weight_params",
            [p for p in occurrence_counts if occurrence_counts[p] > 1],
        ),
        (
            "in neither input_params nor weight_params",
            [p for p in circuit.parameters if p not in occurrence_counts],
        ),
    ):
        if parameters:
            names = ", ".join(parameter.name for parameter in parameters[:5])
            suffix = f" and {len(parameters) - 5} more" if len(parameters) > 5 else ""
            raise InputError(f"These parameters are {violation}: {names}{suffix}.")
    return CircuitFunction(
        circuit, inputs, weights, readout, normalized if normalized.is_rewritten else None
    )
