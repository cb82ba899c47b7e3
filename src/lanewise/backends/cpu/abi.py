"""The contract between a compiled kernel and the code that runs it.

The grid is cut into units of `tile` threads, so there are prod(ceil(grid / tile)) units, and

    int64 entry(launch block, int64 first unit, int64 end unit, worker record)

runs some of them and returns a `Status`. Lower units hold earlier threads along each axis.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from lanewise.ir.builtins import MAX_MESSAGE_VALUES
from lanewise.ir.guard import Guard
from lanewise.runtime.faults import Site as Site

ENTRY = "entry"
SIMD_WIDTH = 32
MAX_GROUP_THREADS = 1024
# About how many operations a kernel does between calls of `poll`: a millisecond or so.
POLL_BUDGET = 1 << 21


class Status(IntEnum):
    DONE = 0
    FAULT = 1  # a check failed, as SITE, POSITION and VALUES describe
    STOPPED = 2  # `poll` said to stop


class Worker(IntEnum):
    """The 8-byte words of a worker record. The runner may keep words of its own from END on."""

    SCRATCH = 0  # the address of `scratch_size` bytes for this worker alone, aligned to 64
    POLL = 1  # int64 poll(worker record): non-zero stops the kernel
    PRINT = 2  # int64 print(worker record): shows the line that SITE and VALUES describe
    BUDGET = 3  # the kernel counts this down, and on passing zero polls and sets it to POLL_BUDGET
    SITE = 4  # an index into `sites`
    POSITION = 5  # three words
    VALUES = 8  # each value's bits, in the low bytes of a word
    END = VALUES + MAX_MESSAGE_VALUES


@dataclass(frozen=True)
class CompiledKernel:
    """Machine code for the launches that `guard` admits.

    `cost` estimates the operations in one unit; if `loops`, the true number depends on the data.
    `written` and `atomic` are the array arguments that it may write, and those that need to be aligned.
    """

    code: bytes
    guard: Guard
    tile: tuple[int, int, int]
    scratch_size: int
    cost: int
    loops: bool
    sites: tuple[Site, ...]
    written: frozenset[int]
    atomic: frozenset[int]
