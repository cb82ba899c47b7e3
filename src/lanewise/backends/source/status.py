"""Turns a device's status buffer into printed lines and errors, at each wait."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable

from lanewise.backends.source.abi import STATUS_HEADER_BYTES, SourceKernel, read_status, status_size


class StatusReader:
    """Knows which kernel each tag stands for. One serves a device."""

    def __init__(self) -> None:
        self._kernels: dict[int, SourceKernel] = {}
        self._tags = itertools.count(1)
        self._unused: list[int] = []

    def register(self, kernel: SourceKernel, executable: object) -> int:
        """A tag for a kernel, which is remembered until the first wait after `executable` is gone."""
        if not kernel.sites:
            return 0
        tag = next(self._tags)
        self._kernels[tag] = kernel
        weakref.finalize(executable, self._unused.append, tag)
        return tag

    def report(self, read: Callable[[int], bytes], clear: Callable[[], object]) -> None:
        """Print and raise what the work queued so far has left. The caller holds the device's lock.

        `read` waits for that work and gives so many of the buffer's first bytes. `clear` zeroes its header.
        """
        unused = len(self._unused)
        size = status_size(read(STATUS_HEADER_BYTES))
        lines, error = read_status(read(size), self._kernels.__getitem__) if size else ([], None)
        if size:
            clear()
        for _ in range(unused):
            del self._kernels[self._unused.pop(0)]
        for line in lines:
            sys.stdout.write(line + "\n")
        if error is not None:
            raise error
