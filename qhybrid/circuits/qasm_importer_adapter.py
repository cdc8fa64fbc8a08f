"""Adapter for the private API of `qiskit_qasm3_import`, which corrects its handling of angles.

Unmodified, the importer binds a custom gate's arguments to its parameters in alphabetical order,
evaluates the angle `1/2` as 0, and rejects products and functions that Qiskit's exporter writes.
"""

import operator
from typing import Any

import numpy as np
from openqasm3 import ast
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterExpression
from qiskit_qasm3_import.converter import ConvertVisitor, GateBuilder
from qiskit_qasm3_import.expression import ValueResolver
from qiskit_qasm3_import.state import State

_BINARY_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
}
_FUNCTIONS = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "abs", "sign")
_FUNCTION_ALIASES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}


def convert_program(program: ast.Program) -> QuantumCircuit:
    """Convert an OpenQASM 3 syntax tree to a circuit."""
    return _CorrectedImporter().convert(program).circuit


class ConstantEvaluator:
    """Evaluates constant expressions, such as register sizes, as the importer does."""

    def __init__(self) -> None:
        self._resolver = ValueResolver(State(), strict=True)

    def evaluate(self, expression: ast.Expression) -> object:
        """Return the Python value of `expression`."""
        return self._resolver.resolve(expression)[0]


class _CorrectedImporter(ConvertVisitor):
    def _resolve_angle(self, node: ast.Expression, context: Any) -> Any:
        if isinstance(node, ast.BinaryExpression) and node.op.name in _BINARY_OPERATORS:
            left, right = (
                self._resolve_angle(operand, context) for operand in (node.lhs, node.rhs)
            )
            return _BINARY_OPERATORS[node.op.name](left, right)
        if isinstance(node, ast.UnaryExpression) and node.op.name == "-":
            return -self._resolve_angle(node.expression, context)
        if isinstance(node, ast.FunctionCall) and len(node.arguments) == 1:
            name = _FUNCTION_ALIASES.get(node.name.name, node.name.name)
            value = self._resolve_angle(node.arguments[0], context)
            if name == "sqrt":
                return value**0.5
            if name in _FUNCTIONS:
                is_symbolic = isinstance(value, ParameterExpression)
                return getattr(value, name)() if is_symbolic else float(getattr(np, name)(value))
        value = super()._resolve_angle(node, context)
        return float(value) if isinstance(value, int) else value

    def _resolve_constant_float(self, node: ast.Expression, context: Any) -> float:
        return float(self._resolve_angle(node, context))

    def _define_gate(self, name: str, builder: Any, *arguments: Any) -> Any:
        if not isinstance(builder, GateBuilder):
            return super()._define_gate(name, builder, *arguments)
        body, parameter_names = (
            builder._definition,
            [argument.name for argument in arguments[2].arguments],
        )

        def build_gate(*values: Any) -> Gate:
            if len(values) != len(parameter_names):
                raise ValueError(f"`{name}` takes {len(parameter_names)} angles, got {len(values)}")
            values_by_name = dict(zip(parameter_names, values, strict=True))
            gate = Gate(name, body.num_qubits, list(values))
            gate.definition = body.assign_parameters(
                {p: values_by_name[p.name] for p in body.parameters}
            )
            return gate

        return super()._define_gate(name, build_gate, *arguments)

    def visit_ForInLoop(self, node: Any, context: Any) -> Any:
        raise ValueError(f"the loop on line {node.span.start_line} must be unrolled")
