"""The schedule for kernels that use groups.

The spine runs once for the group. Each stretch of code between its barriers becomes a loop over the gangs.
A value that a later stretch needs is computed again if that is cheap, and is saved for each gang otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from lanewise.backends.cpu.layout import Layout
from lanewise.backends.cpu.schedule import ZERO, Scheduler
from lanewise.ir import builtins
from lanewise.ir.analysis import depended_on
from lanewise.ir.nodes import (
    FALSE,
    TRUE,
    Constant,
    Function,
    Jump,
    Label,
    Loop,
    Memory,
    Op,
    Region,
    Statement,
    Undefined,
    Value,
    Variable,
    uses,
    walk,
)
from lanewise.ir.speculation import Speculation
from lanewise.ir.spine import Spine
from lanewise.ir.types import BOOL, I64, U64
from lanewise.ir.uniformity import Uniformity

_MAX_RECOMPUTED = 48


class GroupScheduler(Scheduler):
    def __init__(self, layout: Layout, speculation: Speculation, function: Function) -> None:
        super().__init__(layout, speculation)
        self.spine = Spine(function)
        self.varying = Uniformity(function, layout.varies).varying
        self.copy_count = layout.gangs
        self.group: list[Value] = []
        self.slots: dict[Value, Memory] = {}
        self.in_gang = False
        self.first_lane: Value = ZERO
        self.users: dict[Value, list[Statement]] = {}
        for statement in walk(function.body):
            for value in uses(statement):
                self.users.setdefault(value, []).append(statement)

    def write(self, function: Function) -> None:
        with self.counted(*self.units) as unit:
            self.group = [*self.digits(unit, list(map(self.tiles, range(self.layout.rank)))), ZERO, ZERO][:3]
            self.corner = [
                self.apply("mul", *pair) for pair in zip(self.group, self.layout.tile, strict=True)
            ]
            if self.spine.constructs or any(self.on_spine(statement) for statement in function.body[:-1]):
                self.copy_block(function.body, function.end)
            else:
                with self.each_gang():
                    self.copy = ZERO
                    self.copy_block(function.body, function.end)

    def locate(self, name: str, axis: int) -> Value:
        if name in ("group_position", "local_position"):
            return (self.group if name == "group_position" else self.within)[axis]
        return super().locate(name, axis)

    @contextmanager
    def each_gang(self) -> Iterator[None]:
        layout, size = self.layout, self.layout.tile
        along = layout.axes[0]
        outer, self.values, self.in_gang = self.values, dict(self.values), True
        with self.counted(ZERO, Constant(I64, layout.gangs)) as self.copy:
            if layout.flat:
                index = self.apply("add", self.apply("mul", self.copy, layout.width), self.lane())
                self.within = self.digits(index, size)
            else:
                radices = [-(-size[along] // layout.width), *(size[axis] for axis in layout.axes[1:])]
                while len(radices) > 1 and radices[-1] == 1:
                    radices.pop()
                digits = dict(zip(layout.axes, self.digits(self.copy, radices), strict=False))
                self.within = [digits.get(axis, ZERO) for axis in range(3)]
                self.first_lane = self.apply("mul", digits[along], layout.width)
                self.within[along] = self.apply("add", self.first_lane, self.lane())
            with self.when(reduce(lambda a, b: self.apply("and", a, b), map(self.is_inside, range(3)))):
                yield
        self.values, self.in_gang = outer, False

    def is_inside(self, axis: int) -> Value:
        """Whether a lane is a real thread, and not padding of the gang or of a group at the grid's edge."""
        layout, size = self.layout, self.layout.tile
        limit: Value = Constant(I64, size[axis])
        padded, row = (2, math.prod(size)) if layout.flat else (layout.axes[0], size[layout.axes[0]])
        if not self.speculation.is_multiple(self.grid[axis], size[axis]):
            limit = self.apply("min", self.apply("sub", self.grid[axis], self.corner[axis]), limit)
        elif axis != padded or row % layout.width == 0:
            return TRUE
        if layout.flat or axis != layout.axes[0] or layout.width == 1:
            return self.apply("lt", self.within[axis], limit)
        return self.lanes_below(self.apply("sub", limit, self.first_lane))

    # The spine

    def on_spine(self, statement: Statement) -> bool:
        if isinstance(statement, Op):
            return statement.name in builtins.BARRIERS
        return isinstance(statement, Jump) or statement in self.spine.constructs

    def kept(self, label: Label) -> list[Value]:
        return [
            parameter for parameter in super().kept(label) if self.in_gang or self.spine.is_shared(parameter)
        ]

    def rewrite(self, region: Region) -> None:
        if self.in_gang:
            super().rewrite(region)
            return
        stretch: Region = []
        for statement in region:
            if self.ended:
                return
            if self.on_spine(statement):
                self.cross(stretch, statement)
                stretch = []
            elif (
                isinstance(statement, Op) and statement.results and self.spine.is_shared(statement.results[0])
            ):
                super().rewrite([statement])
            else:
                stretch.append(statement)

    def cross(self, stretch: Region, last: Statement) -> None:
        """Write a stretch for every gang, with their share of the spine's next statement, and then that."""
        label = last.label if isinstance(last, Jump) else last.head if isinstance(last, Loop) else Label()
        needed = super().kept(label)
        passed = {
            parameter: value
            for parameter, value in zip(label.parameters, uses(last), strict=False)
            if parameter in needed
            and not self.spine.is_shared(parameter)
            and not isinstance(value, Undefined)
        }
        vote = last if isinstance(last, Op) and last.name == "group_any" else None
        inside, found = set(walk(stretch)), Variable(BOOL)
        self.set(found, FALSE)
        work = [s for s in stretch if not (isinstance(s, Op) and s.results and self.is_cheap(s.results[0]))]
        if work or passed or vote:
            with self.each_gang():
                made = {value for s in walk(work) for value in _made(s)}
                for value in [
                    *(v for s in walk(work) for v in uses(s)),
                    *passed.values(),
                    *(vote.operands if vote else ()),
                ]:
                    self.fetch(value, made)
                self.rewrite(work)
                for value in (
                    v for s in work for v in _made(s, carried=False) if v in self.live and not self.ended
                ):
                    if any(user not in inside and user is not last for user in self.users.get(value, ())) or (
                        isinstance(last, Loop) and value in last.initial
                    ):
                        self.save(value, self.value(value))
                for parameter, value in passed.items():
                    self.save(parameter, self.value(value))
                if vote:
                    (lanes,) = self.emit("simd_ballot", (self.value(vote.operands[0]),), (U64,))
                    self.set(found, self.apply("or", self.get(found), self.apply("ne", lanes, 0)))
        if vote:
            self.values[vote.results[0]] = self.get(found)
        elif not isinstance(last, Op):
            super().rewrite([last])

    # Values that cross barriers

    def is_cheap(self, value: Value) -> bool:
        """Whether a value is a short, pure function of positions and of the group's own values."""
        if value.op is None or value.op.name not in builtins.PURE or value.type.is_float:
            return False
        parts = depended_on([value], {}, lambda op: not self.spine.is_shared(op.results[0]))
        own = [part for part in parts if not self.spine.is_shared(part)]
        # Every part must be cheap too: a float part would not yet exist when this is fetched.
        return len(own) <= _MAX_RECOMPUTED and all(
            part.op and part.op.name in builtins.PURE and not part.type.is_float for part in own
        )

    def slot(self, value: Value) -> tuple[Memory, Value]:
        lanes = self.layout.width if value in self.varying else 1
        size = value.type.size * lanes * self.layout.gangs
        index = self.apply("add", self.apply("mul", self.copy, lanes), self.lane() if lanes > 1 else ZERO)
        return self.slots.setdefault(value, Memory("saved", "group", size)), self.apply(
            "mul", index, value.type.size
        )

    def save(self, value: Value, contents: Value) -> None:
        self.store(*self.slot(value), [contents], checked=True)

    def fetch(self, value: Value, made: set[Value]) -> None:
        """Make a value from outside the stretch usable in it."""
        if value in self.copies:
            self.fetch(self.copies[value], made)
            self.values[value] = self.value(self.copies[value])
        elif value in made or value in self.values or self.spine.is_shared(value):
            return
        elif value.op and value not in self.slots and value.op.name in builtins.PURE:
            for operand in value.op.operands:
                self.fetch(operand, made)
            (self.values[value],) = self.operation(value.op, tuple(map(self.value, value.op.operands)))
        else:
            (self.values[value],) = self.load(*self.slot(value), value.type, checked=True)


def _made(statement: Statement, *, carried: bool = True) -> Sequence[Value]:
    if isinstance(statement, (Op, Jump)):
        return statement.results if isinstance(statement, Op) else ()
    return statement.end.parameters + (
        statement.head.parameters if carried and isinstance(statement, Loop) else ()
    )
