"""Chooses how threads are laid on vector lanes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from lanewise.backends.cpu.abi import SIMD_WIDTH
from lanewise.ir import builtins
from lanewise.ir.analysis import address_values, needs_group
from lanewise.ir.evaluate import evaluate
from lanewise.ir.nodes import (
    Constant,
    Function,
    Loop,
    Op,
    Parameter,
    Region,
    Value,
    incoming,
    operations,
    walk,
)
from lanewise.ir.speculation import Speculation

# An axis shorter than this leaves too many lanes idle to be chosen lightly.
_SHORT = 16
_LOOP_WEIGHT = 16


@dataclass(frozen=True)
class Layout:
    """A gang is `width` threads, side by side along `axes[0]`. The other `axes` follow, inner first.

    Without a `group`, a unit of work is one gang. With one, it is a group; and if `flat`, gangs run on from
    one row of the group into the next, as SIMD groups have to.
    """

    width: int
    axes: tuple[int, ...]
    group: tuple[int, ...] | None = None
    flat: bool = False

    @property
    def tile(self) -> tuple[int, int, int]:
        x, y, z = self.group or (self.width if axis == self.axes[0] else 1 for axis in range(3))
        return x, y, z

    @property
    def gangs(self) -> int:
        """The number of gangs in a unit."""
        row = math.prod(self.tile) if self.flat else self.tile[self.axes[0]]
        return -(-row // self.width) * (math.prod(self.tile) // row)

    def varies(self, op: Op) -> bool:
        """Whether an operation of the kernel gives each lane its own result, whatever its operands."""
        if op.name in ("position", "local_position"):
            return self.width > 1 and (self.flat or op.attribute == self.axes[0])
        return op.name == "lane" or (op.name == "load" and getattr(op.operands[0], "space", "") == "thread")


def choose_layout(function: Function, speculation: Speculation, vector_bytes: int) -> Layout:
    signature = speculation.signature
    uses_simd = any(op.name in builtins.SIMD or op.name == "lane" for op in operations(function.body))
    if not uses_simd and not needs_group(function):
        grid = [signature.grid(axis) for axis in range(3)]
        rank = 3
        while rank > 1 and speculation.is_within(grid[rank - 1], 1, 1):
            rank -= 1
        extents = [
            p.read(speculation.block) if speculation.is_within(p, 1, _SHORT - 1) else _SHORT
            for p in grid[:rank]
            if rank > 1
        ]
        return Layout(
            _free_width(function, vector_bytes), _axis_order(function, speculation, extents or [_SHORT])
        )
    group = tuple(speculation.pin(signature.group(axis)) for axis in range(3))
    if uses_simd:
        return Layout(
            SIMD_WIDTH, (0, 1, 2), group, flat=group[0] % SIMD_WIDTH != 0 and group[0] < math.prod(group)
        )
    axes = _axis_order(function, speculation, [min(extent, _SHORT) for extent in group])
    row = group[axes[0]]
    width = (
        SIMD_WIDTH // 2
        if row % SIMD_WIDTH == SIMD_WIDTH // 2
        else min(SIMD_WIDTH, 1 << (row - 1).bit_length())
    )
    return Layout(width, axes, group)


def _free_width(function: Function, vector_bytes: int) -> int:
    """Two vectors of floats hide most latency. A loop is one long chain, and gains from four."""
    loops = [statement for statement in walk(function.body) if isinstance(statement, Loop)]
    carried = max(
        (sum(p.type.size for p in loop.head.parameters if p.type.is_float) for loop in loops), default=0
    )
    return max(8, vector_bytes if 0 < carried <= 8 else vector_bytes // 2)


def _axis_order(function: Function, speculation: Speculation, extents: list[int]) -> tuple[int, ...]:
    """The axis along which accesses are cheapest, then the others by how far they move through memory."""
    axes = [axis for axis, extent in enumerate(extents) if extent > 1]
    if len(axes) > 1:
        probe = _Probe(function, speculation)
        steps = {axis: probe.steps(axis) for axis in axes}
        first = min(axes, key=lambda axis: (1 + sum(_cost(*step) for step in steps[axis])) / extents[axis])
        axes.sort(
            key=lambda axis: (axis != first, sum(weight * abs(step) for _, weight, step in steps[axis]))
        )
    return (*axes, *(axis for axis in range(len(extents)) if axis not in axes))


def _cost(op: Op, weight: int, step: int) -> float:
    size = op.attribute.size
    relative = 0.5 if step == 0 else 1 if abs(step) == size else 2 if abs(step) <= 4 * size else 8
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
