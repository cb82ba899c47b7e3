"""Moves float64 work on launch constants to the host, and passes integers no wider than they are read."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.source.host import Calculation, Operand, Step
from lanewise.ir import builtins
from lanewise.ir.nodes import Constant, Function, Op, Parameter, Value, operations, uses, walk
from lanewise.ir.passes.rewriter import Rewriter, simplify
from lanewise.ir.signature import Signature
from lanewise.ir.types import BOOL, F64, U32, Type

_MAX_CHOICES = 8


def hoist(function: Function, signature: Signature) -> tuple[Function, Calculation]:
    """The calculation's results become parameters that follow the launch block and the tag."""
    function = simplify(_Distributor().run(function))
    known: set[Value] = set()
    hoisted: set[Value] = set()
    for op in operations(function.body):
        if op.name in builtins.PURE and op.operands:
            (result,) = op.results
            if all(isinstance(value, (Constant, Parameter)) or value in known for value in op.operands):
                known.add(result)
                if any(value.type is F64 or value in hoisted for value in (result, *op.operands)):
                    hoisted.add(result)
    wanted = {
        value: None
        for statement in walk(function.body)
        if not (isinstance(statement, Op) and hoisted.intersection(statement.results))
        for value in uses(statement)
        if value in hoisted
    }
    calculation = _calculation(function, list(wanted))
    places = {value: signature.size + 8 * (1 + index) for index, value in enumerate(wanted)}
    return _Hoister(places).run(function), calculation


def _calculation(function: Function, outputs: list[Value]) -> Calculation:
    needed = set(outputs)
    ops = []
    for op in reversed(list(operations(function.body))):
        if needed.intersection(op.results):
            ops.append(op)
            needed.update(op.operands)
    numbers = {op.results[0]: index for index, op in enumerate(reversed(ops))}

    def operand(value: Value) -> Operand:
        return value if isinstance(value, (Constant, Parameter)) else numbers[value]

    steps = tuple(Step(op.name, tuple(map(operand, op.operands)), op.results[0].type) for op in reversed(ops))
    inputs = {each: None for step in steps for each in step.operands if isinstance(each, Parameter)}
    return Calculation(steps, tuple(inputs), tuple(numbers[value] for value in outputs))


class _Distributor(Rewriter):
    """Casts the arms of a float64 choice in place of its result, since the host may know both."""

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.name == "cast" and operands[0].type is F64:
            return (self.converted(operands[0], op.results[0].type, _MAX_CHOICES),)
        return super().operation(op, operands)

    def converted(self, value: Value, type: Type, depth: int) -> Value:
        match value.op:
            case Op("select", (condition, a, b)) if depth:
                return self.select(condition, *(self.converted(arm, type, depth - 1) for arm in (a, b)))
        return self.cast(value, type)


class _Hoister(Rewriter):
    def __init__(self, places: dict[Value, int]) -> None:
        super().__init__()
        self.places = places

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        result = op.results[0] if op.results else None
        if result in self.places:
            name = f"line {op.location.line}"
            if result.type is BOOL:
                return (self.cast(Parameter(U32, self.places[result], name), BOOL),)
            return (Parameter(result.type, self.places[result], name),)
        match op.name, operands:
            case "cast", (Parameter() as whole,) if (
                whole.type.is_integer and result and result.type.is_integer
            ):
                if 4 == result.type.size <= whole.type.size:
                    return (Parameter(result.type, whole.offset, whole.name),)
        return super().operation(op, operands)
