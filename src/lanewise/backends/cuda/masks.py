"""Gives each SIMD operation the mask of the lanes that reach it together.

A warp's threads may drift apart at any time, so the hardware's active mask says nothing sure. This pass keeps
the mask in a variable instead. A branch splits it with a ballot. A thread that jumps out of a construct first
goes to its end like the others, takes part in a ballot of who stays, and only then goes on outwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewise.backends.source import simd
from lanewise.ir import builtins
from lanewise.ir.analysis import exits
from lanewise.ir.nodes import (
    Constant,
    Construct,
    Function,
    If,
    Jump,
    Label,
    Op,
    Region,
    Statement,
    Undefined,
    Value,
    Variable,
    operations,
    walk,
)
from lanewise.ir.passes.promote import promote
from lanewise.ir.passes.rewriter import Rewriter, simplify
from lanewise.ir.types import I32, U32
from lanewise.ir.uniformity import Uniformity

_MASKED = builtins.SIMD | {"simd_barrier"}


def mask_simd(function: Function, group_threads: int) -> Function:
    """Leaves only the two operations of `source.simd`, and `simd_barrier(mask)`. The group is one row."""
    if not _needs_mask(function.body):
        return function
    return simplify(simplify(promote(_Tracker(function, group_threads).run(function))))


def _needs_mask(region: Region) -> bool:
    return any(op.name in _MASKED for op in operations(region))


@dataclass
class _Meeting:
    """The `end` at which a construct's threads meet. `leaving` says which of `targets` each is off to."""

    end: Label
    targets: list[Label]
    leaving: Variable = field(default_factory=lambda: Variable(U32))


class _Tracker(Rewriter):
    def __init__(self, function: Function, group_threads: int) -> None:
        super().__init__()
        self.group_threads = group_threads
        # Two lanes that load one address at different times may see different numbers.
        self.varying = Uniformity(function, lambda op: op.name in ("local_position", "lane", "load")).varying
        self.mask = Variable(U32)
        self.meeting: _Meeting | None = None
        self.parked: dict[Value, Variable] = {}
        self.tracking = True

    def body(self, function: Function) -> None:
        mask: Value = simd.FULL
        if self.group_threads % simd.WIDTH:
            first = self.apply("and", self.cast(self.pure("local_position", (), I32, 0), U32), -simd.WIDTH)
            mask = self.apply("not", self.apply("shl", mask, self.apply("sub", self.group_threads, first)))
        self.set(self.mask, mask)
        last = max(index for index, statement in enumerate(function.body) if _needs_mask([statement]))
        self.rewrite(function.body[: last + 1])
        self.tracking = False
        self.rewrite(function.body[last + 1 :])

    def current_mask(self) -> Value:
        return self.get(self.mask)

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.name == "simd_barrier":
            return self.emit(op.name, (self.current_mask(),))
        if op.name in builtins.SIMD:
            return (simd.emulate(self, op, operands, self.current_mask()),)
        return super().operation(op, operands)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Jump):
            self.leave(statement.label, self.arguments(statement.label, statement.values))
        elif isinstance(statement, Op) or not self.tracking:
            super().statement(statement)
        else:
            self.construct(statement)

    def leave(self, label: Label, values: Sequence[Value]) -> None:
        meeting = self.meeting
        if meeting is None or label not in meeting.targets:
            self.jump(self.labels[label], *values)
            return
        self.park(label, values)
        self.set(meeting.leaving, Constant(U32, 1 + meeting.targets.index(label)))
        self.jump(meeting.end)

    def park(self, label: Label, values: Sequence[Value]) -> None:
        for parameter, value in zip(self.kept(label), values, strict=True):
            self.set(self.parked.setdefault(parameter, Variable(parameter.type)), value)

    def unpark(self, label: Label) -> list[Value]:
        return [self.get(self.parked[parameter]) for parameter in self.kept(label)]

    def construct(self, construct: Construct) -> None:
        entry, targets = self.current_mask(), sorted(exits(construct), key=lambda label: label.serial)
        parts = any(isinstance(each, If) and each.condition in self.varying for each in walk([construct]))
        if not (targets and parts):
            self.copy(construct)
            self.set(self.mask, entry)
            return
        outer, own = self.meeting, _Meeting(Label(), targets)
        self.set(own.leaving, Constant(U32, 0))
        for label in (construct.end, *targets):
            self.park(label, [Undefined(parameter.type) for parameter in self.kept(label)])
        self.meeting = own
        with self.block() as own.end:
            self.copy(construct)
            if not self.ended:
                self.park(construct.end, [self.value(parameter) for parameter in self.kept(construct.end)])
        self.meeting = outer
        leaving = self.get(own.leaving)
        self.set(self.mask, simd.ballot(self, self.apply("eq", leaving, 0), entry))
        for number, label in enumerate(targets, 1):
            with self.when(self.apply("eq", leaving, number)):
                self.leave(label, self.unpark(label))
        if any(isinstance(each, Jump) and each.label is construct.end for each in walk([construct])):
            self.bind(construct.end, self.unpark(construct.end))
        else:
            # No thread gets here, but the region has to end.
            self.leave(targets[-1], self.unpark(targets[-1]))

    def copy(self, construct: Construct) -> None:
        self.tracking = _needs_mask([construct])
        super().statement(construct)
        self.tracking = True

    def arms(self, branch: If) -> tuple[Region, Region]:
        if not self.tracking or branch.condition not in self.varying:
            return super().arms(branch)
        entry = self.current_mask()
        taken = simd.ballot(self, self.value(branch.condition), entry)
        with self.region() as then:
            self.set(self.mask, taken)
            self.rewrite(branch.then)
        with self.region() as otherwise:
            self.set(self.mask, self.apply("xor", entry, taken))
            self.rewrite(branch.otherwise)
        return then, otherwise
