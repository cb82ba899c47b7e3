"""Copies between device arrays of any strides, by a kernel that moves words."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from lanewise.frontends.python import PythonSource
from lanewise.language import position
from lanewise.runtime.arguments import Binder, build_block, distinct_arrays
from lanewise.runtime.device import Device, Library
from lanewise.runtime.geometry import Geometry
from lanewise.runtime.plan import Dispatch
from lanewise.runtime.storage import DeviceArray, span_of
from lanewise.runtime.variants import Specialisations

# An extent, and the strides of the destination and the source.
Axis = tuple[int, int, int]


def copy_words(destination: Any, source: Any, to: Any, at: Any, axes: Any) -> None:
    """`to` and `at` are the places of element 0, and `axes` go from the innermost outwards."""
    rest = position().x
    for axis in range(len(axes) - 1):
        index = rest % axes[axis][0]
        rest //= axes[axis][0]
        to += index * axes[axis][1]
        at += index * axes[axis][2]
    last = len(axes) - 1
    destination[to + rest * axes[last][1]] = source[at + rest * axes[last][2]]


class Mover:
    def __init__(self, device: Device, library: Library, word_size: int) -> None:
        self._device = device
        self._library = library
        self._word_size = word_size

    def dispatch(self, destination: DeviceArray, source: DeviceArray) -> Dispatch:
        """A launch that copies with broadcasting. The arrays are not empty, and share no byte."""
        axes = _axes(destination, source)
        run = axes.pop(0)[0]
        strides = [stride for axis in axes for stride in axis[1:]]
        word = math.gcd(self._word_size, run, destination.address, source.address, *strides)
        axes = [(extent, to // word, at // word) for extent, to, at in axes]
        if run > word or not axes:
            axes.insert(0, (run // word, 1, 1))
        (first, to), (second, at) = _words(destination, word), _words(source, word)
        binder, specialisations = self._kernel
        bound = binder.bind([first, second, to, at, tuple(axes)], {}, None)
        arrays = distinct_arrays(bound)
        block = build_block(Geometry((math.prod(axis[0] for axis in axes), 1, 1), None), bound, arrays)
        specialisation = specialisations.find(self._device, tuple(each.kind for each in bound), block)
        variant = specialisation.variant(block)
        if not variant.proven:
            specialisation.prove(variant)
        return Dispatch(variant.executable, block, arrays)

    @cached_property
    def _kernel(self) -> tuple[Binder, Specialisations]:
        source = PythonSource(copy_words, checked=False, fma=False)
        return Binder(source.name, source.parameters), Specialisations(source, self._library)


def _axes(destination: DeviceArray, source: DeviceArray) -> list[Axis]:
    """The fewest axes that describe the copy in bytes, in the order of the destination's memory."""
    missing = len(destination.shape) - len(source.shape)
    reads = [0] * missing + [stride * (n > 1) for n, stride in zip(source.shape, source.strides, strict=True)]
    given = zip(destination.shape, destination.strides, reads, strict=True)
    axes = [(destination.dtype.itemsize, 1, 1)]
    for extent, to, at in sorted((axis for axis in given if axis[0] > 1), key=lambda axis: abs(axis[1])):
        inner, inner_to, inner_at = axes[-1]
        if (to, at) == (inner * inner_to, inner * inner_at):
            axes[-1] = (inner * extent, inner_to, inner_at)
        else:
            axes.append((extent, to, at))
    return axes


def _words(array: DeviceArray, word: int) -> tuple[DeviceArray, int]:
    """All the words from an array's lowest to its highest, and the index among them of element 0."""
    size, origin = span_of(array)
    flat = DeviceArray.contiguous(array.memory, array.address - origin, (size // word,), np.dtype(f"u{word}"))
    return flat, origin // word
