"""A wrapper that estimates any engine's outputs from a finite number of shots."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from qhybrid.circuits import Expectations, Probabilities
from qhybrid.circuits.pauli_measurement import (
    BASIS_ROTATIONS,
    compute_parity_masks,
    compute_parity_signs,
)
from qhybrid.circuits.readout import MeasurementSetting, SparseObservables
from qhybrid.compiler import CompiledCircuit, ExpressionBuilder
from qhybrid.compiler.circuit import RX, RY, Gate
from qhybrid.compiler.cones import find_term_cones
from qhybrid.engines.device_shots import DeviceSampler, ShotStatistic, create_generator
from qhybrid.engines.host import convert_to_array
from qhybrid.engines.protocol import EngineFactory
from qhybrid.engines.sampling import SamplingEngine

# The terms of a setting share their shots while their light cones have at most this many qubits.
# Above that, their joint distribution is too large, and each term is sampled independently.
_MAX_JOINT_QUBIT_COUNT = 20
_MAX_PROBABILITIES_IN_MEMORY = 2**21
_MAX_PROBABILITIES_ON_DEVICE = 2**24
_MAX_DENSE_COEFFICIENTS = 2**14  # Larger matrices of terms by outputs are stored sparse.
_MAX_DENSE_OUTPUTS = 64  # With more outputs, a setting updates only the outputs of its terms.
_ROTATION_KINDS = {"X": RX, "Y": RY}


class _SettingPlan(NamedTuple):
    """A circuit to run exactly, and how to sample the outputs `output_indices` from its results.

    `draw_sums(results, shot_count, rng)` returns those outputs summed over the shots.
    `statistic` describes the same outputs for sampling on a GPU.
    """

    circuit: CompiledCircuit
    draw_sums: Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
    output_indices: np.ndarray | slice
    statistic: ShotStatistic


class ShotEngine(SamplingEngine):
    """Draws `shot_count` shots for each sample and setting (terms that are measured together).

    Args:
        circuit: The circuit to sample.
        factory: Builds the exact engines from whose results the shots are drawn.
        shot_count: A positive integer.
    """

    def __init__(self, circuit: CompiledCircuit, factory: EngineFactory, shot_count: int) -> None:
        super().__init__(circuit, factory, shot_count)
        plans = [_SettingPlan(circuit, _draw_counts, slice(None), ShotStatistic())]
        if isinstance(circuit.readout, Expectations):
            plans = [_plan_setting(circuit, setting) for setting in circuit.readout.settings]
        self._settings = [(factory(plan.circuit), plan) for plan in plans]
        self._samplers: dict[torch.device, list[DeviceSampler]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_samplers": {}}

    def forward(
        self,
        inputs: Tensor,
        weights: Tensor,
        save_state: bool = False,
        rng: np.random.Generator | None = None,
    ) -> tuple[Tensor, Any]:
        """See `Engine.forward`. If the exact engine runs on a GPU, shots are drawn on that GPU."""
        if not (inputs.is_cuda and self.capabilities.asynchronous_cuda) or rng is None:
            return super().forward(inputs, weights, save_state, rng)
        device, output_count = inputs.device, self._circuit.readout.size
        if (samplers := self._samplers.get(device)) is None:
            samplers = [DeviceSampler(plan.statistic, device) for _, plan in self._settings]
            samplers = self._samplers.setdefault(device, samplers)
        generator = create_generator(device, rng)
        outputs = inputs.new_zeros((inputs.shape[0], output_count), dtype=torch.float64)
        for (engine, plan), sampler in zip(self._settings, samplers, strict=True):
            chunk_size = _MAX_PROBABILITIES_ON_DEVICE // plan.circuit.readout.size
            for rows, chunk in _split_samples(inputs, weights, chunk_size):
                exact_outputs = engine.forward(*chunk)[0]
                sampler.add_estimates(outputs[rows], exact_outputs, self._shot_count, generator)
        return outputs.to(inputs.dtype), None

    def _sample_outputs(
        self, inputs: Tensor, weights: Tensor, rng: np.random.Generator
    ) -> np.ndarray:
        batch_size = inputs.shape[0]
        outputs = np.zeros((batch_size, self._circuit.readout.size))
        for engine, (circuit, draw_sums, output_indices, _) in self._settings:
            chunk_size = _MAX_PROBABILITIES_IN_MEMORY // circuit.readout.size
            for rows, chunk in _split_samples(inputs, weights, chunk_size):
                exact_outputs = convert_to_array(engine.forward(*chunk)[0])
                is_valid = np.isfinite(exact_outputs).all(axis=1)
                exact_outputs = exact_outputs.astype(np.float64)
                if not is_valid.all():
                    exact_outputs[~is_valid] = 1.0
                    outputs[rows][~is_valid] = np.nan
                sums = draw_sums(exact_outputs, self._shot_count, rng)
                outputs[rows, output_indices] += sums / self._shot_count
        return outputs


def _split_samples(
    inputs: Tensor, weights: Tensor, chunk_size: int
) -> Iterator[tuple[slice, tuple[Tensor, Tensor]]]:
    """Yield the rows of each chunk of at least one sample, and its inputs and weights."""
    batch_size, chunk_size = inputs.shape[0], max(chunk_size, 1)
    for start in range(0, batch_size, chunk_size):
        rows, chunk = slice(start, start + chunk_size), (inputs, weights)
        if chunk_size < batch_size:
            chunk = inputs[rows], weights[rows] if weights.ndim == 2 else weights
        yield rows, chunk


def _plan_setting(circuit: CompiledCircuit, setting: MeasurementSetting) -> _SettingPlan:
    bases, terms = setting
    output_indices: np.ndarray | slice
    if circuit.readout.size <= _MAX_DENSE_OUTPUTS:
        outputs, output_indices = list(range(circuit.readout.size)), slice(None)
    else:
        outputs = list(dict.fromkeys(term.output for term in terms))
        output_indices = np.array(outputs)
    columns = {output: index for index, output in enumerate(outputs)}
    values = [term.coefficient for term in terms]
    indices = range(len(terms)), [columns[term.output] for term in terms]
    coefficients: Any
    if len(terms) * len(columns) > _MAX_DENSE_COEFFICIENTS:
        coefficients = csr_array((values, indices))
    else:
        coefficients = np.zeros((len(terms), len(columns)))
        coefficients[indices] = values

    qubits = set(bases)
    # A density matrix traces out the other qubits of a light cone.
    if len(qubits) <= _MAX_JOINT_QUBIT_COUNT and not circuit.has_noise:
        qubits = {qubit for cone in find_term_cones(circuit, terms, 0) for qubit in cone.qubits}
    if len(qubits) > _MAX_JOINT_QUBIT_COUNT:
        pauli_strings = [
            [("".join(term.paulis.values()), list(term.paulis), 1.0)] for term in terms
        ]
        paulis = Expectations(SparseObservables(pauli_strings, max(bases) + 1))
        draw_sums = partial(_draw_independent_sums, coefficients)
        term_circuit = replace(circuit, readout=paulis, source=None)
        return _SettingPlan(term_circuit, draw_sums, output_indices, ShotStatistic(terms))

    builder, rotations = ExpressionBuilder.from_table(circuit.expressions), []
    for qubit, basis in bases.items():
        axis, angle = BASIS_ROTATIONS[basis]
        if angle:
            rotations.append(Gate(_ROTATION_KINDS[axis], qubit, (), builder.add_expression(angle)))
    rotated_circuit = replace(
        circuit,
        expressions=builder.build_table(),
        instructions=(*circuit.instructions, *rotations),
        readout=Probabilities(tuple(bases), np.arange(2 ** len(bases)), (2 ** len(bases),)),
        source=None,
    )
    bits = {qubit: bit for bit, qubit in enumerate(bases)}
    masks = compute_parity_masks([bits[qubit] for qubit in term.paulis] for term in terms)
    draw_sums = partial(_draw_joint_sums, masks, coefficients)
    return _SettingPlan(rotated_circuit, draw_sums, output_indices, ShotStatistic(terms, masks))


def _draw_counts(
    probabilities: np.ndarray, shot_count: int, rng: np.random.Generator
) -> np.ndarray:
    return rng.multinomial(shot_count, probabilities / probabilities.sum(axis=1, keepdims=True))


def _draw_joint_sums(
    masks: np.ndarray,
    coefficients: np.ndarray,
    probabilities: np.ndarray,
    shot_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    counts = _draw_counts(probabilities, shot_count, rng)
    outcomes = np.flatnonzero(counts.any(axis=0))
    return counts[:, outcomes] @ (compute_parity_signs(outcomes, masks) @ coefficients)


def _draw_independent_sums(
    coefficients: np.ndarray, means: np.ndarray, shot_count: int, rng: np.random.Generator
) -> np.ndarray:
    even_counts = rng.binomial(shot_count, np.clip((1 + means) / 2, 0, 1))
    return (2 * even_counts - shot_count) @ coefficients
