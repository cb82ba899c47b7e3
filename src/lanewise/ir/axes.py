"""Finds which axis of the grid runs along memory, so that neighbouring lanes can be laid on it."""

from __future__ import annotations

from lanewise.ir import builtins
from lanewise.ir.analysis import address_values
from lanewise.ir.evaluate import evaluate
from lanewise.ir.nodes import Constant, Function, Loop, Op, Parameter, Region, Value, incoming
from lanewise.ir.speculation import Speculation

_LOOP_WEIGHT = 16
_NEAR = 4  # in elements


def axis_order(function: Function, speculation: Speculation, extents: list[int]) -> tuple[int, ...]:
    """The axis along which accesses are cheapest, then the others by how far they move through memory.

    `extents` has a length for each axis to be ordered, and a short axis has to be that much cheaper.
    """
    axes = [axis for axis, extent in enumerate(extents) if extent > 1]
    if len(axes) > 1:
        probe = _Probe(function, speculation)
        steps = {axis: probe.steps(axis) for axis in axes}
        first = min(axes, key=lambda axis: (1 + sum(_cost(*step) for step in steps[axis])) / extents[axis])
        axes.sort(
            key=lambda axis: (axis != first, sum(weight * abs(step) for _, weight, step in steps[axis]))
        )
    return (*axes, *(axis for axis in range(len(extents)) if axis not in axes))


def transposes(function: Function, speculation: Speculation, along: int, across: int) -> bool:
    """Whether some access jumps about along one axis, and runs through memory across it."""
    probe = _Probe(function, speculation)
    return any(
        abs(jump) > _NEAR * op.attribute.size >= abs(step) > 0
        for (op, _, jump), (_, _, step) in zip(probe.steps(along), probe.steps(across), strict=True)
    )


def _cost(op: Op, weight: int, step: int) -> float:
    size = op.attribute.size
    relative = 0.5 if step == 0 else 1 if abs(step) == size else 2 if abs(step) <= _NEAR * size else 8
    return weight * relative * (1 if op.name == "load" else 1.5)


class _Probe:
    """Runs the address arithmetic for neighbouring threads of the launch at hand."""

    def __init__(self, function: Function, speculation: Speculation) -> None:
        self.function = function
        self.block = speculation.block
        self.addresses = address_values(function)
        self.sources = incoming(function.body)
        self.middle = [(speculation.signature.grid(axis).read(self.block) - 1) // 2 for axis in range(3)]
        self.here = self.offsets(None)

    def steps(self, axis: int) -> list[tuple[Op, int, int]]:
        """Each access, with its weight and the bytes that it moves for one step along an axis."""
        return [(op, weight, at - self.here[op][1]) for op, (weight, at) in self.offsets(axis).items()]

    def offsets(self, stepped: int | None) -> dict[Op, tuple[int, int]]:
        known: dict[Value, Constant] = {}
        found: dict[Op, tuple[int, int]] = {}

        def number(value: Value) -> Constant:
            while value in self.sources:
                value = self.sources[value][0]
            if isinstance(value, Parameter):
                return Constant(value.type, value.read(self.block))
            return value if isinstance(value, Constant) else known.get(value) or Constant(value.type, 0)

        def visit(region: Region, weight: int) -> None:
            for statement in region:
                if not isinstance(statement, Op):
                    for inner in getattr(statement, "regions", ()):
                        visit(inner, weight * (_LOOP_WEIGHT if isinstance(statement, Loop) else 1))
                    continue
                if (
                    statement.name in builtins.ACCESSES
                    and getattr(statement.operands[0], "space", "") != "thread"
                ):
                    found[statement] = weight, number(statement.operands[1]).value
                for result in self.addresses.intersection(statement.results):
                    known[result] = guess(statement, result)

        def guess(op: Op, result: Value) -> Constant:
            if op.name in ("position", "local_position"):
                start = self.middle[op.attribute] if op.name == "position" else 0
                return Constant(result.type, start + (op.attribute == stepped))
            operands = [number(operand) for operand in op.operands[op.name in builtins.ACCESSES :]]
            folded = op.name in builtins.PURE and operands and evaluate(op.name, operands, result.type)
            # What is read from memory stands as a large number that changes wildly with its address.
            return folded or Constant(result.type, 1000 + hash(tuple(each.bits for each in operands)) % 997)

        visit(self.function.body, 1)
        return found
