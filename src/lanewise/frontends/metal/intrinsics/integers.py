"""The integer functions."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frontends.metal import places
from lanewise.frontends.metal.context import Context
from lanewise.frontends.metal.intrinsics.table import (
    Scalarwise,
    elementwise,
    generic,
    intrinsic,
    narrowed,
    operation,
    widened,
)
from lanewise.frontends.metal.types import MetalType, Refusal
from lanewise.frontends.metal.values import Held, Operand, element_of
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import Constant, Value
from lanewise.ir.types import BOOL, U32

_UNSIGNED = "__like<__make_unsigned(__element<{0}>), {0}>"


def _define(names: str, arity: int, compute: Scalarwise) -> None:
    def checked(builder: Builder, *operands: Value) -> Value:
        if operands[0].type is BOOL:
            raise Refusal(f"'{names}' needs integers, not bool")
        return compute(builder, *operands)

    elementwise(names, arity, "__whole", checked)


def _limit(builder: Builder, like: Value, negative: Value) -> Value:
    return builder.select(
        negative, Constant(like.type, like.type.lowest), Constant(like.type, like.type.highest)
    )


def _add_saturating(builder: Builder, x: Value, y: Value) -> Value:
    total, negative = builder.apply("add", x, y), builder.apply("lt", y, 0)
    wrapped = builder.apply("ne", builder.apply("lt", total, x), negative)
    return builder.select(wrapped, _limit(builder, x, negative), total)


def _subtract_saturating(builder: Builder, x: Value, y: Value) -> Value:
    difference, positive = builder.apply("sub", x, y), builder.apply("gt", y, 0)
    wrapped = builder.apply("ne", builder.apply("lt", difference, x), positive)
    return builder.select(wrapped, _limit(builder, x, positive), difference)


def _multiply_add_saturating(builder: Builder, x: Value, y: Value, z: Value) -> Value:
    type = x.type

    def sign_word(value: Value) -> Value:
        return builder.apply("shr", value, type.bits - 1) if type.is_signed else Constant(type, 0)

    low = builder.apply("add", builder.apply("mul", x, y), z)
    carry = builder.cast(
        builder.apply("lt", builder.cast(low, type.unsigned), builder.cast(z, type.unsigned)), type
    )
    high = builder.apply("add", builder.apply("add", builder.apply("mul_hi", x, y), sign_word(z)), carry)
    fits = builder.apply("eq", high, sign_word(low))
    return builder.select(fits, low, _limit(builder, x, builder.apply("lt", high, 0)))


def _half_sum(rounds_up: bool) -> Scalarwise:
    def compute(builder: Builder, x: Value, y: Value) -> Value:
        differing = builder.apply("shr", builder.apply("xor", x, y), 1)
        if rounds_up:
            return builder.apply("sub", builder.apply("or", x, y), differing)
        return builder.apply("add", builder.apply("and", x, y), differing)

    return compute


def _rotate(builder: Builder, x: Value, count: Value) -> Value:
    bits = builder.cast(x, x.type.unsigned)
    left = builder.apply("and", builder.cast(count, bits.type), x.type.bits - 1)
    right = builder.apply("sub", x.type.bits, left)
    return builder.cast(
        builder.apply("or", builder.apply("shl", bits, left), builder.apply("shr", bits, right)), x.type
    )


for _name in ("clz", "ctz", "popcount", "reverse_bits"):
    _define(_name, 1, operation(_name))


def _builtin_count(name: str) -> None:
    @intrinsic(f"__builtin_{name} __builtin_{name}l __builtin_{name}ll", "")
    def lower(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
        return narrowed(
            context, [context.builder.apply(name, *places.load(context, operands[0]).parts)], type
        )


for _name in ("clz", "ctz", "popcount"):
    _builtin_count(_name)
_define("mulhi", 2, operation("mul_hi"))
_define("mul24", 2, operation("mul"))
_define("mad24", 3, lambda builder, x, y, z: builder.apply("add", builder.apply("mul", x, y), z))
_define("madhi", 3, lambda builder, x, y, z: builder.apply("add", builder.apply("mul_hi", x, y), z))
_define("madsat", 3, _multiply_add_saturating)
_define("addsat", 2, _add_saturating)
_define("subsat", 2, _subtract_saturating)
_define("hadd", 2, _half_sum(rounds_up=False))
_define("rhadd", 2, _half_sum(rounds_up=True))
_define("rotate", 2, _rotate)


@intrinsic("absdiff", generic(2, "__whole", _UNSIGNED))
def _absolute_difference(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
    builder = context.builder
    common = max((each.type for each in operands), key=lambda each: (len(each.parts), each.size))
    pairs = zip(*widened(context, operands, common), strict=True)
    parts = (builder.apply("sub", builder.apply("max", x, y), builder.apply("min", x, y)) for x, y in pairs)
    return Held(type, tuple(builder.cast(part, element_of(type)) for part in parts))


def _field(context: Context, type: MetalType, operands: Sequence[Operand]) -> list[Value]:
    """A bit-field's offset and width, limited to the word, as the word's type."""
    builder, element = context.builder, element_of(type)
    numbers = (builder.cast(places.load(context, each).parts[0], U32) for each in operands)
    return [builder.cast(builder.apply("min", number, element.bits), element) for number in numbers]


@intrinsic("extract_bits", "template <class A> __whole<A> NAME(A, uint, uint);")
def _extract_bits(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
    builder = context.builder
    offset, width = _field(context, type, operands[1:])
    spare = builder.apply("sub", offset.type.bits, width)
    raised = (
        builder.apply("shl", builder.apply("shr", x, offset), spare)
        for x in widened(context, operands[:1], type)[0]
    )
    return Held(type, tuple(builder.apply("shr", x, spare) for x in raised))


@intrinsic("insert_bits", "template <class A, class B> __whole<A, B> NAME(A, B, uint, uint);")
def _insert_bits(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
    builder = context.builder
    offset, width = _field(context, type, operands[2:])
    mask = builder.apply("shl", builder.apply("not", builder.apply("shl", -1, width)), offset)
    parts = []
    for base, inserted in zip(*widened(context, operands[:2], type), strict=True):
        changed = builder.apply("xor", base, builder.apply("shl", inserted, offset))
        parts.append(builder.apply("xor", base, builder.apply("and", changed, mask)))
    return Held(type, tuple(parts))
