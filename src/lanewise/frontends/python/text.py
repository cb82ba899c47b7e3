"""The text of f-strings, `print` and `assert`, as messages with places for run-time numbers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lanewise.errors import Error, LimitError
from lanewise.frontends.python import memory, series
from lanewise.frontends.python.context import Context
from lanewise.frontends.python.values import Refusal, Scalar, Small, Text, View, describe, dtype_of, is_static
from lanewise.ir.builtins import MAX_MESSAGE_VALUES
from lanewise.ir.nodes import Message, Value

Piece = str | tuple[Value, str]

MAX_FORMAT = 1000


def pieces(context: Context, value: Any, specification: str = "") -> list[Piece]:
    """`format(value, specification)`."""
    if isinstance(value, View | Small) and not value.shape and not value.dtype.names:
        value = memory.number(context, value)
    if isinstance(value, Scalar):
        _formatted(dtype_of(value.value.type).type(0), specification)
        return [(value.value, specification)]
    if is_static(value):
        return [_formatted(value, specification)]
    if specification:
        raise Refusal(f"{describe(value)} takes no format specification")
    if isinstance(value, Text):
        return list(value.pieces)
    if isinstance(value, tuple):
        return ["(", *joined(context, value, ", "), ",)" if len(value) == 1 else ")"]
    if isinstance(value, View | Small):
        parts = series.items(context, value)
        return ["[", *joined(context, parts, " "), "]"] if value.shape else pieces(context, parts)
    raise Refusal(f"{describe(value)} cannot be printed")


def _formatted(value: Any, specification: str) -> str:
    widths = "".join(each if each.isdecimal() else " " for each in specification).split()
    if any(len(width) > 9 or int(width) > MAX_FORMAT for width in widths):
        raise Refusal(f"a format's width and precision may be at most {MAX_FORMAT}", LimitError)
    try:
        return format(value, specification)
    except (TypeError, ValueError) as error:
        raise Refusal(f"the format '{specification}' does not apply here: {error}") from None


def joined(context: Context, values: Iterable[Any], separator: str) -> list[Piece]:
    return [piece for value in values for piece in (separator, *pieces(context, value))][1:]


def message(text: Iterable[Piece], error: type[Error] | None = None) -> tuple[Message, list[Value]]:
    parts, values, formats = [""], [], []
    for piece in text:
        if isinstance(piece, str):
            parts[-1] += piece
        else:
            parts.append("")
            values.append(piece[0])
            formats.append(piece[1])
    if len(values) > MAX_MESSAGE_VALUES:
        raise Refusal(
            f"a message may show {MAX_MESSAGE_VALUES} run-time numbers, and this has {len(values)}. Split it",
            LimitError,
        )
    return Message(tuple(parts), error, tuple(formats) if any(formats) else ()), values
