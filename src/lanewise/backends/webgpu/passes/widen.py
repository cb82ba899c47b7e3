"""Holds 8 and 16-bit values in 32 bits: integers as their number, and half floats as their bits."""

from __future__ import annotations

from lanewise.backends.source.legaliser import Legaliser
from lanewise.ir import builtins
from lanewise.ir.algebra import holds
from lanewise.ir.builtins import EXACT
from lanewise.ir.nodes import Constant, Op, Parameter, Undefined, Value
from lanewise.ir.types import BF16, BOOL, F16, I8, I16, I32, U8, U16, U32, Type

SMALL = frozenset({I8, I16, U8, U16, F16, BF16})
_OVERFLOWING = frozenset({"add", "sub", "mul", "neg", "not", "shl"})


class Widener(Legaliser):
    """Runs after `define_arithmetic`, once no access moves these types and no cast joins them to floats."""

    def retype(self, type: Type) -> Type:
        return type if type not in SMALL else I32 if type.is_signed else U32

    def value(self, value: Value) -> Value:
        type = value.type
        if type not in SMALL:
            return super().value(value)
        match value:
            case Constant():
                return Constant(self.retype(type), value.bits if type.is_float else value.value)
            case Undefined():
                return Undefined(self.retype(type))
            case Parameter():
                return self.wrapped(Parameter(U32, value.offset, value.name), type)
        return super().value(value)

    def wrapped(self, value: Value, type: Type) -> Value:
        """The low bits of an integer, as a small type is held."""
        value = self.cast(value, self.retype(type))
        if type.is_signed:
            return self.apply("shr", self.apply("shl", value, 32 - type.bits), 32 - type.bits)
        return self.apply("and", value, (1 << type.bits) - 1)

    def legal(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        if op.name not in builtins.PURE or (type := op.results[0].type) not in SMALL:
            return None
        source, first = op.operands[0].type, operands[0]
        match op.name:
            case "cast" if source is BOOL or holds(type, source):
                return self.cast(first, self.retype(type))
            case "cast" | "bitcast":
                return self.wrapped(first, type)
            case name if name in _OVERFLOWING and op.attribute != EXACT:
                return self.wrapped(self.apply(name, *operands), type)
        return None
