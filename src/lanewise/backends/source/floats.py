"""Does on bit patterns whatever has to be exact, as drivers flush subnormals and assume that no NaN comes."""

from __future__ import annotations

import math

from lanewise.backends.source import emulation
from lanewise.backends.source.legaliser import HIDDEN_ZERO, Legaliser, routine
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import FALSE, Constant, Op, Value
from lanewise.ir.types import F32, F64, I32, I64, U32, U64, Type


def hidden(builder: Builder, value: Value) -> Value:
    """The same float, from a source that the driver cannot see through, and so cannot rearrange."""
    bits = builder.bitcast(value, value.type.unsigned)
    return builder.bitcast(builder.apply("xor", bits, builder.cast(HIDDEN_ZERO, bits.type)), value.type)


def magnitude(builder: Builder, value: Value) -> Value:
    """A float's bits without the sign, which order as its absolute value does."""
    return builder.apply("and", builder.bitcast(value, value.type.signed), value.type.signed.highest)


def is_nan(builder: Builder, value: Value) -> Value:
    return builder.apply("gt", magnitude(builder, value), Constant(value.type, math.inf).bits)


class FloatLegaliser(Legaliser):
    """Runs after `define_arithmetic`. Leaves only arithmetic, rounding, and casts that no driver spoils."""

    def __init__(self, *, float64: bool, int64: bool) -> None:
        """`float64` and `int64` say whether the device has those types."""
        super().__init__()
        self.float64 = float64
        self.int64 = int64

    def legal(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op.name == "cast":
            return self.converted(operands[0], op.results[0].type)
        if not operands or not (type := operands[0].type).is_float:
            return None
        match op.name:
            case "eq" | "lt" | "le":
                return self.compared(op.name, *operands)
            case "ne":
                return self.apply("not", self.compared("eq", *operands))
            case "abs":
                return self.bitcast(magnitude(self, operands[0]), type)
            case "neg":
                return self.bitcast(
                    self.apply("xor", self.bitcast(operands[0], type.signed), type.signed.lowest), type
                )
            case "copysign":
                return self.with_sign(magnitude(self, operands[0]), operands[1], type)
        return None

    def is_negative(self, value: Value) -> Value:
        return self.apply("lt", self.bitcast(value, value.type.signed), 0)

    def with_sign(self, size: Value, signed: Value, type: Type) -> Value:
        """The float of `type` whose magnitude has the bits `size`, with the sign of another."""
        sign = self.apply("and", self.bitcast(signed, signed.type.signed), signed.type.signed.lowest)
        if signed.type is not type:
            sign = self.apply("shl", self.cast(self.is_negative(signed), type.signed), type.bits - 1)
        return self.bitcast(self.apply("or", size, sign), type)

    # Comparisons

    def compared(self, name: str, a: Value, b: Value) -> Value:
        if a is b:
            return FALSE if name == "lt" else self.apply("not", is_nan(self, a))
        if isinstance(b, Constant):
            return self.against(name, a, b)
        if isinstance(a, Constant):
            return self.against({"eq": "eq", "lt": "gt", "le": "ge"}[name], b, a)
        sizes = [magnitude(self, each) for each in (a, b)]
        numbers = self.apply("le", self.apply("max", *sizes), Constant(a.type, math.inf).bits)
        ranks = (
            self.select(self.is_negative(each), self.apply("neg", size), size)
            for each, size in zip((a, b), sizes, strict=True)
        )
        return self.apply("and", numbers, self.apply(name, *ranks))

    def against(self, name: str, value: Value, limit: Constant) -> Value:
        """The floats that pass a test against a constant are at most one run of patterns for each sign."""
        if math.isnan(limit.value):
            return FALSE
        type = value.type
        top, sign = Constant(type, math.inf).bits, 1 << (type.bits - 1)
        rank = limit.bits if limit.bits < sign else sign - limit.bits
        low = {"lt": -top, "le": -top, "gt": rank + 1}.get(name, rank)
        high = {"gt": top, "ge": top, "lt": rank - 1}.get(name, rank)
        bits = self.bitcast(value, type.unsigned)
        found: Value = FALSE
        for first, last in ((max(low, 0), high), (sign + max(-high, 0), sign - low)):
            if first <= last:
                inside = self.apply(
                    "le" if first < last else "eq", self.apply("sub", bits, first), last - first
                )
                found = self.apply("or", found, inside)
        return found

    # Casts

    def converted(self, value: Value, type: Type) -> Value | None:
        source = value.type
        if source.is_float and type.is_float:
            return self.resized(value) if self.float64 else None
        if source.is_float:
            return self.to_integer(value, type)
        if type is F32 and source.size == 8 and not self.int64:
            return self.bitcast(self.call(routine(emulation.float32_of_integer, source), value)[0], F32)
        return None

    def resized(self, value: Value) -> Value:
        """A cast between float32 and float64. A float32 subnormal is a whole number of 2**-149."""
        size = magnitude(self, value)
        if value.type is F32:
            scaled = self.apply("mul", self.cast(size, F64), 2.0**-149)
            small, type = self.bitcast(scaled, I64), F64
        else:
            scaled = self.apply("rint", self.apply("mul", self.bitcast(size, F64), 2.0**149))
            small, type = self.cast(scaled, I32), F32
        is_small = self.apply("lt", size, Constant(value.type, 2.0**-126).bits)
        return self.select(is_small, self.with_sign(small, value, type), self.cast(hidden(self, value), type))

    def to_integer(self, value: Value, type: Type) -> Value:
        source = value.type
        wide = type if type.size >= 4 else I32
        if source is F64 and not self.float64:
            whole = self.call(routine(emulation.integer_of_float64, U64), self.bitcast(value, U64))[0]
        elif wide.size == 8 and not self.int64:
            whole = self.call(routine(emulation.integer_of_float32, U32), self.bitcast(value, U32))[0]
        else:
            whole = self.cast(value, wide)
        return self.cast(whole, type)
