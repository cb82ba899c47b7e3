"""What a device's float arithmetic may leave out."""

import ml_dtypes
import numpy as np

# A float16 is computed as a normal float32.
_FLUSHED = (ml_dtypes.bfloat16, np.float32, np.float64)


def flushes(device):
    """Whether arithmetic may take a subnormal operand or result to be zero."""
    return device.name.startswith("webgpu")


def is_subnormal(array):
    if array.dtype not in _FLUSHED:
        return np.zeros(array.shape, bool)
    return (array != 0) & (abs(array) < ml_dtypes.finfo(array.dtype).tiny)


def computable(device, *arrays):
    """Where a device has to be right, given the operands and the true results."""
    lost = np.any([is_subnormal(each) for each in arrays], axis=0)
    return ~lost if flushes(device) else np.ones_like(lost)


def without_extremes(array):
    """A copy in which 3 replaces the floats that are subnormal, or whose half or reciprocal is."""
    if not isinstance(array, (np.ndarray, np.generic)) or array.dtype not in _FLUSHED:
        return array
    limits = ml_dtypes.finfo(array.dtype)
    extreme = ((array != 0) & (abs(array) <= limits.tiny)) | (abs(array) == limits.max)
    return np.where(extreme, array.dtype.type(3), array)[()]
