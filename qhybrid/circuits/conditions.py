"""Evaluation of the condition of an `if_test` on the values of classical bits."""

import operator
from collections.abc import Mapping
from typing import Any

from qiskit.circuit import ClassicalRegister, Clbit
from qiskit.circuit.classical import expr, types

from qhybrid.errors import InputError

_BINARY_OPERATORS = {
    **dict.fromkeys(("BIT_AND", "LOGIC_AND"), operator.and_),
    **dict.fromkeys(("BIT_OR", "LOGIC_OR"), operator.or_),
    **{"BIT_XOR": operator.xor, "EQUAL": operator.eq, "NOT_EQUAL": operator.ne},
    **{"LESS": operator.lt, "LESS_EQUAL": operator.le},
    **{"GREATER": operator.gt, "GREATER_EQUAL": operator.ge},
}


def convert_to_expression(condition: Any) -> expr.Expr:
    """Return `condition`, which may be a (bit or register, value) pair, as an expression."""
    if isinstance(condition, expr.Expr):
        return condition
    target, value = condition
    return expr.equal(target, bool(value) if isinstance(target, Clbit) else int(value))


def find_condition_bits(condition: expr.Expr) -> list[Clbit]:
    """Return the bits that `condition` reads.

    Raises:
        InputError: `condition` reads a classical variable.
    """
    bits: list[Clbit] = []
    for variable in expr.iter_vars(condition):
        if not isinstance(variable.var, Clbit | ClassicalRegister):
            raise InputError(
                f"Expected a condition on measured bits, got the variable `{variable.name}`."
            )
        bits += [variable.var] if isinstance(variable.var, Clbit) else variable.var
    return list(dict.fromkeys(bits))


def evaluate_condition(node: Any, values: Mapping[Clbit, int]) -> int:
    """Return the value of the expression `node`. A bit that is not in `values` is 0.

    Raises:
        InputError: `node` has an operator other than logical, bitwise and comparison operators.
    """
    if isinstance(node, expr.Value):
        return int(node.value)
    if isinstance(node, expr.Var):
        bits = [node.var] if isinstance(node.var, Clbit) else node.var
        return sum(values.get(bit, 0) << index for index, bit in enumerate(bits))
    if isinstance(node, expr.Index):
        return evaluate_condition(node.target, values) >> evaluate_condition(node.index, values) & 1
    if isinstance(node, expr.Binary) and node.op.name in _BINARY_OPERATORS:
        operands = evaluate_condition(node.left, values), evaluate_condition(node.right, values)
        return int(_BINARY_OPERATORS[node.op.name](*operands))
    is_negation = isinstance(node, expr.Unary) and node.op.name in ("BIT_NOT", "LOGIC_NOT")
    if is_negation or isinstance(node, expr.Cast):
        value = evaluate_condition(node.operand, values)
        if isinstance(node.type, types.Uint):
            return (~value if is_negation else value) % 2**node.type.width
        return int(bool(value) != is_negation)
    raise InputError(
        f"Expected logical, bitwise and comparison operators in a condition, got {node}."
    )
