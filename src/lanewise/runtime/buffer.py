"""Arrays that live on a device."""

from __future__ import annotations

import enum
import itertools
import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.errors import (
    ArgumentError,
    BoundsError,
    BufferSizeError,
    BufferUsageError,
    ClosedError,
    DeviceError,
)
from lanewise.runtime.plan import refuse_read
from lanewise.runtime.storage import HostArray, Storage, element_dtype, is_contiguous, is_writable

if TYPE_CHECKING:
    from lanewise.runtime.device import Device

# Users' kernels and buffers share these ids. Taking the next is one step, so threads cannot collide.
next_id = itertools.count(1).__next__


class Usage(enum.Flag):
    """What a buffer may be used for: as a kernel's argument, and as the source or destination of a copy."""

    STORAGE = 1
    COPY_SRC = 2
    COPY_DST = 4


ALL_USAGES = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST


class Bindable:
    """Native code finds `bindable` in the first slot: the storage if a launch may use it, or else None."""

    __slots__ = ("bindable",)
    bindable: Storage | None


class Buffer(Bindable):
    """An n-dimensional array on a device. Make one with a device's `array`, `empty`, `zeros` or `wrap`."""

    __slots__ = ("__weakref__", "_storage", "device", "dtype", "id", "shape", "usage")

    def __init__(
        self, device: Device, storage: Storage, usage: Usage = ALL_USAGES, *, internal: bool = False
    ) -> None:
        self._storage: Storage | None = storage
        self.bindable = storage if usage is ALL_USAGES or Usage.STORAGE in usage else None
        self.device = device
        self.shape: tuple[int, ...] = storage.shape
        self.dtype: np.dtype[Any] = storage.dtype
        self.usage = usage
        self.id = 0 if internal else next_id()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def closed(self) -> bool:
        return self._storage is None

    def storage(self, need: Usage | None = None, what: str = "This buffer") -> Storage:
        """The elements, for a use that the buffer must allow. `what` names the buffer in errors."""
        storage = self._storage
        if storage is None:
            raise ClosedError(f"{what} (buffer {self.id}) is closed. Make a new buffer, or close it later.")
        if need is not None and need not in self.usage:
            raise BufferUsageError(
                f"{what} has the usage {self.usage.name}, but this needs {need.name}. Add that to its usage=."
            )
        return storage

    def numpy(self) -> HostArray:
        """A copy on the host, once the work queued so far is done."""
        storage = self.storage(Usage.COPY_SRC)
        refuse_read()
        result = np.empty(self.shape, self.dtype)
        self.device.copy(result, storage)
        return result

    def item(self) -> Any:
        if self.size != 1:
            raise BufferSizeError(f"item() needs one element, but the shape is {self.shape}. Use numpy().")
        return self.numpy().item()

    def reshape(self, *shape: Any) -> Buffer:
        """The same elements in another shape."""
        storage, wanted = self.storage(), shape[0] if len(shape) == 1 else shape
        if not is_contiguous(storage):
            raise ArgumentError(
                "Only a contiguous buffer can be reshaped. Copy it with device.array() first."
            )
        try:
            return self._derive(storage.reshape(wanted))
        except (TypeError, ValueError) as error:
            raise BufferSizeError(
                f"A buffer of shape {self.shape} cannot become {wanted}: {error}."
            ) from None

    def view(self, dtype: Any) -> Buffer:
        """The same bytes as another type of element."""
        storage, wanted = self.storage(), buffer_dtype(dtype)
        try:
            return self._derive(storage.view(wanted))
        except ValueError as error:
            raise BufferSizeError(
                f"A {self.dtype} buffer of shape {self.shape} cannot be viewed as {wanted}: {error}"
            ) from None

    def close(self) -> None:
        """Give up this reference to the memory. Views, plans and work in flight keep their own."""
        self.bindable = self._storage = None

    def __getitem__(self, key: Any) -> Buffer:
        return self._derive(_select(self.storage(), key))

    def __setitem__(self, key: Any, value: Any) -> None:
        destination = _select(self.storage(Usage.COPY_DST), key)
        if not is_writable(destination):
            raise BufferUsageError("This buffer wraps read-only memory. Copy it with device.array() first.")
        self.device.assign(destination, value)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("A 0-d buffer has no length. Use item() for its value.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        storage = self.storage()
        refuse_read()
        if isinstance(storage, np.ndarray):
            return np.array(storage.view(), dtype, copy=copy)
        if copy is False:
            raise DeviceError(f"The host cannot share the memory of {self.device.name}. Use numpy().")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.device.export(self.storage(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.device, self.numpy(), self.usage)

    def __enter__(self) -> Buffer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        contents = f"{self.dtype}{list(self.shape)}"
        return f"<{'closed ' * self.closed}Buffer {self.id}: {contents} on {self.device.name}>"

    def _derive(self, storage: Storage) -> Buffer:
        return Buffer(self.device, storage, self.usage, internal=not self.id)


def _restore(device: Device, contents: HostArray, usage: Usage) -> Buffer:
    return device.array(contents, usage=usage)


def buffer_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        wanted = np.dtype(dtype)
    except (TypeError, ValueError):
        raise ArgumentError(f"dtype is {dtype!r}, but must be a NumPy type, such as np.float32.") from None
    return element_dtype(wanted, "The buffer")


def _select(storage: Storage, key: Any) -> Storage:
    parts = key if isinstance(key, tuple) else (key,)
    try:
        if any(isinstance(part, bool) for part in parts):
            raise TypeError
        basic = [x if x is None or x is ... or isinstance(x, slice) else operator.index(x) for x in parts]
        # An Ellipsis makes NumPy give a 0-d view where it would read an element.
        return storage[tuple(basic) if ... in basic else (*basic, ...)]
    except IndexError as error:
        raise BoundsError(f"In a buffer of shape {storage.shape}, {error}.") from None
    except (TypeError, ValueError):
        raise ArgumentError(
            f"A buffer is indexed by integers and slices, not by {key!r}. Index its numpy() instead."
        ) from None
