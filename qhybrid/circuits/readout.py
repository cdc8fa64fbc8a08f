"""Readouts of a circuit's final state: expectation values or probabilities."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from qiskit.quantum_info import SparsePauliOp


class PauliTerm(NamedTuple):
    """One Pauli string of one observable; `paulis` maps a qubit to "X", "Y" or "Z"."""

    paulis: dict[int, str]
    output: int
    coefficient: float


class MeasurementSetting(NamedTuple):
    """A basis for each of some qubits, and the terms that shots in those bases estimate."""

    bases: dict[int, str]
    terms: list[PauliTerm]


type SparseList = list[tuple[str, list[int], float]]


@dataclass(frozen=True, eq=False)
class SparseObservables(Sequence[SparsePauliOp]):
    """Observables in the form of `SparsePauliOp.from_sparse_list`, converted on access.

    A `SparsePauliOp` has a column for every qubit, so one for each qubit takes quadratic memory.
    """

    sparse_lists: Sequence[SparseList]
    qubit_count: int

    def __len__(self) -> int:
        return len(self.sparse_lists)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return SparseObservables(self.sparse_lists[index], self.qubit_count)
        return SparsePauliOp.from_sparse_list(self.sparse_lists[index], self.qubit_count)


@dataclass(frozen=True, eq=False)
class Expectations:
    """Output i is the expectation value of `observables[i]`, whose coefficients are real."""

    observables: Sequence[SparsePauliOp]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample's outputs, (observables,)."""
        return (len(self.observables),)

    @property
    def size(self) -> int:
        """The number of outputs for one sample."""
        return len(self.observables)

    @cached_property
    def terms(self) -> list[PauliTerm]:
        """The Pauli strings of all observables, in output order."""
        sparse_lists = (
            self.observables.sparse_lists
            if isinstance(self.observables, SparseObservables)
            else [observable.to_sparse_list() for observable in self.observables]
        )
        return [
            PauliTerm(
                dict(sorted(zip(qubits, letters, strict=True))), output, float(coefficient.real)
            )
            for output, sparse_list in enumerate(sparse_lists)
            for letters, qubits, coefficient in sparse_list
        ]

    @cached_property
    def settings(self) -> list[MeasurementSetting]:
        """The terms, grouped so that each group can be measured in the same shots.

        Each term joins the first compatible group, so an identity term joins group 0.
        """
        settings: list[MeasurementSetting] = []
        # Bit i of `conflicts[qubit, basis]` is set if setting i measures `qubit` in another basis.
        conflicts: dict[tuple[int, str], int] = defaultdict(int)
        for term in sorted(self.terms, key=lambda term: -len(term.paulis)):
            conflict_mask = 0
            for pauli in term.paulis.items():
                conflict_mask |= conflicts[pauli]
            index = (
                conflict_mask ^ (conflict_mask + 1)
            ).bit_length() - 1  # The lowest bit that is 0.
            if index == len(settings):
                settings.append(MeasurementSetting({}, []))
            bases, setting_terms = settings[index]
            setting_terms.append(term)
            for qubit, basis in term.paulis.items():
                if qubit not in bases:
                    bases[qubit] = basis
                    for other_basis in "XYZ".replace(basis, ""):
                        conflicts[qubit, other_basis] |= 1 << index
        return settings


@dataclass(frozen=True, eq=False)
class Probabilities:
    """The distribution of the bits of `qubits`, summed into an array of `shape`.

    Bit k of an outcome is the result of `qubits[k]`. `bins[outcome]` is the flat index of the
    output to which the outcome's probability is added.
    """

    qubits: tuple[int, ...]
    bins: np.ndarray = field(repr=False)
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of outputs for one sample."""
        return math.prod(self.shape)


Readout = Expectations | Probabilities
"""Either kind of readout."""
