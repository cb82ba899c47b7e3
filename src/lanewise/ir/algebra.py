"""Identities that hold for every operand, which the builder applies as it writes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lanewise.ir.builtins import EXACT
from lanewise.ir.nodes import FALSE, TRUE, Constant, Memory, Op, Undefined, Value
from lanewise.ir.types import BOOL, F32, Type

if TYPE_CHECKING:
    from lanewise.ir.builder import Builder


def simplified(
    builder: Builder, name: str, operands: tuple[Value, ...], result: Type, attribute: object
) -> Value | None:
    """A cheaper way to the same result, if one is known. A constant that commutes comes second."""
    first = operands[0]
    if name == "select":
        return _select(builder, *operands)
    if name in ("cast", "bitcast"):
        return _conversion(builder, name, first, result, attribute == EXACT)
    if len(operands) == 1:
        return _unary(builder, name, first)
    second = operands[1]
    if isinstance(first, Memory) and isinstance(second, Memory):
        return Constant(BOOL, (first is second or (first.is_null and second.is_null)) == (name == "eq"))
    if first.type.is_float:
        return _float(builder, name, first, second.value) if isinstance(second, Constant) else None
    if isinstance(second, Constant):
        return _integer(builder, name, first, second)
    if first == second:
        same = {"sub": Constant(result, 0), "xor": Constant(result, 0), "eq": TRUE, "le": TRUE}
        return {**same, "ne": FALSE, "lt": FALSE, "and": first, "or": first, "min": first, "max": first}.get(
            name
        )
    return None


def trailing_zeros(value: Value, known: Mapping[Value, int] | None = None, depth: int = 6) -> int:
    """How many low bits of an integer are sure to be zero, given the number for some `known` values."""
    if known and value in known:
        return known[value]
    if isinstance(value, Constant):
        return int(value.value & -value.value).bit_length() - 1 if value.value else 64
    if value.op is None or depth == 0:
        return 0
    match value.op:
        case Op("add" | "sub" | "or" | "min" | "max" | "neg", operands) | Op("select", (_, *operands)):
            return min(trailing_zeros(operand, known, depth - 1) for operand in operands)
        case Op("mul", (a, b)):
            return trailing_zeros(a, known, depth - 1) + trailing_zeros(b, known, depth - 1)
        case Op("and", (a, b)):
            return max(trailing_zeros(a, known, depth - 1), trailing_zeros(b, known, depth - 1))
        case Op("shl", (a, Constant(value=count))):
            return trailing_zeros(a, known, depth - 1) + max(int(count), 0)
        case Op("cast", (a,)) if a.type.is_integer:
            return trailing_zeros(a, known, depth - 1)
    return 0


def holds(wide: Type, narrow: Type) -> bool:
    """Whether every value of one integer or bool type is also a value of another."""
    return wide.lowest <= narrow.lowest and narrow.highest <= wide.highest


def _select(builder: Builder, condition: Value, a: Value, b: Value) -> Value | None:
    if isinstance(condition, Constant):
        return a if condition.value else b
    if a == b or isinstance(b, Undefined):
        return a
    if isinstance(a, Undefined):
        return b
    if condition.op and condition.op.name == "not":
        return builder.select(condition.op.operands[0], b, a)
    if a.type is not BOOL:
        return None
    if b in (FALSE, condition):
        return builder.apply("and", condition, a)
    if a in (TRUE, condition):
        return builder.apply("or", condition, b)
    if a == FALSE:
        return builder.apply("and", builder.apply("not", condition), b)
    return builder.apply("or", builder.apply("not", condition), a) if b == TRUE else None


def _conversion(builder: Builder, name: str, value: Value, result: Type, exact: bool) -> Value | None:
    if value.type is result:
        return value
    if value.op is None or value.op.name != name:
        return None
    inner, middle = value.op.operands[0], value.type
    if name == "bitcast":
        return builder.bitcast(inner, result)
    if inner.type.is_float:
        widened = middle.is_float and middle.size > inner.type.size and F32 in (inner.type, middle)
        return inner if widened and inner.type is result else None
    if exact and middle.is_integer and (holds(middle, inner.type) or value.op.attribute == EXACT):
        return builder.pure("cast", (inner,), result, EXACT)
    if middle.is_integer and (
        holds(middle, inner.type) or (result.is_integer and result.size <= middle.size)
    ):
        return builder.cast(inner, result)
    return None


def _unary(builder: Builder, name: str, value: Value) -> Value | None:
    match name, value.op:
        case ("not", Op("not", (inner,))) | ("neg", Op("neg", (inner,))):
            return inner
        case "not", Op("lt" | "le" | "eq" | "ne" as test, (a, b)) if not a.type.is_float:
            return builder.apply({"lt": "ge", "le": "gt", "eq": "ne", "ne": "eq"}[test], a, b)
        case "abs", _ if value.type.kind == "u":
            return value
    return None


def _float(builder: Builder, name: str, value: Value, number: float) -> Value | None:
    if name in ("mul", "div") and number == 1:
        return value
    if name == "div" and abs(math.frexp(number)[0]) == 0.5 and 2.0**-100 < abs(number) < 2.0**100:
        return builder.apply("mul", value, 1 / number)
    return None


def _integer(builder: Builder, name: str, value: Value, constant: Constant) -> Value | None:
    type, number = value.type, constant.value
    ones = constant.bits == (1 << type.bits) - 1
    power = number > 0 and number & (number - 1) == 0
    match name:
        case "add" | "sub" | "or" | "xor" | "shl" | "shr" if number == 0:
            return value
        case "mul" | "div" | "floor_div" if number == 1:
            return value
        case "mul" | "and" | "div" | "rem" | "floor_div" | "floor_mod" if number == 0:
            return constant
        case "and" | "or" if ones:
            return value if name == "and" else constant
        case "xor" if ones:
            return builder.apply("not", value)
        case "eq" | "ne" if type is BOOL:
            return value if number == (name == "eq") else builder.apply("not", value)
        case "and" if type is not BOOL and constant.bits.bit_length() <= trailing_zeros(value):
            return Constant(type, 0)
        case "floor_div" | "div" if power and (name == "floor_div" or not type.is_signed):
            return builder.apply("shr", value, number.bit_length() - 1)
        case "floor_mod" | "rem" if power and (name == "floor_mod" or not type.is_signed):
            return builder.apply("and", value, number - 1)
    match name, value.op:
        case "mul", Op("mul", (inner, Constant(value=factor)), attribute=None):
            return builder.apply("mul", inner, factor * number)
        case "eq" | "ne", Op("cast", (inner,)) if inner.type is BOOL and number in (0, 1):
            return builder.apply(name, inner, number)
    return None
