"""Scheduling of a subcircuit's operations into stages and passes.

A stage is one kernel launch, in which each thread block keeps one tile of the state in registers.
A pass redistributes the tile among the threads, so that each thread holds pairs of rows for
several rotations. A layout lists one row vector for each bit of a thread's index, and then one
for each bit of the index of an amplitude within its thread.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from qhybrid.compiler.circuit import RX, RZ
from qhybrid.compiler.frame import APPLY_PHASE, SWAP_AMPLITUDES, Condition, Rotation, Subcircuit
from qhybrid.compiler.gf2 import Basis, project_functional, solve_parity_conditions

LANE_BITS = 5
# Every tile has runs of 2**3 adjacent rows, which fill a 32-byte memory sector.
_CONTIGUOUS_BITS = 3
# Bounds the partial gradient sums of one launch, which are stored for every warp of every tile.
_MAX_TILED_STAGE_LENGTH = 64
# The maximum number of updates that `_pop_updates` skips in its search for commuting updates.
_MAX_SKIP_COUNT = 48


class TileShape(NamedTuple):
    """A tile has 2**tile_bits rows, of which each thread holds 2**register_bits."""

    tile_bits: int
    register_bits: int

    @property
    def thread_count(self) -> int:
        """The number of threads in a thread block."""
        return 1 << self.tile_bits - self.register_bits

    @property
    def warp_count(self) -> int:
        """The number of warps in a thread block."""
        return max(self.thread_count >> LANE_BITS, 1)


class Update(NamedTuple):
    """An operation in one of the kernels' two forms, on the rows that satisfy `controls`.

    With a `partner_mask`, it applies the product of `rotations` to each pair of rows, of which the
    first has even parity with `functional`. Otherwise it multiplies by the product's first entry.
    """

    partner_mask: int
    functional: int
    controls: tuple[Condition, ...]
    rotations: tuple[Rotation, ...]

    def get_functionals(self) -> list[int]:
        """Return `functional` and those of `controls`."""
        return [self.functional, *(functional for functional, _ in self.controls)]


class Pass(NamedTuple):
    """`phases`, followed by `pair_updates`, whose masks are the first of `register_vectors`."""

    phases: list[Update]
    pair_updates: list[Update]
    register_vectors: list[int]


class Stage(NamedTuple):
    """Passes on each tile of the first 2**active_bits rows. The other rows are still zero.

    `layout` spans the first tile in memory order, and `tile_vectors` span the tiles' first rows.
    """

    passes: list[Pass]
    layout: list[int]
    tile_vectors: list[int]
    active_bits: int


def convert_operations(subcircuit: Subcircuit, quarter_pi_slot: int) -> Iterator[Update]:
    """Yield the updates of `subcircuit`, given the slot of the constant π/4."""
    for operation in subcircuit.operations:
        mask, conditions = operation.partner_mask, operation.conditions
        if operation.kind == APPLY_PHASE:  # The first entry of RZ(−2θ) is exp(iθ).
            rotations = tuple((RZ, slot, -2 * sign) for _, slot, sign in operation.rotations)
            yield Update(0, 0, conditions, rotations)
        elif operation.kind == SWAP_AMPLITUDES:  # X = i RX(π).
            yield Update(0, 0, conditions[1:], ((RZ, quarter_pi_slot, -4),))
            yield Update(mask, conditions[0][0], conditions[1:], ((RX, quarter_pi_slot, 4),))
        else:
            yield Update(mask, conditions[0][0], conditions[1:], operation.rotations)


def schedule_stages(
    updates: Iterable[Update], state_bits: int, initial_bits: int, shape: TileShape
) -> list[Stage]:
    """Return at least one stage for a state whose first 2**initial_bits rows start nonzero."""
    tile_bits, pending = shape.tile_bits, list(updates)[::-1]
    if state_bits <= tile_bits:
        layout = [1 << bit for bit in range(tile_bits)]
        return [Stage(_schedule_passes(pending, layout, shape), layout, [], tile_bits)]

    stages: list[Stage] = []
    active_bits = max(initial_bits, tile_bits)
    while pending or not stages:
        span = Basis(1 << bit for bit in range(min(_CONTIGUOUS_BITS, tile_bits - 2)))

        def fits_tile(update: Update, selected: list[Update], span: Basis = span) -> bool:
            if len(selected) == _MAX_TILED_STAGE_LENGTH:
                return False
            if len(span.vectors) < tile_bits:
                span.add_vector(update.partner_mask)
            return span.find_coordinates(update.partner_mask) is not None

        selected = _pop_updates(pending, fits_tile)
        active_bits = max(active_bits, max(span.vectors, default=0).bit_length())
        unit_vectors = [1 << bit for bit in range(active_bits)]
        vectors = [*span.vectors, *(unit for unit in unit_vectors if span.add_vector(unit))]
        layout = _sort_by_address(vectors[:tile_bits])
        passes = _schedule_passes(selected[::-1], layout, shape)
        stages.append(Stage(passes, layout, vectors[tile_bits:], active_bits))
    return stages


def choose_layout(previous: Sequence[int], register_vectors: Sequence[int]) -> list[int]:
    """Return a layout with `register_vectors` that reads `previous` without bank conflicts."""
    span = Basis(register_vectors)
    lane_bits = min(LANE_BITS, len(previous) - len(register_vectors))
    # The lane that wrote an amplitude determines its shared-memory bank.
    same_bank_offsets = [0, *previous[lane_bits:]]
    lanes = [
        next(lane ^ offset for offset in same_bank_offsets if span.add_vector(lane ^ offset))
        for lane in previous[:lane_bits]
    ]
    warps = [vector for vector in reversed(previous) if span.add_vector(vector)]
    return [*lanes, *warps, *register_vectors]


def _sort_by_address(vectors: Sequence[int]) -> list[int]:
    """Return the reduced echelon basis of `vectors`, in ascending order."""
    reduced: list[int] = []
    for vector in vectors:
        for other in reduced:
            vector = min(vector, vector ^ other)
        reduced = [*(min(other, other ^ vector) for other in reduced), vector]
    return sorted(reduced)


def _pop_updates(
    pending: list[Update], predicate: Callable[[Update, list[Update]], bool]
) -> list[Update]:
    """Remove and return the updates that satisfy `predicate` and commute with all skipped ones.

    `pending` is a stack, whose last element executes first.
    """
    selected: list[Update] = []
    skipped: list[Update] = []
    skipped_masks, skipped_functionals = Basis(), Basis()
    while pending and len(skipped) < _MAX_SKIP_COUNT:
        update = pending.pop()
        functionals = update.get_functionals()
        if (
            not project_functional(update.partner_mask, skipped_functionals.vectors)
            and not any(
                project_functional(functional, skipped_masks.vectors) for functional in functionals
            )
            and predicate(update, selected)
        ):
            selected.append(update)
            continue
        skipped.append(update)
        skipped_masks.add_vector(update.partner_mask)
        for functional in functionals:
            skipped_functionals.add_vector(functional)
    pending += reversed(skipped)
    return selected


def _schedule_passes(pending: list[Update], layout: list[int], shape: TileShape) -> list[Pass]:
    passes = []
    while pending:
        pairs: list[Update] = []

        def fits_pass(update: Update, _: list[Update], pairs: list[Update] = pairs) -> bool:
            masks = [pair.partner_mask for pair in pairs]
            if not update.partner_mask:  # A phase executes before the pair updates.
                return not any(
                    project_functional(functional, masks) for functional in update.get_functionals()
                )
            # All pairs of one thread must have the same orientation.
            if (
                len(pairs) == shape.register_bits
                or project_functional(update.functional, masks)
                or project_functional(update.partner_mask, [pair.functional for pair in pairs])
            ):
                return False
            pairs.append(update)
            return True

        phases = [update for update in _pop_updates(pending, fits_pass) if not update.partner_mask]
        conditions = [(project_functional(pair.functional, layout), 0) for pair in pairs]
        solution = solve_parity_conditions(conditions, shape.tile_bits)
        assert solution is not None  # The system is homogeneous.
        vectors = [pair.partner_mask for pair in pairs]
        for coordinates in solution[1][::-1][: shape.register_bits - len(pairs)]:
            vectors.append(0)
            for bit, vector in enumerate(layout):
                vectors[-1] ^= vector * (coordinates >> bit & 1)
        passes.append(Pass(phases, pairs, vectors))
    return passes
