"""Checking OpenQASM against the size limits before an importer expands any of it."""

import re
from collections import Counter
from typing import Any

from openqasm3 import ast
from openqasm3.visitor import QASMVisitor

from qhybrid.circuits.limits import GATES_PER_CONTROL, MAX_GATES, check_bit_count, check_expansion
from qhybrid.circuits.qasm_importer_adapter import ConstantEvaluator

_QASM2_STATEMENT = re.compile(r"\s*(?:gate\s+(\w+)[^{;]*\{([^}]*)\}?|([^;]*);?)")
_QASM2_REGISTER = re.compile(r"([qc])reg\s+(\w+)\s*\[\s*(\d+)")
_QASM2_GATE_NAME = re.compile(r"\s*(?:if\s*\([^)]*\)\s*)?(\w*)")
_QASM2_UNINDEXED_NAME = re.compile(r"\b\w++(?!\s*\[)")


class _SizeCounter:
    """Running totals of a program, which raise `ValueError` when one exceeds its limit."""

    def __init__(self) -> None:
        self.register_sizes: dict[str, int] = {}
        self.definitions: dict[str, tuple[int, int]] = {}  # name: (gate count, nesting depth)
        self.bit_counts: Counter[str] = Counter()
        self.gate_count = 0

    def add_register(self, name: str, size: int, kind: str) -> None:
        self.register_sizes[name] = size
        self.bit_counts[kind] += max(size, 0)
        check_bit_count(self.bit_counts[kind], kind)

    def add_definition(self, name: str, calls: list[tuple[int, int]]) -> None:
        """Record a gate whose body is `calls`, each with its gate count and nesting depth."""
        gate_count = 1 + sum(count for count, _ in calls)
        nesting_depth = 1 + max((depth for _, depth in calls), default=0)
        check_expansion(gate_count, nesting_depth)
        self.definitions[name] = gate_count, nesting_depth

    def get_gate_size(self, name: str) -> tuple[int, int]:
        return self.definitions.get(name, (1, 0))

    def add_gates(self, gate_count: int) -> None:
        self.gate_count += gate_count
        check_expansion(self.gate_count)


def check_qasm2_size(code: str) -> None:
    """Raise `ValueError` if OpenQASM 2 `code`, without comments, exceeds a limit."""
    counter = _SizeCounter()

    def get_call_size(statement: str) -> tuple[int, int]:
        return counter.get_gate_size(_QASM2_GATE_NAME.match(statement)[1])  # type: ignore[index]

    for match in _QASM2_STATEMENT.finditer(code):
        gate_name, body, statement = match.groups()
        if gate_name:
            calls = [get_call_size(call) for call in body.split(";") if call.strip()]
            counter.add_definition(gate_name, calls)
        elif register := _QASM2_REGISTER.match(statement):
            kind = "qubits" if register[1] == "q" else "classical bits"
            counter.add_register(register[2], int(register[3]), kind)
        elif names := _QASM2_UNINDEXED_NAME.findall(statement):
            width = max(counter.register_sizes.get(name, 1) for name in names)
            counter.add_gates(width * get_call_size(statement)[0])


def check_qasm3_size(program: ast.Program) -> None:
    """Raise `ValueError` if `program` exceeds a limit."""
    _SizeVisitor().visit(program)


