"""Checks values against annotations. One that says nothing about a kernel's types is ignored."""

from __future__ import annotations

import enum
import re
import types
import typing
from functools import lru_cache
from typing import Any

import numpy as np

from lanewise.errors import CompileError, Error
from lanewise.frontends.python import scalars
from lanewise.frontends.python.context import Context
from lanewise.frontends.python.values import (
    Refusal,
    Scalar,
    Small,
    View,
    describe,
    dtype_of,
    is_number,
    rebuilt,
)
from lanewise.ir.types import type_of
from lanewise.language.markers import COMPILE_TIME, Const

_MISMATCH = object()
_PYTHON_KINDS: dict[Any, str] = {bool: "b", int: "biu", float: "biuf"}


@lru_cache(maxsize=256)
def _compiled(text: str) -> types.CodeType:
    return compile(text, "<annotation>", "eval")


def resolved(annotation: Any, function: Any) -> Any:
    """An annotation as an object, though it may have been written as a string."""
    for _ in range(2):
        if not isinstance(annotation, str):
            break
        try:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            known = {name: cell.cell_contents for name, cell in cells if name in annotation}
            annotation = eval(_compiled(annotation), function.__globals__, known)
        except Exception:
            # It uses a name that exists only for type checkers, or only where the function was defined.
            return Const if re.match(r"(\w+\.)*Const\b", annotation) else Any
    return annotation


def is_const(annotation: Any) -> bool:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return any(map(is_const, typing.get_args(annotation)))
    return COMPILE_TIME in getattr(annotation, "__metadata__", ())


def conformed(
    context: Context, value: Any, annotation: Any, what: str, error: type[Error] = CompileError
) -> Any:
    """A value that suits its annotation. A Python number takes an annotated NumPy type."""
    result = _conformed(context, value, annotation)
    if result is _MISMATCH:
        while typing.get_origin(annotation) is typing.Annotated:
            annotation = typing.get_args(annotation)[0]
        wanted = annotation.__name__ if isinstance(annotation, type) else str(annotation)
        raise Refusal(
            f"{what} is annotated as {wanted}, but is {describe(value)}. Convert it, or change that",
            error,
        )
    return result


def _conformed(context: Context, value: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return _conformed(context, value, arguments[0])
    if origin is typing.Union or origin is types.UnionType:
        for choice in sorted(
            arguments, key=lambda each: not isinstance(each, type) or each not in _PYTHON_KINDS
        ):
            if (result := _conformed(context, value, choice)) is not _MISMATCH:
                return result
        return _MISMATCH
    if origin is tuple:
        return _tuple(context, value, arguments)
    if origin is None or origin is types.NoneType:
        suits = value is None
    elif origin is np.ndarray or getattr(origin, "__name__", "") in ("NDArray", "Buffer"):
        suits = isinstance(value, View | Small) and _array_suits(value, arguments)
    elif isinstance(origin, np.dtype):
        return _number(context, value, origin.type)
    elif not isinstance(origin, type):
        suits = True
    elif origin in _PYTHON_KINDS or issubclass(origin, np.generic):
        return _number(context, value, origin)
    else:
        suits = (
            not issubclass(origin, str | enum.Enum) or issubclass(origin, int) or isinstance(value, origin)
        )
    return value if suits else _MISMATCH


def _tuple(context: Context, value: Any, wanted: tuple[Any, ...]) -> Any:
    if not isinstance(value, tuple):
        return _MISMATCH
    if not wanted or wanted[-1] is ...:
        wanted = (wanted[:1] or (Any,)) * len(value)
    items = [_conformed(context, *pair) for pair in zip(value, wanted, strict=False)]
    suits = len(wanted) == len(value) and all(item is not _MISMATCH for item in items)
    return rebuilt(type(value), items) if suits else _MISMATCH


def _array_suits(array: View | Small, arguments: tuple[Any, ...]) -> bool:
    extents = typing.get_args(arguments[0]) if len(arguments) == 2 else ()
    if extents and extents[-1] is not ... and len(extents) != len(array.shape):
        return False
    element = arguments[-1] if arguments else None
    if typing.get_origin(element) is np.dtype:
        element = typing.get_args(element)[0]
    element = typing.get_origin(element) or element
    is_typed = isinstance(element, type) and issubclass(element, np.generic)
    return not is_typed or np.issubdtype(array.dtype, element)


def _number(context: Context, value: Any, wanted: Any) -> Any:
    if isinstance(value, View | Small) and not value.shape:
        dtype, weak = value.dtype, False
    elif is_number(value):
        type, weak = scalars.kind_of(value)
        dtype = dtype_of(type)
    else:
        return _MISMATCH
    if wanted in _PYTHON_KINDS:
        found = type_of(dtype)
        return value if found and found.kind in _PYTHON_KINDS[wanted] else _MISMATCH
    exact = next((each for each in scalars.TYPES if each.label == wanted.__name__), None)
    if weak and exact:
        takes_it = scalars.promote((exact, False), scalars.kind_of(value))[0] is exact
        return Scalar(scalars.convert(context, value, exact)) if takes_it else _MISMATCH
    family = np.dtype(np.float16) if dtype.name == "bfloat16" and not exact else dtype
    suits = np.issubdtype(family, wanted) or (weak and dtype.kind != "f" and issubclass(wanted, np.number))
    return value if suits else _MISMATCH


def written(function: Any) -> dict[str, Any]:
    """A function's annotations. From Python 3.14, reading them evaluates them, which can fail."""
    try:
        return dict(function.__annotations__)
    except NameError:
        return {}
