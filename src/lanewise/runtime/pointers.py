"""What may be bound to a Metal pointer or reference."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lanewise.errors import ArgumentError
from lanewise.frontends.source import KernelParameter
from lanewise.runtime.storage import Storage, is_contiguous
from lanewise.runtime.values import is_sequence, pack

_BYTES = (np.dtype(np.uint8), np.dtype(np.int8))


def takes_anything(parameter: KernelParameter) -> bool:
    return parameter.dtype is None or parameter.dtype in _BYTES


def refused_last_extent(parameter: KernelParameter) -> int | None:
    """The row length of an array that looks like this parameter's vectors, but lacks their padding."""
    padded = parameter.dtype is not None and parameter.dtype.shape[-1:] == (4,) and parameter.components == 3
    return 3 if padded else None


@functools.lru_cache(maxsize=1024)
def accepts(declared: np.dtype[Any], given: np.dtype[Any]) -> bool:
    """Whether an array of `given` elements may be bound to a pointer to `declared`."""
    return _matches(declared.base, given) or bool(declared.base.names and given in _BYTES)


def _matches(declared: np.dtype[Any], given: np.dtype[Any], *, whole: bool = True) -> bool:
    if not declared.fields or not given.fields:
        return declared == given
    if (whole and declared.itemsize != given.itemsize) or declared.itemsize < given.itemsize:
        return False
    for name, (field, offset, *_) in declared.fields.items():
        other, other_offset, *_ = given.fields.get(name, (None, None))
        if other is None or offset != other_offset or other.itemsize < field.itemsize:
            return False
        if (
            not _matches(field.base, other.base, whole=bool(field.shape))
            or field.shape[1:] != other.shape[1:]
        ):
            return False
    return True


def check_array(parameter: KernelParameter, array: Storage, dtype: np.dtype[Any], what: str) -> None:
    declared = parameter.dtype
    if declared is not None and not takes_anything(parameter) and not accepts(declared, dtype):
        raise ArgumentError(
            f"{what} has elements of type {dtype}, but is declared '{parameter.declared}', which needs "
            f"{declared.base}. Convert it with .astype(), or reinterpret it on purpose with .view()."
        )
    if declared is not None and len(array.shape) > 1 and array.shape[-1] == refused_last_extent(parameter):
        raise ArgumentError(
            f"{what} has shape {array.shape}, but is declared '{parameter.declared}', whose vectors have a "
            f"{4 * declared.base.itemsize}-byte stride. Pad the last axis to 4, or declare a packed_ vector."
        )
    if not is_contiguous(array):
        raise ArgumentError(
            f"{what} has shape {array.shape} and strides {array.strides}, but '{parameter.declared}' needs "
            "a C-contiguous array. Pass np.ascontiguousarray() of it."
        )


def pack_constant(parameter: KernelParameter, value: Any, what: str) -> tuple[np.dtype[Any], bytes]:
    """A Python value as the type that the parameter declares, or for a pointer as several of them."""
    if parameter.writable:
        raise ArgumentError(
            f"{what} is a {type(value).__name__}, but is declared '{parameter.declared}', which the kernel "
            "may write. Pass an array or a buffer, or declare it constant."
        )
    dtype = parameter.dtype
    if dtype is None:
        if not isinstance(value, np.generic):
            raise ArgumentError(f"{what} is declared '{parameter.declared}', so give it as a NumPy type.")
        dtype = value.dtype
    elif parameter.kind == "pointer" and _depth(value, dtype.ndim + 1) > dtype.ndim:
        dtype = np.dtype((dtype.base, (len(value), *dtype.shape)))
    return dtype, pack(value, dtype, what, parameter.components)


def _depth(value: Any, most: int) -> int:
    if not most or not is_sequence(value):
        return 0
    return 1 + _depth(value[0], most - 1) if len(value) else most
