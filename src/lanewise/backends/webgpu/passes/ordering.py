"""Builds `group_any` and `fence`, which WGSL lacks."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.source.legaliser import HIDDEN_ZERO
from lanewise.backends.webgpu.passes.views import View
from lanewise.ir import builtins
from lanewise.ir.nodes import Constant, Function, Memory, Op, Value, Variable
from lanewise.ir.passes.promote import promote
from lanewise.ir.passes.rewriter import Rewriter
from lanewise.ir.types import I32, U32


def hold_votes(function: Function) -> Function:
    return promote(_Voter().run(function))


class _Voter(Rewriter):
    """A thread votes yes by writing the vote's number. Two places take turns, so one barrier is enough."""

    def __init__(self) -> None:
        super().__init__()
        self.votes = Memory("votes", "group", 8, element=4)
        self.turn = Variable(U32, "turn")

    def body(self, function: Function) -> None:
        for offset in (0, 4):
            self.atomic("exchange", self.votes, Constant(I32, offset), U32, Constant(U32, 0), checked=True)
        self.emit("barrier")
        super().body(function)

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.name != "group_any":
            return super().operation(op, operands)
        turn = self.apply("add", self.get(self.turn), 1)
        self.set(self.turn, turn)
        offset = self.apply("mul", self.cast(self.apply("and", turn, 1), I32), 4)
        with self.when(operands[0]):
            self.store(self.votes, offset, [turn], checked=True)
        self.emit("barrier")
        return (self.apply("eq", self.load(self.votes, offset, U32, checked=True)[0], turn),)


def chain_fences(function: Function, views: dict[Memory, View]) -> Function:
    """Make the address of each atomic access after a fence depend on the results of all those before it."""
    return promote(_Chainer(views).run(function))


class _Chainer(Rewriter):
    def __init__(self, views: dict[Memory, View]) -> None:
        super().__init__()
        self.views = views
        self.seen, self.delay = Variable(U32, "seen"), Variable(I32, "delay")

    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.name == "fence":
            self.set(self.delay, self.cast(self.apply("and", self.get(self.seen), HIDDEN_ZERO), I32))
            return ()
        memory = operands[0] if op.name in builtins.ACCESSES else None
        if not (isinstance(memory, Memory) and self.views[memory].atomic):
            return super().operation(op, operands)
        index = self.apply("add", operands[1], self.get(self.delay))
        # An exchange, unlike a store, answers once it has been done.
        operator = {"load": "load", "store": "exchange"}.get(op.name, op.attribute.operator)
        old = self.atomic(operator, memory, index, op.attribute.element, *operands[2:], checked=True)
        self.set(
            self.seen,
            self.apply("or", self.get(self.seen), self.cast(self.bitcast(old, old.type.unsigned), U32)),
        )
        return (old,) if op.results else ()
