"""Splitting a subcircuit with a large state into stages that act within small tiles of it.

The tiles of a stage are the cosets of a subspace. The subspace contains every partner mask of the
stage, so no operation pairs rows of different tiles. It has a complement on which every condition
is 0, so all tiles get the same operations. A tile then runs like one sample of a narrow circuit.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise, starmap
from operator import xor
from typing import NamedTuple

import numpy as np

from qhybrid.compiler.frame import (
    Operation,
    PauliMeasurement,
    Subcircuit,
    rebase_measurements,
    rebase_operation,
)
from qhybrid.compiler.gf2 import Basis, compute_strides, project_functional, solve_parity_conditions
from qhybrid.compiler.tables import define_columns

SIGNED_TERM_COLUMNS = define_columns("sign_mask", "output_index")


class Stage(NamedTuple):
    """Consecutive operations and measurements that are applied to each tile independently.

    Attributes:
        subcircuit: The operations, in the coordinates of one tile.
        strides: The XOR increments that enumerate a tile's rows in the whole state.
        tile_basis: A basis of the complement, whose span is the first row of every tile.
    """

    subcircuit: Subcircuit
    strides: np.ndarray
    tile_basis: np.ndarray


def tile_subcircuit(subcircuit: Subcircuit, max_tile_bits: int, group_bits: int) -> Iterator[Stage]:
    """Split `subcircuit` into stages.

    Args:
        subcircuit: From `partition_circuit`.
        max_tile_bits: A tile has at most 2**max_tile_bits rows, unless one operation needs more.
        group_bits: The engine processes 2**group_bits tiles together. Where the state allows it,
            a stage has at least two such groups, and the tiles of a group are adjacent in memory.

    Yields:
        The stages, in execution order.
    """
    state_bits = subcircuit.state_bits
    tile_bits = max(min(max_tile_bits, state_bits - group_bits - 1), 2)
    pending: list[Operation | PauliMeasurement] = []
    masks, functionals = Basis(), Basis()
    items: list[Operation | PauliMeasurement] = [*subcircuit.operations, *subcircuit.measurements]
    for item in items:
        if isinstance(item, PauliMeasurement):
            item_functionals = [item.sign_mask]
        else:
            item_functionals = [functional for functional, _ in item.conditions]
        extended_bases = (
            Basis([*masks.vectors, item.partner_mask]),
            Basis([*functionals.vectors, *item_functionals]),
        )
        if pending and _compute_tile_dimension(*extended_bases) > tile_bits:
            yield _build_stage(pending, masks, functionals, tile_bits, group_bits, state_bits)
            pending, extended_bases = [], (Basis([item.partner_mask]), Basis(item_functionals))
        pending.append(item)
        masks, functionals = extended_bases
    if pending:
        yield _build_stage(pending, masks, functionals, tile_bits, group_bits, state_bits)


def order_stage_by_address(stage: Stage, state_bits: Iterable[int]) -> Stage:
    """Return `stage` with bases in which nearby rows of nearby tiles are adjacent in the state.

    Each bit of a row index is the sum of a vector within a tile and a vector between tiles. Taking
    those for the lowest bits first makes a few rows of a few tiles cover whole cache lines. It
    also puts first the rows of a tile that can be nonzero, so that operations skip the others.

    Args:
        stage: From `tile_subcircuit`.
        state_bits: The `state_bits` that each of its operations had before tiling.
    """
    tile, vectors = stage.subcircuit, _list_row_vectors(stage) + stage.tile_basis.tolist()
    space, inner, outer = Basis(vectors), Basis(), Basis()
    tile_bits = [0]  # Entry k is the dimension within a tile of the state's first 2**k rows.
    for bit in range(len(vectors)):
        coordinates = space.find_coordinates(1 << bit)
        assert coordinates is not None  # The tiles cover the first rows of the state.
        inner.add_vector(coordinates & (1 << tile.state_bits) - 1)
        outer.add_vector(coordinates >> tile.state_bits << tile.state_bits)
        tile_bits.append(len(inner.vectors))
    addresses = [
        reduce(xor, (vector for bit, vector in enumerate(vectors) if coordinates >> bit & 1))
        for coordinates in inner.vectors + outer.vectors
    ]
    return Stage(
        tile._replace(
            operations=tuple(
                rebase_operation(operation, inner, tile_bits[bits])
                for operation, bits in zip(tile.operations, state_bits, strict=True)
            ),
            measurements=rebase_measurements(tile.measurements, inner),
        ),
        np.array(compute_strides(addresses[: tile.state_bits]), np.int64),
        np.array(addresses[tile.state_bits :], np.int64),
    )


def add_signed_terms(
    stage: Stage, terms: Sequence[PauliMeasurement], output_count: int
) -> tuple[Stage, np.ndarray]:
    """Add diagonal `terms`, whose signs may differ between tiles, to the end of `stage`.

    Term k gets the temporary output `output_count + k`. Its true value in a tile is that output
    times (−1)^parity(the tile's first row & sign_mask). The tiles must cover the whole state.

    Returns:
        The stage, and the terms' original columns `SIGNED_TERM_COLUMNS`.
    """
    tile, vectors = stage.subcircuit, _list_row_vectors(stage)
    measurements = tile.measurements + tuple(
        term._replace(sign_mask=project_functional(term.sign_mask, vectors), output_index=index)
        for index, term in enumerate(terms, output_count)
    )
    rows = [(term.sign_mask, term.output_index) for term in terms]
    stage = stage._replace(subcircuit=tile._replace(measurements=measurements))
    return stage, np.array(rows, SIGNED_TERM_COLUMNS)


def compute_prefetch_strides(stage: Stage, lane_bits: int) -> np.ndarray:
    """Return XOR increments like `stage.strides` that enumerate the memory of 2**lane_bits tiles.

    Each step reaches a new aligned group of 2**lane_bits rows of the state, in the order in which
    the tiles' rows first access the groups. `stage` is from `order_stage_by_address`.
    """
    groups, tile_bits = Basis(), stage.subcircuit.state_bits
    for vector in stage.tile_basis[:lane_bits].tolist() + _list_row_vectors(stage):
        groups.add_vector(vector >> lane_bits << lane_bits)
    return np.array(compute_strides((groups.vectors + [0] * tile_bits)[:tile_bits]), np.int64)


def _list_row_vectors(stage: Stage) -> list[int]:
    """Return the offset in the state of each bit of a tile's row index."""
    return list(starmap(xor, pairwise([0, *stage.strides[:-1].tolist()])))


def _compute_tile_dimension(masks: Basis, functionals: Basis) -> int:
    """Return the least dimension that contains `masks` and keeps `functionals` independent."""
    image = Basis(project_functional(mask, functionals.vectors) for mask in masks.vectors)
    return len(masks.vectors) + len(functionals.vectors) - len(image.vectors)


def _build_stage(
    items: Sequence[Operation | PauliMeasurement],
    masks: Basis,
    functionals: Basis,
    tile_bits: int,
    group_bits: int,
    state_bits: int,
) -> Stage:
    subspace = Basis(masks.vectors)
    image = Basis(project_functional(mask, functionals.vectors) for mask in masks.vectors)
    for bit in range(state_bits):
        if image.add_vector(project_functional(1 << bit, functionals.vectors)):
            subspace.add_vector(1 << bit)

    # Rows from 2**active_bits on are still zero.
    active_bits = max(
        item.state_bits if isinstance(item, Operation) else state_bits for item in items
    )
    if any(vector >> active_bits for vector in subspace.vectors):
        active_bits = state_bits
    solution = solve_parity_conditions([(vector, 0) for vector in functionals.vectors], active_bits)
    assert solution is not None  # The system is homogeneous.
    full_space = Basis(subspace.vectors)
    complement = [vector for vector in solution[1] if full_space.add_vector(vector)]
    while len(subspace.vectors) < tile_bits and len(complement) > group_bits + 1:
        subspace.add_vector(complement.pop(group_bits))

    dimension = len(subspace.vectors)
    operations = tuple(
        rebase_operation(item, subspace, dimension) for item in items if isinstance(item, Operation)
    )
    measurements = [item for item in items if isinstance(item, PauliMeasurement)]
    return Stage(
        Subcircuit(dimension, (), operations, rebase_measurements(measurements, subspace), ()),
        np.array(compute_strides(subspace.vectors), np.int64),
        np.array(complement, np.int64),
    )
