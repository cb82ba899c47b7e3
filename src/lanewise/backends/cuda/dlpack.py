"""GPU arrays to and from DLPack capsules.

NumPy makes and takes the capsules, so their lifetimes and deleters are in its native code. It is told that
the memory is the host's, and never touches an element. The array that it makes must not outlive these
functions, since even printing it would crash.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise.runtime.storage import DeviceArray

CPU, CUDA = 1, 2
_UNSIGNED, _BFLOAT = 1, 4
# A versioned capsule has a version, a context, a deleter and flags before its tensor.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}


class _Tensor(ctypes.Structure):
    """The first fields of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_capsule(array: DeviceArray, ordinal: int, max_version: tuple[int, int] | None) -> Any:
    """Raises BufferError for what DLPack cannot describe, such as records."""
    is_bfloat = array.dtype.name == "bfloat16"
    interface = {
        "version": 3,
        "data": (array.address, not array.writable),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": "<u2" if is_bfloat else array.dtype.str,
    }
    owner = SimpleNamespace(__array_interface__=interface, memory=array.memory)
    capsule = np.asarray(owner).__dlpack__(max_version=max_version)
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = CUDA, ordinal
    if is_bfloat:
        tensor.code = _BFLOAT
    return capsule


def from_capsule(capsule: Any) -> DeviceArray:
    """The array's `memory` calls the producer's deleter when it is freed."""
    tensor = _tensor(capsule)
    device, code = (tensor.device_type, tensor.device_id), tensor.code
    is_bfloat = (code, tensor.bits) == (_BFLOAT, 16)
    tensor.device_type, tensor.device_id, tensor.code = CPU, 0, _UNSIGNED if is_bfloat else code
    try:
        view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    finally:
        (tensor.device_type, tensor.device_id), tensor.code = device, code
    memory, address, shape, strides = view.base, view.ctypes.data, view.shape, view.strides
    dtype, writable = view.dtype, view.flags.writeable
    del view
    if is_bfloat:
        import ml_dtypes

        dtype = np.dtype(ml_dtypes.bfloat16)
    return DeviceArray(memory, address, shape, strides, dtype, writable)


def _tensor(capsule: Any) -> _Tensor:
    name = _name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise BufferError("its DLPack capsule has already been used")
    return _Tensor.from_address(_pointer(capsule, name) + _TENSOR_OFFSETS[name])
