"""The cost of building and first running a layer, counted in executed lines and allocated bytes."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp

from qhybrid import InputError, QuantumLayer
from qhybrid.circuits import Expectations
from qhybrid.compiler.cones import _merge_cones


def build_wide_arguments(qubit_count):
    inputs, circuit = ParameterVector("x", qubit_count), QuantumCircuit(qubit_count)
    for qubit, angle in enumerate(inputs):
        circuit.ry(angle, qubit)
    circuit.cx(range(0, qubit_count, 2), range(1, qubit_count, 2))
    return circuit, inputs


def build_hamiltonian_arguments(term_count):
    """Return layer arguments with full-weight Pauli terms, which rarely share a setting."""
    labels = np.random.default_rng(0).choice(list("XYZ"), (term_count, 8))
    return *build_wide_arguments(8), [], SparsePauliOp(["".join(label) for label in labels])


def build_and_run_layer(arguments, shots):
    layer = QuantumLayer(*arguments, shots=shots)
    layer(torch.ones(2, len(arguments[1]), requires_grad=True)).sum().backward()


def count_executed_lines(function, *arguments):
    line_count, previous_tracer = 0, sys.gettrace()

    def count_line(frame, event, argument):
        nonlocal line_count
        line_count += event == "line"
        return count_line

    sys.settrace(count_line)
    try:
        function(*arguments)
    finally:
        sys.settrace(previous_tracer)
    return line_count


@pytest.mark.parametrize("shots", [None, 8])
@pytest.mark.parametrize("build_arguments", [build_wide_arguments, build_hamiltonian_arguments])
def test_executed_lines_grow_linearly(build_arguments, shots):
    build_and_run_layer(build_arguments(30), shots)  # Loads the kernels.
    small_line_count, large_line_count = (
        count_executed_lines(build_and_run_layer, build_arguments(size), shots)
        for size in (30, 300)
    )
    assert large_line_count <= 11 * small_line_count


def test_memory_of_a_wide_sampled_layer_grows_linearly():
    build_and_run_layer(build_wide_arguments(30), 8)
    peak_bytes = []
    for qubit_count in (100, 1000):
        tracemalloc.start()
        build_and_run_layer(build_wide_arguments(qubit_count), 8)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] <= 14 * peak_bytes[0]


def test_garbage_collection_is_enabled_after_a_failed_build():
    with pytest.raises(InputError, match="Expected shots"):
        QuantumLayer(*build_wide_arguments(2), shots=0)
    assert gc.isenabled()


def test_sparse_coefficients_map_each_term_to_its_output():
    bits = torch.randint(2, (2, 200), generator=torch.Generator().manual_seed(0))
    outputs = QuantumLayer(*build_wide_arguments(200), shots=8)(torch.pi * bits)
    bits[:, 1::2] ^= bits[:, ::2].clone()
    assert outputs.tolist() == (1 - 2 * bits).tolist()


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text("IXYZ", min_size=4, max_size=4), min_size=1, max_size=30))
def test_each_term_is_assigned_to_the_first_compatible_setting(labels):
    readout, expected = Expectations(tuple(map(SparsePauliOp, labels))), []
    for index in sorted(range(len(labels)), key=lambda index: labels[index].count("I")):
        for group in [*expected, new_group := []]:
            columns = zip(*(labels[member] for member in [*group, index]), strict=True)
            if all(len(set(column) - {"I"}) <= 1 for column in columns):
                group.append(index)
                break
        expected += [new_group] if new_group else []
    assert [[term.output for term in setting.terms] for setting in readout.settings] == expected


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.frozensets(st.integers(0, 40), max_size=5), min_size=15, unique=True))
def test_cone_grouping_matches_exhaustive_search(cones):
    def get_cost(qubits):
        return (len(qubits) + 1) * 2 ** len(qubits)

    expected = []
    for cone in sorted(cones, key=lambda cone: (-len(cone), sum(2**qubit for qubit in cone))):
        costs = [get_cost(group | cone) - get_cost(group) for group in expected]
        if costs and min(costs) <= get_cost(cone) + 64:
            expected[costs.index(min(costs))] |= cone
        else:
            expected.append(cone)
    union = frozenset().union(*cones)
    if get_cost(union) + 64 <= sum(get_cost(group) + 64 for group in expected):
        expected = [union]
    groups = _merge_cones([sorted(cone, reverse=True) for cone in cones], 64)
    assert [qubits for qubits, _ in groups] == expected
