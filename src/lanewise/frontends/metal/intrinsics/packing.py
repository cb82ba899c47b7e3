"""`as_type`, and the functions that pack colours into words."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frontends.metal import arithmetic, places
from lanewise.frontends.metal.context import Context
from lanewise.frontends.metal.intrinsics.reals import clamp
from lanewise.frontends.metal.intrinsics.table import intrinsic, narrowed
from lanewise.frontends.metal.types import MetalType
from lanewise.frontends.metal.values import Held, Operand
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import Constant, Value
from lanewise.ir.types import F32, I32, U32

# The width of each component, from the lowest bits up.
_FORMATS = {
    **dict.fromkeys(("unorm4x8", "snorm4x8", "srgb_unorm4x8"), (8, 8, 8, 8)),
    **dict.fromkeys(("unorm2x16", "snorm2x16"), (16, 16)),
    "unorm10a2": (10, 10, 10, 2),
    "unorm565": (5, 6, 5),
}


@intrinsic("as_type", "")
def _as_type(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
    return arithmetic.reinterpret(context.builder, places.load(context, operands[0]), type)


def _to_srgb(builder: Builder, x: Value) -> Value:
    curve = builder.apply("fma", builder.apply("pow", x, 1 / 2.4), 1.055, -0.055)
    return builder.select(builder.apply("lt", x, 0.0031308), builder.apply("mul", x, 12.92), curve)


def _from_srgb(builder: Builder, x: Value) -> Value:
    curve = builder.apply("pow", builder.apply("div", builder.apply("add", x, 0.055), 1.055), 2.4)
    return builder.select(builder.apply("le", x, 0.04045), builder.apply("div", x, 12.92), curve)


def _define(format: str, widths: tuple[int, ...], real: str) -> None:
    signed, word = format.startswith("snorm"), "ushort" if sum(widths) == 16 else "uint"
    curved = 3 if format.startswith("srgb") else 0
    fields = [(sum(widths[:index]), width, (1 << (width - signed)) - 1) for index, width in enumerate(widths)]
    vector = f"vec<{real}, {len(widths)}>"

    @intrinsic(f"pack_{real}_to_{format}", f"{word} NAME({vector});")
    def pack(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
        builder = context.builder
        packed: Value = Constant(I32, 0)
        for index, (part, (start, width, scale)) in enumerate(
            zip(places.load(context, operands[0]).parts, fields, strict=True)
        ):
            x = builder.cast(part, F32)
            x = clamp(builder, builder.select(builder.apply("eq", x, x), x, Constant(F32, 0)), -signed, 1)
            x = _to_srgb(builder, x) if index < curved else x
            number = builder.cast(builder.apply("rint", builder.apply("mul", x, scale)), I32)
            packed = builder.apply(
                "or", packed, builder.apply("shl", builder.apply("and", number, (1 << width) - 1), start)
            )
        return narrowed(context, [packed], type)

    @intrinsic(
        f"unpack_{format.replace('srgb_unorm4x8', 'unorm4x8_srgb')}_to_{real}", f"{vector} NAME({word});"
    )
    def unpack(context: Context, type: MetalType, operands: Sequence[Operand]) -> Held:
        builder = context.builder
        packed = builder.cast(places.load(context, operands[0]).parts[0], I32 if signed else U32)
        parts = []
        for index, (start, width, scale) in enumerate(fields):
            number = builder.apply("shr", builder.apply("shl", packed, 32 - start - width), 32 - width)
            x = builder.apply("div", builder.cast(number, F32), scale)
            x = builder.apply("fmax", x, -1) if signed else x
            parts.append(_from_srgb(builder, x) if index < curved else x)
        return narrowed(context, parts, type)


for _format, _widths in _FORMATS.items():
    _define(_format, _widths, "float")
    _define(_format, _widths, "half")