class _SizeVisitor(QASMVisitor):
    def __init__(self) -> None:
        self._counter = _SizeCounter()
        self._definition_counter = _SizeCounter()
        self._evaluator = ConstantEvaluator()

    def visit_QubitDeclaration(self, node: ast.QubitDeclaration) -> None:
        self._counter.add_register(node.qubit.name, self._evaluate_count(node.size), "qubits")

    def visit_ClassicalDeclaration(self, node: ast.ClassicalDeclaration) -> None:
        if isinstance(node.type, ast.BitType):
            size = self._evaluate_count(node.type.size)
            self._counter.add_register(node.identifier.name, size, "classical bits")

    def visit_AliasStatement(self, node: ast.AliasStatement) -> None:
        width = self._get_operand_width(node.value)
        self._counter.register_sizes[node.target.name] = width
        self._counter.add_gates(width)  # The importer builds a register of that size.

    def visit_QuantumGateDefinition(self, node: ast.QuantumGateDefinition) -> None:
        calls = [self._get_call_size(statement) for statement in node.body]
        self._counter.add_definition(node.name.name, calls)
        # The importer expands every definition once, even if it is never called.
        self._definition_counter.add_gates(sum(count for count, depth in calls if depth))

    def visit_QuantumGate(self, node: Any) -> None:
        operands = node.qubits if isinstance(node.qubits, list) else [node.qubits]
        width = max(
            map(self._get_operand_width, operands), default=self._counter.bit_counts["qubits"]
        )
        self._counter.add_gates(max(width, 1) * self._get_call_size(node)[0])

    visit_QuantumBarrier = visit_QuantumReset = visit_DelayInstruction = visit_QuantumGate

    def visit_QuantumPhase(self, node: ast.QuantumPhase) -> None:
        if node.qubits or node.modifiers:
            self.visit_QuantumGate(node)

    def visit_QuantumMeasurement(self, node: ast.QuantumMeasurement) -> None:
        self._counter.add_gates(self._get_operand_width(node.qubit))

    def _get_call_size(self, node: Any) -> tuple[int, int]:
        """Return the estimated gate count and the nesting depth of one application of a gate."""
        gate_count, nesting_depth = 1, 0
        if isinstance(node, ast.QuantumGate):
            gate_count, nesting_depth = self._counter.get_gate_size(node.name.name)
        if nesting_depth:  # Each argument is substituted into every gate of the definition.
            gate_count *= max([1, *map(_count_parameters, node.arguments)])
        for modifier in getattr(node, "modifiers", ()):
            if modifier.modifier is ast.GateModifierName.pow:  # Qiskit builds the gate's matrix.
                gate_count += 4 ** min(len(node.qubits), MAX_GATES.bit_length())
            elif modifier.modifier is not ast.GateModifierName.inv:
                gate_count *= GATES_PER_CONTROL * self._evaluate_count(modifier.argument)
            check_expansion(gate_count)
        return gate_count, nesting_depth

    def _get_operand_width(self, node: Any) -> int:
        """Return an upper bound on the number of bits in an operand."""
        if isinstance(node, ast.Concatenation):
            return self._get_operand_width(node.lhs) + self._get_operand_width(node.rhs)
        if isinstance(node, ast.Identifier):
            if node.name.startswith("$"):  # Physical qubit n implies all those below it.
                check_bit_count(int(node.name[1:]) + 1, "qubits")
            return self._counter.register_sizes.get(node.name, 1)
        register: ast.Expression
        if isinstance(node, ast.IndexedIdentifier):
            register, index = node.name, node.indices[-1]
        elif isinstance(node, ast.IndexExpression):
            register, index = node.collection, node.index
        else:
            return 1
        if isinstance(index, ast.DiscreteSet):
            return len(index.values)
        return self._get_operand_width(register) if isinstance(index[0], ast.RangeDefinition) else 1

    def _evaluate_count(self, node: ast.Expression | None) -> int:
        """Return a constant size. The importer reports one that is not a positive integer."""
        value = 1 if node is None else self._evaluator.evaluate(node)
        return max(value, 1) if isinstance(value, int) else 1


def _count_parameters(node: Any) -> int:
    """Count the occurrences of parameters in an angle expression."""
    if isinstance(node, ast.Identifier):
        return node.name not in ("pi", "π", "tau", "τ", "euler", "ℇ")
    if isinstance(node, ast.BinaryExpression):
        return _count_parameters(node.lhs) + _count_parameters(node.rhs)
    if isinstance(node, ast.UnaryExpression):
        return _count_parameters(node.expression)
    return sum(map(_count_parameters, node.arguments)) if isinstance(node, ast.FunctionCall) else 0
