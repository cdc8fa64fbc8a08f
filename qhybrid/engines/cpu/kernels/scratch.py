"""The layout of one thread's scratch buffer, an array (rows, 2, lanes)."""

import numpy as np

from qhybrid.compiler import ExpressionTable, FusedProgram, WalshSeries
from qhybrid.engines.cpu.kernels.diagonals import FIXED_WORKSPACE_ROWS
from qhybrid.engines.cpu.kernels.numba_adapter import compile_internal

# Keeps a row of the state and the same row of its adjoint out of the same cache set.
_PADDING_ROW_COUNT = 17


def count_scratch_rows(fused: FusedProgram, output_count: int) -> int:
    """Return the number of rows that a buffer needs for any subcircuit of `fused`."""
    state_rows = int(fused.program.subcircuits["row_count"].max(initial=1)) + _PADDING_ROW_COUNT
    workspace_rows = FIXED_WORKSPACE_ROWS + len(fused.series.terms)
    return 2 * len(fused.expressions.is_angle) + output_count + workspace_rows + 2 * state_rows


@compile_internal
def locate_scratch_parts(
    buffer: np.ndarray, table: ExpressionTable, series: WalshSeries, output_count: int
) -> tuple[int, int, int, int, int]:
    """Return the first rows of the half angles, outputs, workspace, state and adjoint.

    The slots start at row 0.
    """
    slot_count = len(table.is_angle)
    workspace = 2 * slot_count + output_count
    state = workspace + FIXED_WORKSPACE_ROWS + len(series.terms)
    return slot_count, 2 * slot_count, workspace, state, (state + len(buffer)) // 2
