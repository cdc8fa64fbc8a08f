"""Slot values and their gradients without a circuit, from the compiled expression kernel."""

from collections.abc import Sequence

import numpy as np

from qhybrid.compiler import ExpressionTable
from qhybrid.engines.cpu.kernels.expressions import run_expressions
from qhybrid.engines.cpu.kernels.numba_adapter import VECTOR_BYTES


def compute_slot_values(
    table: ExpressionTable, slots: np.ndarray, inputs: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the float64 values (batch, slots) for `inputs` (batch, inputs) and `weights`."""
    values = np.empty((len(inputs), len(slots)))
    _call_kernel(table, slots, inputs, weights, (values, np.empty((0, 0))))
    return values


def compute_parameter_gradients(
    table: ExpressionTable,
    slots: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    slot_gradients: np.ndarray,
) -> np.ndarray:
    """Backpropagate `slot_gradients` (batch, slots) to float64 (batch, inputs + weights)."""
    gradients = np.empty((len(inputs), inputs.shape[1] + len(weights)))
    slot_gradients = np.ascontiguousarray(slot_gradients, np.float64)
    _call_kernel(table, slots, inputs, weights, (slot_gradients, gradients))
    return gradients


def _call_kernel(
    table: ExpressionTable,
    slots: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    arrays: Sequence[np.ndarray],
) -> None:
    buffers = np.empty((2, len(table.is_angle), 2, VECTOR_BYTES // 8))
    inputs, weights = inputs.astype(np.float64), weights.astype(np.float64)
    run_expressions(table, inputs, weights, slots, *arrays, *buffers)
