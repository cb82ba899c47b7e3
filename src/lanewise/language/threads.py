"""Intrinsics that have a meaning only for a thread of a running kernel."""

from __future__ import annotations

from typing import Any, NamedTuple

from lanewise.errors import Error


class Axes(NamedTuple):
    """One number for each axis of the grid."""

    x: int
    y: int
    z: int


def _outside(name: str) -> Error:
    return Error(
        f"lw.{name}() works only inside a kernel. Mark the function with @lw.kernel and launch it with "
        "grid=, or call it from such a kernel."
    )


def position() -> Axes:
    """This thread's place in the grid."""
    raise _outside("position")


def grid_size() -> Axes:
    """The number of threads along each axis of the grid."""
    raise _outside("grid_size")


def local_position() -> Axes:
    """This thread's place in its group."""
    raise _outside("local_position")


def group_position() -> Axes:
    """The place of this thread's group among the groups."""
    raise _outside("group_position")


def group_size() -> Axes:
    """The launch's `group=`. A group at the grid's edge may have fewer threads."""
    raise _outside("group_size")


def group_count() -> Axes:
    """The number of groups along each axis."""
    raise _outside("group_count")


def lane() -> int:
    """This thread's place in its SIMD group."""
    raise _outside("lane")


def simd_width() -> int:
    """The number of lanes in a SIMD group on this device."""
    raise _outside("simd_width")


def shared(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array that the threads of a group share. Its contents start unspecified."""
    raise _outside("shared")


def local(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """An array of this thread's own. Its contents start unspecified."""
    raise _outside("local")


def barrier() -> None:
    """Wait for the rest of the group, and see what it wrote."""
    raise _outside("barrier")


def fence() -> None:
    """Order this thread's earlier accesses before its later ones, for the whole device."""
    raise _outside("fence")


def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Add `value` to `array[index]` in one step, and give the old element."""
    raise _outside("atomic_add")


def atomic_sub(array: Any, index: Any, value: Any) -> Any:
    """Subtract `value` from `array[index]` in one step, and give the old element."""
    raise _outside("atomic_sub")


def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """Lower `array[index]` to `value` in one step, and give the old element."""
    raise _outside("atomic_min")


def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Raise `array[index]` to `value` in one step, and give the old element."""
    raise _outside("atomic_max")


def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """Do `array[index] &= value` in one step, and give the old element."""
    raise _outside("atomic_and")


def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """Do `array[index] |= value` in one step, and give the old element."""
    raise _outside("atomic_or")


def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """Do `array[index] ^= value` in one step, and give the old element."""
    raise _outside("atomic_xor")


def atomic_exchange(array: Any, index: Any, value: Any) -> Any:
    """Set `array[index]` to `value` in one step, and give the old element."""
    raise _outside("atomic_exchange")


def atomic_compare_exchange(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Set `array[index]` to `value` if it is `expected`, and give the old element."""
    raise _outside("atomic_compare_exchange")


def atomic_load(array: Any, index: Any) -> Any:
    """Read an element that other threads may be writing."""
    raise _outside("atomic_load")


def atomic_store(array: Any, index: Any, value: Any) -> None:
    """Write an element that other threads may be reading."""
    raise _outside("atomic_store")


def simd_sum(value: Any) -> Any:
    """The sum over the lanes that reach this call together."""
    raise _outside("simd_sum")


def simd_min(value: Any) -> Any:
    """The least value among the lanes that reach this call together."""
    raise _outside("simd_min")


def simd_max(value: Any) -> Any:
    """The greatest value among the lanes that reach this call together."""
    raise _outside("simd_max")


def simd_any(condition: Any) -> bool:
    """Whether the condition holds in any lane that reaches this call."""
    raise _outside("simd_any")


def simd_all(condition: Any) -> bool:
    """Whether the condition holds in every lane that reaches this call."""
    raise _outside("simd_all")


def simd_ballot(condition: Any) -> Any:
    """A uint64 with a bit set for each lane in which the condition holds."""
    raise _outside("simd_ballot")


def simd_prefix_sum(value: Any, inclusive: bool = False) -> Any:
    """The sum over the lanes before this one, and this one too if `inclusive`."""
    raise _outside("simd_prefix_sum")


def simd_broadcast(value: Any, lane: Any = 0) -> Any:
    """The value of one lane, which all lanes name alike."""
    raise _outside("simd_broadcast")


def simd_shuffle(value: Any, lane: Any) -> Any:
    """The value of the lane that this thread names."""
    raise _outside("simd_shuffle")


def simd_shuffle_up(value: Any, delta: Any) -> Any:
    """The value of lane `lane() - delta`, or this thread's own if there is no such lane."""
    raise _outside("simd_shuffle_up")


def simd_shuffle_down(value: Any, delta: Any) -> Any:
    """The value of lane `lane() + delta`, or this thread's own if there is no such lane."""
    raise _outside("simd_shuffle_down")


def simd_shuffle_xor(value: Any, mask: Any) -> Any:
    """The value of lane `lane() ^ mask`."""
    raise _outside("simd_shuffle_xor")
