"""Turns a multiply that feeds an add or subtract into an `fma`, for kernels that ask for it."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir.nodes import Function, Op, Value
from lanewise.ir.passes.rewriter import Rewriter


def fuse(function: Function) -> Function:
    return _Fuser().run(function)


class _Fuser(Rewriter):
    def operation(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value]:
        if op.name in ("add", "sub") and operands[0].type.is_float:
            left, right = operands
            subtract = op.name == "sub"
            if left.op and left.op.name == "mul":
                return (
                    self.apply("fma", *left.op.operands, self.apply("neg", right) if subtract else right),
                )
            if right.op and right.op.name == "mul":
                a, b = right.op.operands
                return (self.apply("fma", a, self.apply("neg", b) if subtract else b, left),)
        return super().operation(op, operands)
