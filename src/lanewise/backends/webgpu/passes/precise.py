"""Keeps the library's arithmetic as it is written. Drivers rearrange sums, and need not fuse an `fma`."""

from __future__ import annotations

import math
from functools import cache

from lanewise.backends.webgpu.abi import Capabilities
from lanewise.backends.webgpu.passes.base import Legaliser
from lanewise.backends.webgpu.passes.floats import hidden
from lanewise.ir.nodes import Constant, Function, Op, Value
from lanewise.ir.types import F32, F64

_PRECISE = "precise"
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "fma", "sqrt"})


@cache
def marked(definition: Function) -> Function:
    """A library definition whose arithmetic `Protector` will know again after it has been inlined."""
    return _Marker().run(definition)


class _Marker(Legaliser):
    def legal(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op.name in _ARITHMETIC and operands[0].type.is_float:
            return self.pure(op.name, operands, operands[0].type, _PRECISE)
        return None


class Protector(Legaliser):
    """Hides from the driver where the operands of marked operations come from."""

    def __init__(self, capabilities: Capabilities) -> None:
        super().__init__()
        self.capabilities = capabilities

    def legal(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op.name not in _ARITHMETIC or op.attribute != _PRECISE:
            return None
        if operands[0].type is F64 and not self.capabilities.float64:
            return None
        if op.name == "sub" and operands[0] is operands[1]:
            # This is NaN for an infinity, and drivers would make it 0.
            return self.apply("sub", operands[0], hidden(self, operands[1]))
        if op.name != "fma":
            return self.step(op.name, *operands)
        a, b, c = operands
        # A step of a polynomial, or a rounding to a whole number, does not mind being rounded twice.
        tolerant = isinstance(c, Constant) and not (a.op and a.op.name == "neg")
        if self.capabilities.fused_fma:
            return (
                self.apply("fma", *operands)
                if tolerant and a.op and a.op.name == "fma"
                else self.step("fma", a, b, c)
            )
        return self.step("add", self.step("mul", a, b), c) if tolerant else self.compensated(a, b, c)

    def step(self, name: str, *operands: Value) -> Value:
        return self.apply(name, *(hidden(self, operand) for operand in operands))

    def digits(self, value: Value) -> tuple[Value, Value]:
        """Two floats of half the precision, whose sum is `value`."""
        type = value.type
        kept = self.apply("and", self.bitcast(value, type.signed), -(1 << (12 if type is F32 else 27)))
        high = self.bitcast(kept, type)
        return high, self.step("sub", value, high)

    def compensated(self, a: Value, b: Value, c: Value) -> Value:
        """a * b + c, with the errors of both roundings added back: Dekker's product and Knuth's sum."""
        step = self.step
        (a_high, a_low), (b_high, b_low) = self.digits(a), self.digits(b)
        product = step("mul", a, b)
        lost = step("sub", step("mul", a_high, b_high), product)
        for x, y in ((a_high, b_low), (a_low, b_high), (a_low, b_low)):
            lost = step("add", lost, step("mul", x, y))
        total = step("add", product, c)
        taken = step("sub", total, product)
        left = step("add", step("sub", product, step("sub", total, taken)), step("sub", c, taken))
        correction = step("add", left, lost)
        size = self.apply("abs", correction)
        matters = self.apply("and", self.apply("gt", size, 0), self.apply("lt", size, math.inf))
        return self.select(matters, step("add", total, correction), total)
