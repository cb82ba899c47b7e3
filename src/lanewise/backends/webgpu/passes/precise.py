"""Keeps float arithmetic as it is written. Drivers regroup and fuse it, and fold `(x + C) - C` to `x`.

They also need not fuse an `fma`. The library depends on that, so there its error is added back if need be.
"""

from __future__ import annotations

import math
from functools import cache

from lanewise.backends.source.floats import hidden
from lanewise.backends.source.legaliser import Legaliser
from lanewise.backends.webgpu.abi import Capabilities
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import Constant, Function, Label, Op, Parameter, Value
from lanewise.ir.passes.inline import inline
from lanewise.ir.types import F32, F64, Type

_PRECISE = "precise"
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "fma", "sqrt"})


@cache
def marked(definition: Function, *, flushing: bool) -> Function:
    """A library definition whose `fma`s `Protector` will know again after it has been inlined.

    If `flushing`, a subnormal argument becomes zero, so that comparisons and arithmetic agree on what it is.
    """
    inner = _Marker().run(definition)
    if not flushing:
        return inner
    builder = Builder()
    parameters = [Value(each.type) for each in inner.parameters]
    builder.end = Label.of([each.type for each in inner.end.parameters])
    builder.jump(builder.end, *builder.call(inner, *(_flushed(builder, each) for each in parameters)))
    return inline(builder.finish(inner.name, parameters))


def _flushed(builder: Builder, value: Value) -> Value:
    integer = value.type.signed
    bits = builder.bitcast(value, integer)
    is_tiny = builder.apply("eq", builder.apply("and", bits, Constant(value.type, math.inf).bits), 0)
    return builder.bitcast(
        builder.select(is_tiny, builder.apply("and", bits, integer.lowest), bits), value.type
    )


class _Marker(Legaliser):
    def legal(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op.name == "fma":
            return self.pure(op.name, operands, operands[0].type, _PRECISE)
        return None


class Protector(Legaliser):
    """Hides from the driver where operands come from. Each costs one integer operation."""

    def __init__(self, capabilities: Capabilities) -> None:
        super().__init__()
        self.capabilities = capabilities

    def legal(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op.name not in _ARITHMETIC or not operands[0].type.is_float:
            return None
        if operands[0].type is F64 and not self.capabilities.float64:
            return None
        if op.name in ("sub", "div") and operands[0] is operands[1]:
            # This can be NaN, and drivers would make it 0 or 1.
            return self.apply(op.name, operands[0], hidden(self, operands[1]))
        if op.name != "fma":
            return self.step(op.name, *operands)
        if op.attribute != _PRECISE or self.capabilities.fused_fma:
            # A chain of these is where speed counts most, and has nothing to regroup.
            return self.apply("fma", *(v if _is_made_by(v, "fma") else self.shielded(v) for v in operands))
        return self.call(_compensated_fma(operands[0].type), *operands)[0]

    def shielded(self, value: Value) -> Value:
        if isinstance(value, Constant):
            # A driver would drop a sum with zero, and take a product with it to be zero.
            return value if value.value else hidden(self, value)
        return value if isinstance(value, Parameter) or _is_made_by(value, "load") else hidden(self, value)

    def step(self, name: str, *operands: Value) -> Value:
        return self.apply(name, *map(self.shielded, operands))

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


@cache
def _compensated_fma(type: Type) -> Function:
    builder, parameters = Protector(Capabilities()), [Value(type) for _ in range(3)]
    builder.end = Label.of([type])
    builder.jump(builder.end, builder.compensated(*parameters))
    return builder.finish(f"fma_{type}", parameters)


def _is_made_by(value: Value, name: str) -> bool:
    return value.op is not None and value.op.name == name
