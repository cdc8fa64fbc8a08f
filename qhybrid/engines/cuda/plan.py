"""A partitioned circuit as tables on one device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import pi
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qhybrid.compiler import CircuitPartition, ExpressionBuilder, Subcircuit
from qhybrid.compiler.gf2 import Basis, enumerate_span
from qhybrid.engines.cuda import tables
from qhybrid.engines.cuda.expression_plan import plan_expressions
from qhybrid.engines.cuda.schedule import (
    LANE_BITS,
    Stage,
    TileShape,
    Update,
    choose_layout,
    convert_operations,
    schedule_stages,
)
from qhybrid.engines.segment_sum import SegmentSum


class Launch(NamedTuple):
    """One stage of every cone of a group.

    Attributes:
        stages: (cones,) with `STAGE_COLUMNS`.
        tile_count: The number of tiles in each state that can be nonzero after the stage.
        updates: The range of the stage's updates among those of the plan.
    """

    stages: Tensor
    tile_count: int
    updates: slice


@dataclass
class ConeGroup:
    """Light cones whose states have `row_count` rows, and which run in the same launches.

    Attributes:
        cones: (cones,) with `CONE_COLUMNS`.
        terms: The Pauli terms, with `TERM_COLUMNS`.
        coefficients: Each term's coefficient, to be multiplied by i where `is_imaginary` is set.
        amplitude_indices: The index in a sample's flattened states of each loaded amplitude.
        amplitude_uses: The range of those amplitudes in `Plan.use_edges`.
    """

    shape: TileShape
    row_count: int
    cone_count: int
    launches: list[Launch]
    cones: Tensor
    terms: Tensor
    coefficients: Tensor
    amplitude_indices: Tensor
    amplitude_uses: slice


def _compute_pattern(functional: int, value: int, register_vectors: Sequence[int]) -> int:
    """Return the mask of the registers whose offset has the parity `value` with `functional`."""
    pattern = 1 ^ value
    for bit, vector in enumerate(register_vectors):
        inversion = (1 << (1 << bit)) - 1 if (functional & vector).bit_count() & 1 else 0
        pattern |= (pattern ^ inversion) << (1 << bit)
    return pattern


def _pad_vectors(vectors: Sequence[int], length: int) -> list[int]:
    return [*vectors, *[0] * (length - len(vectors))]


class _TableBuilder:
    def __init__(self) -> None:
        self.passes: list[tuple[Any, ...]] = []
        self.updates: list[tuple[int, ...]] = []
        self.controls: list[tuple[int, int]] = []
        self.rotations: list[tuple[int, int, int]] = []
        self.amplitude_slots: list[int] = []

    def add_stage(self, stage: Stage, shape: TileShape, slots: Sequence[int]) -> tuple[Any, ...]:
        """Return a row of `STAGE_COLUMNS`. `slots` hold the initial amplitudes of a first stage."""
        passes = []
        for phases, pair_updates, register_vectors in stage.passes:
            start = len(self.updates)
            for update in (*phases, *pair_updates):
                self._add_update(update, register_vectors)
            passes.append(((start, start + len(phases), len(self.updates)), register_vectors))
        starts = []
        for ordered_passes in (passes, passes[::-1]):
            starts.append(len(self.passes))
            previous_layout = stage.layout
            for ranges, register_vectors in ordered_passes:
                layout = choose_layout(previous_layout, register_vectors)
                self._add_pass(ranges, previous_layout, layout, shape)
                previous_layout = layout
            self._add_pass((0, 0, 0), previous_layout, stage.layout, shape)
        amplitude_start = len(self.amplitude_slots)
        if slots:
            self.amplitude_slots += [*slots, *[-1] * ((1 << stage.active_bits) - len(slots))]
        return *starts, len(passes) + 1, amplitude_start, _pad_vectors(stage.tile_vectors, 32)

    def _add_update(self, update: Update, register_vectors: Sequence[int]) -> None:
        control_start, rotation_start = len(self.controls), len(self.rotations)
        for functional, value in update.controls:
            pattern = _compute_pattern(functional, value, register_vectors)
            self.controls.append((functional, pattern))
        self.rotations += update.rotations
        ranges = control_start, len(self.controls), rotation_start, len(self.rotations)
        self.updates.append((update.functional, *ranges))

    def _add_pass(
        self,
        ranges: tuple[int, ...],
        previous_layout: list[int],
        layout: list[int],
        shape: TileShape,
    ) -> None:
        basis, thread_bits = Basis(previous_layout), shape.tile_bits - shape.register_bits
        index_maps = [basis.find_coordinates(vector) or 0 for vector in layout], layout
        thread_vectors = [
            _pad_vectors(vectors[:thread_bits], LANE_BITS + 4) for vectors in index_maps
        ]
        self.passes.append(
            (
                *ranges,
                *(_pad_vectors(vectors[thread_bits:], 4) for vectors in index_maps),
                *(enumerate_span(0, vectors[:LANE_BITS]) for vectors in thread_vectors),
                *(enumerate_span(0, vectors[LANE_BITS:]) for vectors in thread_vectors),
            )
        )


class Plan:
    """The tables that the kernels interpret, for one circuit, device and precision.

    Args:
        partition: The circuit, divided into subcircuits.
        has_loads: Whether the initial amplitudes depend on parameters.
        choose_shape: Returns the tile shape for a state of a given number of bits.
        device: The device of the tables.
    """

    def __init__(
        self,
        partition: CircuitPartition,
        has_loads: bool,
        choose_shape: Callable[[int], TileShape],
        device: torch.device,
    ) -> None:
        self._device, self._has_loads = device, has_loads
        self._index_dtype = torch.int32 if partition.state_bits < 31 else torch.int64
        expressions = ExpressionBuilder.from_table(partition.expressions)
        quarter_pi_slot = expressions.add_expression(pi / 4)
        bins = partition.compute_bins()
        group_subcircuits: dict[tuple[TileShape, int], list[Subcircuit]] = {}
        for index, subcircuit in enumerate(partition.subcircuits):
            if subcircuit.measurements or bins is not None:
                shape = choose_shape(subcircuit.state_bits)
                is_tiled = subcircuit.state_bits > shape.tile_bits  # It has separate stages.
                group_subcircuits.setdefault((shape, index if is_tiled else -1), []).append(
                    subcircuit
                )

        builder = _TableBuilder()
        used_slots: list[int] = []
        self.groups = [
            self._add_group(builder, subcircuits, shape, quarter_pi_slot, used_slots)
            for (shape, _), subcircuits in group_subcircuits.items()
        ]
        amplitude_count = len(used_slots)
        used_slots += [slot for _, slot, _ in builder.rotations]
        table = expressions.build_table()
        blocks, nodes, constants, edges, self.edge_count = plan_expressions(table, used_slots)
        rotation_edges = edges[amplitude_count:]
        rotations = [
            (*row, edge) for row, edge in zip(builder.rotations, rotation_edges, strict=True)
        ]

        self.slot_count, self.update_count = len(table.is_angle), len(builder.updates)
        self.blocks = self._upload_table(blocks, tables.BLOCK_COLUMNS)
        self.nodes = self._upload_table(nodes, tables.NODE_COLUMNS)
        self.constants = torch.tensor(constants, device=device)
        self.use_edges = torch.tensor(edges[:amplitude_count], device=device)
        self.rotations = self._upload_table(rotations, tables.ROTATION_COLUMNS)
        self.updates = self._upload_table(builder.updates, tables.UPDATE_COLUMNS)
        self.controls = self._upload_table(builder.controls, tables.CONTROL_COLUMNS)
        self.passes = self._upload_table(builder.passes, tables.PASS_COLUMNS)
        self.amplitude_slots = self._upload_table(builder.amplitude_slots, np.dtype(np.int64))
        self.bins = None if bins is None else torch.tensor(bins, device=device)
        if bins is None:
            subcircuits = [
                subcircuit for group in group_subcircuits.values() for subcircuit in group
            ]
            output_indices = [
                term.output_index for subcircuit in subcircuits for term in subcircuit.measurements
            ]
            bins = np.array(output_indices, np.int64)
        self.sum_outputs = SegmentSum(bins, partition.readout.size, device)

    def _upload_table(self, rows: Any, columns: np.dtype) -> Tensor:
        array = np.array(rows, columns).view(np.int64).reshape(-1, columns.itemsize // 8)
        return torch.tensor(array, dtype=self._index_dtype, device=self._device)

    def _add_group(
        self,
        builder: _TableBuilder,
        subcircuits: list[Subcircuit],
        shape: TileShape,
        quarter_pi_slot: int,
        used_slots: list[int],
    ) -> ConeGroup:
        row_count = 1 << max(subcircuits[0].state_bits, shape.tile_bits)
        thread_bits = shape.tile_bits - shape.register_bits
        register_vectors = [1 << bit for bit in range(thread_bits, shape.tile_bits)]
        schedules, cones, coefficients, amplitude_indices = [], [], [], []
        terms: list[tuple[int, ...]] = []
        first_use = len(used_slots)
        for index, subcircuit in enumerate(subcircuits):
            slots = subcircuit.amplitude_slots
            updates = convert_operations(subcircuit, quarter_pi_slot)
            initial_bits = len(slots).bit_length() - 1
            schedules.append(schedule_stages(updates, subcircuit.state_bits, initial_bits, shape))
            used_slots += slots
            if self._has_loads:
                amplitude_indices += [2 * index * row_count + row for row in range(len(slots))]
            cones.append((len(terms), len(terms) + len(subcircuit.measurements)))
            for mask, sign_mask, coefficient, output_index in subcircuit.measurements:
                pattern = _compute_pattern(sign_mask, 0, register_vectors)
                terms.append((mask, sign_mask, pattern, int(coefficient.imag != 0), output_index))
                coefficients.append(coefficient.real + coefficient.imag)

        launches: list[Launch] = []
        for stages in zip(*schedules, strict=True):
            start = len(builder.updates)
            rows = [
                builder.add_stage(stage, shape, () if launches else subcircuit.amplitude_slots)
                for stage, subcircuit in zip(stages, subcircuits, strict=True)
            ]
            table = self._upload_table(rows, tables.STAGE_COLUMNS)
            tile_count = 1 << len(stages[0].tile_vectors)
            launches.append(Launch(table, tile_count, slice(start, len(builder.updates))))
        return ConeGroup(
            shape,
            row_count,
            len(subcircuits),
            launches,
            self._upload_table(cones, tables.CONE_COLUMNS),
            self._upload_table(terms, tables.TERM_COLUMNS),
            torch.tensor(coefficients, dtype=torch.float64, device=self._device),
            torch.tensor(amplitude_indices, dtype=torch.int64, device=self._device),
            slice(first_use, len(used_slots)),
        )
