"""The columns of the integer tables that the kernels interpret.

A `*_start` column and its `*_stop` column are a half-open range of rows of another table. A
`pattern` has one bit for each amplitude of a thread.
"""

import numpy as np

EXPRESSION_BLOCK_SIZE = 128
PARAMETER = -1
"""The opcode of a block of inputs and weights."""


def _define_table(*names: str, **widths: int) -> np.dtype:
    arrays = [(name, np.int64, (width,)) for name, width in widths.items()]
    return np.dtype([*((name, np.int64) for name in names), *arrays])


# Nodes with one opcode that do not depend on each other. `max_edge_count` is their largest fan-out.
BLOCK_COLUMNS = _define_table("opcode", "node_start", "node_stop", "max_edge_count")
# An edge is one use of a slot. It holds that use's contribution to the slot's gradient.
NODE_COLUMNS = _define_table(
    "slot", "left_slot", "right_slot", "edge_start", "edge_stop", "left_edge", "right_edge"
)
ROTATION_COLUMNS = _define_table("axis", "angle_slot", "factor", "edge")
UPDATE_COLUMNS = _define_table(
    "functional", "control_start", "control_stop", "rotation_start", "rotation_stop"
)
CONTROL_COLUMNS = _define_table("functional", "pattern")
# An amplitude's `source` is its index in the previous layout. That and its row are each the XOR
# of a lane's entry, a warp's entry, and one vector for each bit of its register index.
PASS_COLUMNS = _define_table(
    "phase_start",
    "pair_start",
    "pair_stop",
    register_sources=4,
    register_rows=4,
    lane_sources=32,
    lane_rows=32,
    warp_sources=16,
    warp_rows=16,
)
# One stage of one light cone. Its last pass in each direction restores the memory layout.
STAGE_COLUMNS = _define_table(
    "forward_start", "backward_start", "pass_count", "amplitude_start", tile_vectors=32
)
CONE_COLUMNS = _define_table("term_start", "term_stop")
TERM_COLUMNS = _define_table("partner_mask", "sign_mask", "pattern", "is_imaginary", "output_index")
