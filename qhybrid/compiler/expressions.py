"""Parameter expressions as a table of arithmetic nodes.

Every value has an index called its slot: the inputs come first, then the weights, then the nodes.
A node's operands have lower slots than the node.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.circuit.parameterexpression import op_code_to_method

from qhybrid.compiler.tables import define_columns, freeze_arrays
from qhybrid.errors import InputError

# Opcodes.
CONSTANT, ADD, SUB, MUL, DIV, POW, SIN, COS, TAN, ASIN, ACOS, ATAN, EXP, LOG, ABS, SIGN = range(16)

NODE_COLUMNS = define_columns("opcode", "left_slot", "right_slot")

_UNARY_OPCODES = {
    "sin": SIN,
    "cos": COS,
    "tan": TAN,
    "arcsin": ASIN,
    "arccos": ACOS,
    "arctan": ATAN,
    "exp": EXP,
    "log": LOG,
    "abs": ABS,
    "sign": SIGN,
}
_BINARY_OPCODES = {
    "__add__": ADD,
    "__sub__": SUB,
    "__mul__": MUL,
    "__truediv__": DIV,
    "__pow__": POW,
}
_REFLECTED_OPCODES = {"__rsub__": SUB, "__rtruediv__": DIV, "__rpow__": POW}


class ExpressionTable(NamedTuple):
    """The read-only definition of every slot.

    Attributes:
        nodes: (nodes,) with `NODE_COLUMNS`. A unary node has its operand in both slots.
        constants: (nodes,), the value of each CONSTANT node.
        depends_on_input: Booleans (slots,), set where the value differs between samples.
        is_angle: Booleans (slots,), set where a kernel needs the sine and cosine of the value.
    """

    nodes: np.ndarray
    constants: np.ndarray
    depends_on_input: np.ndarray
    is_angle: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return freeze_arrays, (ExpressionTable, *self)

    def get_constants(self) -> dict[int, float]:
        """Return the value of each CONSTANT node, keyed by slot."""
        indices = np.flatnonzero(self.nodes["opcode"] == CONSTANT)
        slots = indices + (len(self.is_angle) - len(self.nodes))
        return dict(zip(slots.tolist(), self.constants[indices].tolist(), strict=True))

    def convert_weights_to_inputs(self) -> ExpressionTable:
        """Return the table in which every parameter is an input. Slots are unchanged."""
        dependent = [True] * (len(self.is_angle) - len(self.nodes))
        for opcode, left, right in self.nodes.tolist():
            dependent.append(opcode != CONSTANT and (dependent[left] or dependent[right]))
        flags = np.array(dependent, bool)
        return freeze_arrays(ExpressionTable, self.nodes, self.constants, flags, self.is_angle)


class ExpressionBuilder:
    """Assigns slots to expressions. Equal subexpressions that it is given share one node.

    Args:
        input_count: The number of inputs.
        weight_count: The number of weights.
        parameters: The Qiskit parameters of the inputs and then the weights, if any are used.
    """

    def __init__(
        self, input_count: int, weight_count: int, parameters: Sequence[Parameter] = ()
    ) -> None:
        self._parameter_slots = {parameter: slot for slot, parameter in enumerate(parameters)}
        self._node_slots: dict[tuple[int, float, int], int] = {}
        self._depends_on_input = [True] * input_count + [False] * weight_count
        self._node_fields: list[int] = []  # The rows of `nodes`, concatenated.
        self._constants: list[float] = []

    @classmethod
    def from_table(cls, table: ExpressionTable) -> Self:
        """Return a builder that appends nodes to a copy of `table`."""
        builder = cls(0, 0)
        builder._depends_on_input = table.depends_on_input.tolist()
        builder._node_fields = table.nodes.view(np.int64).tolist()
        builder._constants = table.constants.tolist()
        return builder

    def add_node(self, opcode: int, left: float, right: int) -> int:
        """Return the slot of `opcode` applied to two slots. For CONSTANT, `left` is the value."""
        key, dependent = (opcode, left, right), self._depends_on_input
        if key not in self._node_slots:
            self._node_slots[key] = len(dependent)
            value, left = (left, 0) if opcode == CONSTANT else (0.0, int(left))
            dependent.append(opcode != CONSTANT and (dependent[left] or dependent[right]))
            self._node_fields += opcode, left, right
            self._constants.append(value)
        return self._node_slots[key]

    def define_parameter(self, parameter: Parameter, slot: int) -> None:
        """Make `parameter` stand for the value of `slot` in the expressions added from now on."""
        self._parameter_slots[parameter] = slot

    def add_expression(self, value: ParameterExpression | complex) -> int:
        """Return the slot of a number, a parameter or an expression.

        Raises:
            InputError: `value` has an unknown parameter or function, or a number that is complex
                or not finite.
        """
        if isinstance(value, Parameter):
            if (slot := self._parameter_slots.get(value)) is None:
                raise InputError(
                    f"A gate uses the parameter {value}, which its circuit does not list. QPY "
                    "loses the parameters of annotated gates: decompose them before saving."
                )
            return slot
        if isinstance(value, ParameterExpression) and value.parameters:
            return self._add_postfix_expression(value)
        number = complex(value)
        if number.imag or not math.isfinite(number.real):
            raise InputError(f"Expected finite real numbers in the circuit's angles, got {value}.")
        return self.add_node(CONSTANT, number.real, 0)

    def _add_postfix_expression(self, expression: ParameterExpression) -> int:
        # This is the postfix form that QPY stores. The public alternative, `sympify`, evaluates
        # parameter names as Python, which a circuit from a file must never cause.
        stack: list[int] = []
        for step in expression._qpy_replay:
            operands = (step.lhs, step.rhs)
            stack += [self.add_expression(operand) for operand in operands if operand is not None]
            name = op_code_to_method(step.op)
            if name in _UNARY_OPCODES:
                stack[-1] = self.add_node(_UNARY_OPCODES[name], stack[-1], stack[-1])
            elif name in _BINARY_OPCODES:
                stack[-2:] = [self.add_node(_BINARY_OPCODES[name], stack[-2], stack[-1])]
            elif name in _REFLECTED_OPCODES:
                stack[-2:] = [self.add_node(_REFLECTED_OPCODES[name], stack[-1], stack[-2])]
            elif name != "conjugate":
                raise InputError(f"`{name}` is not supported in the expression {expression}.")
        return stack[-1]

    def add_normalized_vector(self, slots: Sequence[int]) -> list[int]:
        """Return the slots of the vector in `slots` divided by its Euclidean norm."""
        sums = [self.add_node(MUL, slot, slot) for slot in slots]
        while len(sums) > 1:  # Pairwise summation limits the float32 rounding error.
            sums = [self.add_node(ADD, *sums[i : i + 2]) for i in range(0, len(sums), 2)]
        # As norm / norm², an overflow gives NaN, which is detected, instead of a zero state.
        scale = self.add_node(DIV, self.add_node(POW, sums[0], self.add_expression(0.5)), sums[0])
        return [self.add_node(MUL, slot, scale) for slot in slots]

    def build_table(self, angle_slots: Iterable[int] = ()) -> ExpressionTable:
        """Return the table of all nodes added so far, with `is_angle` set at `angle_slots`."""
        is_angle = [False] * len(self._depends_on_input)
        for slot in angle_slots:
            is_angle[slot] = True
        return freeze_arrays(
            ExpressionTable,
            np.array(self._node_fields, np.int64).view(NODE_COLUMNS),
            np.array(self._constants, np.float64),
            np.array(self._depends_on_input, bool),
            np.array(is_angle, bool),
        )


def evaluate_node(opcode: int, left: Any, right: Any) -> Any:
    """Return the value of a node other than CONSTANT, for scalar or array operands.

    This is the one definition of the opcodes: the CPU engine compiles it into its kernels.
    """
    if opcode == ADD:
        return left + right
    if opcode == SUB:
        return left - right
    if opcode == MUL:
        return left * right
    if opcode == DIV:
        return left / right
    if opcode == POW:
        return left**right
    if opcode == SIN:
        return np.sin(left)
    if opcode == COS:
        return np.cos(left)
    if opcode == TAN:
        return np.tan(left)
    if opcode == ASIN:
        return np.arcsin(left)
    if opcode == ACOS:
        return np.arccos(left)
    if opcode == ATAN:
        return np.arctan(left)
    if opcode == EXP:
        return np.exp(left)
    if opcode == LOG:
        return np.log(left)
    if opcode == ABS:
        return np.abs(left)
    return np.sign(left)


def evaluate_expressions(
    table: ExpressionTable, slots: Sequence[int], parameters: np.ndarray
) -> np.ndarray:
    """Evaluate some slots of `table` with NumPy.

    Args:
        table: The expressions.
        slots: The slots to return.
        parameters: The inputs and then the weights of each sample: (samples, parameters).

    Returns:
        Float64 values (samples, slots), which are not finite outside a function's domain.
    """
    values: list[Any] = list(np.asarray(parameters, np.float64).T)
    with np.errstate(all="ignore"):
        for (opcode, left, right), constant in zip(
            table.nodes.tolist(), table.constants, strict=True
        ):
            is_constant = opcode == CONSTANT
            values.append(
                constant if is_constant else evaluate_node(opcode, values[left], values[right])
            )
    result = np.empty((len(parameters), len(slots)))
    for column, slot in enumerate(slots):
        result[:, column] = values[slot]
    return result
