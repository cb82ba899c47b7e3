"""Holds float64 as its bits and computes it in integers, for a device that has none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.backends.source import emulation
from lanewise.backends.source.arithmetic import define_arithmetic
from lanewise.backends.source.floats import FloatLegaliser
from lanewise.backends.source.legaliser import Legaliser, routine, types_in
from lanewise.ir import builtins
from lanewise.ir.nodes import Constant, Function, Op, Parameter, Undefined, Value
from lanewise.ir.types import F32, F64, I64, U32, U64, Type

_ROUTINES = {
    "add": emulation.add,
    "sub": emulation.subtract,
    "mul": emulation.multiply,
    "div": emulation.divide,
    "fma": emulation.fused_multiply_add,
    "sqrt": emulation.square_root,
    "floor": emulation.round_down,
    "ceil": emulation.round_up,
    "trunc": emulation.truncate,
    "rint": emulation.round_to_even,
}


def soften(function: Function) -> Function:
    """For a language that has 64-bit integers and a float32 that can be trusted."""
    if F64 not in types_in(function):
        return function
    return Softener().run(_WideOnly(float64=False, int64=True).run(define_arithmetic(function)))


class _WideOnly(FloatLegaliser):
    def legal(self, op: Op, operands: tuple[Value, ...]) -> Value | None:
        return super().legal(op, operands) if operands and operands[0].type is F64 else None


class Softener(Legaliser):
    """Runs after `FloatLegaliser`."""

    def retype(self, type: Type) -> Type:
        return U64 if type is F64 else type

    def value(self, value: Value) -> Value:
        if value.type is F64:
            match value:
                case Constant():
                    return Constant(U64, value.bits)
                case Undefined():
                    return Undefined(U64)
                case Parameter():
                    return Parameter(U64, value.offset, value.name)
        return super().value(value)

    def legal(self, op: Op, operands: tuple[Value, ...]) -> Sequence[Value] | Value | None:
        if op.name in builtins.ACCESSES and op.attribute.element is F64:
            return self.emit(op.name, operands, [U64] * len(op.results), replace(op.attribute, element=U64))
        if op.name not in builtins.PURE or not operands or op.name == "select":
            return None
        source, type = op.operands[0].type, op.results[0].type
        if F64 not in (source, type):
            return None
        if op.name == "bitcast":
            return self.cast(operands[0], self.retype(type))
        if op.name != "cast":
            function = _ROUTINES[op.name]
        elif source is F64:
            function = emulation.float32_of_float64
        elif source is F32:
            function, operands = emulation.float64_of_float32, (self.bitcast(operands[0], U32),)
        else:
            function, operands = (
                emulation.float64_of_integer,
                (self.cast(operands[0], U64 if source is U64 else I64),),
            )
        (bits,) = self.call(routine(function, *(operand.type for operand in operands)), *operands)
        return self.bitcast(bits, self.retype(type))
