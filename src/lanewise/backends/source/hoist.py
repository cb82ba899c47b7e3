"""Moves float64 work on launch constants to the host, and passes integers no wider than they are read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.backends.source.host import Calculation, Step
from lanewise.ir import builtins
from lanewise.ir.nodes import Constant, Function, Op, Parameter, Value, operations, uses, walk
from lanewise.ir.passes.rewriter import Rewriter, simplify
from lanewise.ir.signature import Signature
from lanewise.ir.types import BOOL, F64, U32, Type

_MAX_CHOICES = 8


def hoist(function: Function, signature: Signature) -> tuple[Function, Calculation]:
    """The calculation's results become parameters that follow the launch block and the tag."""
    function = simplify(_Distributor().run(function))
    steps: dict[Step, int] = {}
    numbers: dict[Value, int] = {}
    hoisted: set[Value] = set()
    for op in operations(function.body):
        operands = [
            each if isinstance(each, (Constant, Parameter)) else numbers.get(each) for each in op.operands
        ]
        known = tuple(each for each in operands if each is not None)
        if op.name in builtins.PURE and 0 < len(known) == len(operands):
            (result,) = op.results
            numbers[result] = steps.setdefault(Step(op.name, known, result.type), len(steps))
            if any(value.type is F64 or value in hoisted for value in (result, *op.operands)):
                hoisted.add(result)
    wanted = [
        value
        for statement in walk(function.body)
        if not (isinstance(statement, Op) and hoisted.intersection(statement.results))
        for value in uses(statement)
        if value in hoisted
    ]
    outputs = list(dict.fromkeys(numbers[value] for value in wanted))
    places = {value: signature.size + 8 * (1 + outputs.index(numbers[value])) for value in wanted}
    return _Hoister(places).run(function), _calculation(list(steps), outputs)


def _calculation(steps: list[Step], outputs: list[int]) -> Calculation:
    """Only the steps that the outputs need, numbered afresh."""
    needed = set(outputs)
    for index in reversed(range(len(steps))):
        if index in needed:
            needed.update(each for each in steps[index].operands if isinstance(each, int))
    numbers = {old: new for new, old in enumerate(sorted(needed))}
    kept = tuple(
        replace(
            steps[old], operands=tuple(numbers[x] if isinstance(x, int) else x for x in steps[old].operands)
        )
        for old in numbers
    )
    inputs = {each: None for step in kept for each in step.operands if isinstance(each, Parameter)}
    return Calculation(kept, tuple(inputs), tuple(numbers[old] for old in outputs))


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
