"""The geometric and matrix functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from lanewise.frontends.metal import arithmetic, places
from lanewise.frontends.metal.arithmetic import dot
from lanewise.frontends.metal.context import Context
from lanewise.frontends.metal.intrinsics.table import generic, intrinsic, narrowed, widened
from lanewise.frontends.metal.types import MetalType
from lanewise.frontends.metal.values import Held, Operand, element_of
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import Constant, Value
from lanewise.ir.types import F32

_Parts: TypeAlias = Sequence[Value]


def _define(name: str, declaration: str, compute: Callable[..., _Parts]) -> None:
    """`compute` takes the builder and the float32 components of each argument."""

    @intrinsic(name, declaration)
    def lower(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
        width = max(len(each.type.parts) for each in operands)
        common = arithmetic.shaped([Constant(element_of(type), 0)] * width).type
        return narrowed(context, compute(context.builder, *widened(context, operands, common)), type)


def _difference(builder: Builder, a: _Parts, b: _Parts) -> _Parts:
    return [builder.apply("sub", x, y) for x, y in zip(a, b, strict=True)]


def _length(builder: Builder, a: _Parts) -> _Parts:
    return [builder.apply("sqrt", dot(builder, a, a))]


def _squared_distance(builder: Builder, a: _Parts, b: _Parts) -> _Parts:
    between = _difference(builder, a, b)
    return [dot(builder, between, between)]


def _normalize(builder: Builder, a: _Parts) -> _Parts:
    scale = builder.apply("rsqrt", dot(builder, a, a))
    return [builder.apply("mul", x, scale) for x in a]


def _cross(builder: Builder, a: _Parts, b: _Parts) -> _Parts:
    # Not fused, so that the product of parallel vectors is exactly zero.
    forward = [builder.apply("mul", a[i], b[j]) for i, j in ((1, 2), (2, 0), (0, 1))]
    return _difference(
        builder, forward, [builder.apply("mul", a[j], b[i]) for i, j in ((1, 2), (2, 0), (0, 1))]
    )


def _reflect(builder: Builder, incident: _Parts, normal: _Parts) -> _Parts:
    scale = builder.apply("mul", dot(builder, normal, incident), -2)
    return [builder.apply("fma", n, scale, i) for i, n in zip(incident, normal, strict=True)]


def _refract(builder: Builder, incident: _Parts, normal: _Parts, ratios: _Parts) -> _Parts:
    ratio, cosine = ratios[0], dot(builder, normal, incident)
    k = builder.apply("fma", builder.apply("mul", ratio, ratio), builder.apply("fma", cosine, cosine, -1), 1)
    scale = builder.apply("neg", builder.apply("fma", ratio, cosine, builder.apply("sqrt", k)))
    bent = (
        builder.apply("fma", n, scale, builder.apply("mul", ratio, i))
        for i, n in zip(incident, normal, strict=True)
    )
    return [builder.select(builder.apply("lt", k, 0), Constant(F32, 0), part) for part in bent]


def _face_forward(builder: Builder, normal: _Parts, incident: _Parts, reference: _Parts) -> _Parts:
    faces = builder.apply("lt", dot(builder, reference, incident), 0)
    return [builder.select(faces, n, builder.apply("neg", n)) for n in normal]


_MEASURE = "__element<{}>"
_define("dot", generic(2, "__reals", _MEASURE), lambda builder, a, b: [dot(builder, a, b)])
_define("length", generic(1, "__reals", _MEASURE), _length)
_define("length_squared", generic(1, "__reals", _MEASURE), lambda builder, a: [dot(builder, a, a)])
_define(
    "distance",
    generic(2, "__reals", _MEASURE),
    lambda builder, a, b: _length(builder, _difference(builder, a, b)),
)
_define("distance_squared", generic(2, "__reals", _MEASURE), _squared_distance)
_define("normalize", generic(1, "__reals"), _normalize)
_define("reflect", generic(2, "__reals"), _reflect)
_define("refract", generic(3, "__reals"), _refract)
_define("faceforward", generic(3, "__reals"), _face_forward)
_define(
    "cross", "template <class A, class B> __if<__shape<A>::width == 3, __reals<A, B>> NAME(A, B);", _cross
)


@intrinsic("transpose", "template <class T, int C, int R> matrix<T, R, C> NAME(matrix<T, C, R>);")
def _transpose(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
    rows = zip(*arithmetic.columns(places.load(context, operands[0])), strict=True)
    return Held(type, tuple(part for row in rows for part in row))


def _expanded(builder: Builder, columns: Sequence[_Parts]) -> Value:
    """A determinant, by minors. The builder shares those that repeat."""
    if len(columns) == 1:
        return columns[0][0]
    minors = [
        _expanded(builder, [other[1:] for other in columns if other is not column]) for column in columns
    ]
    firsts = [builder.apply("neg", each[0]) if index % 2 else each[0] for index, each in enumerate(columns)]
    return dot(builder, firsts, minors)


@intrinsic("determinant", "template <class T, int N> T NAME(matrix<T, N, N>);")
def _determinant(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
    columns = arithmetic.columns(places.load(context, operands[0]))
    wide = [[context.builder.cast(part, F32) for part in column] for column in columns]
    return narrowed(context, [_expanded(context.builder, wide)], type)
