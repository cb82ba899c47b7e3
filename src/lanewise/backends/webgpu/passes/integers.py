"""Spells out the integer operations that WGSL lacks."""

from __future__ import annotations

from lanewise.backends.source.legaliser import Legaliser
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import Constant, Op, Value
from lanewise.ir.types import U32, Type


class IntegerLegaliser(Legaliser):
    def legal(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if not operands or not (type := operands[0].type).is_integer:
            return None
        match op.name:
            case "mul_hi":
                return high_product(self, *operands)
            case "popcount" | "clz" | "reverse_bits" if type.size == 8:
                # Some of these abort the process on 64 bits.
                return self.on_halves(op.name, *self.halves(operands[0]), type)
        return None

    def on_halves(self, name: str, low: Value, high: Value, type: Type) -> Value:
        first, second = (self.apply(name, half) for half in (high, low))
        if name == "reverse_bits":
            return self.joined(first, second, type)
        if name == "clz":
            second = self.select(self.apply("eq", first, 32), second, Constant(U32, 0))
        return self.cast(self.apply("add", first, second), type)


def high_product(builder: Builder, a: Value, b: Value) -> Value:
    """`mul_hi`, from the products of half-width digits."""
    apply, type, half = builder.apply, a.type, a.type.bits // 2

    def digits(value: Value) -> tuple[Value, Value]:
        return apply("and", value, (1 << half) - 1), apply("shr", value, half)

    (a0, a1), (b0, b1) = (digits(builder.cast(each, type.unsigned)) for each in (a, b))
    middle, carry = digits(apply("add", apply("mul", a1, b0), digits(apply("mul", a0, b0))[1]))
    second_carry = digits(apply("add", apply("mul", a0, b1), middle))[1]
    high = builder.cast(apply("add", apply("add", apply("mul", a1, b1), carry), second_carry), type)
    for one, other in ((a, b), (b, a)) if type.is_signed else ():
        high = apply("sub", high, apply("and", apply("shr", one, type.bits - 1), other))
    return high
