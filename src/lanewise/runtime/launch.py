"""The general path of a launch on any device: every check, then staging, and the run or its recording."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.errors import ArgumentError, DeviceError, Error
from lanewise.ir.signature import Array
from lanewise.runtime.arguments import (
    Binder,
    Bound,
    build_block,
    check_writes,
    distinct_arrays,
    writable_view,
)
from lanewise.runtime.buffer import Buffer
from lanewise.runtime.device import Device
from lanewise.runtime.geometry import Geometry
from lanewise.runtime.plan import Dispatch, current_plan, plan_for
from lanewise.runtime.storage import HostArray, Storage
from lanewise.runtime.variants import Specialisation, Specialisations, Variant

Call: TypeAlias = Callable[..., None]

# The keywords of a launch that are not arguments of the kernel.
OPTIONS = ("grid", "groups", "group", "device", "threadgroup_memory")


class Precedent(NamedTuple):
    """A call that passed every check and ran, with no copies. `keywords` are in the caller's order."""

    binder: Binder
    positional: int
    keywords: dict[str, Any]
    bound: Sequence[Bound]
    block: bytes
    variant: Variant
    is_current: Callable[[], bool] | None


def home_of(bound: Sequence[Bound], asked: Device | None) -> Device | None:
    """The device of the buffers among the arguments, or else the one asked for, or else the plan's."""
    home, reason = asked, "device= is"
    for each in bound:
        if isinstance(each.value, Buffer) and each.array is not None:
            if home is not None and each.value.device is not home:
                raise DeviceError(
                    f"{each.what} is on {each.value.device.name}, but {reason} {home.name}. "
                    "Copy it there with device.array()."
                )
            if home is None:
                home, reason = each.value.device, "an earlier buffer is on"
    plan = current_plan()
    return plan.device if home is None and plan is not None else home


class Launch:
    """One call, from its bound arguments on. It `borrows` if it was given another library's GPU tensor."""

    def __init__(
        self,
        binder: Binder,
        bound: Sequence[Bound],
        geometry: Geometry,
        device: Device,
        *,
        borrows: bool = False,
    ) -> None:
        self._binder = binder
        self._borrows = borrows
        self._bound = bound
        self._geometry = geometry
        self._device = device
        self._plan = plan_for(device)
        self._arrays: dict[int, Storage] = distinct_arrays(bound)
        self._hosts: dict[int, HostArray] = {}
        self._staged: dict[int, HostArray] = {}
        for index, each in enumerate(bound):
            if not isinstance(each.array, np.ndarray):
                continue
            if self._plan is not None and not (isinstance(each.value, Buffer) or each.frozen):
                raise ArgumentError(
                    f"{each.what} is a host array, which a plan cannot hold. "
                    "Make it a buffer with device.array() or device.wrap() before the `with` block."
                )
            if index in self._arrays:
                self._hosts[index] = each.array

    @property
    def is_repeatable(self) -> bool:
        """Whether a like call needs only its launch block."""
        return self._plan is None and not self._staged and not self._borrows

    def run(self, specialisations: Specialisations) -> tuple[Specialisation, Variant, bytes]:
        self._stage(atomic=frozenset())
        specialisation, variant, block = self._choose(specialisations)
        if self._stage(variant.compiled.atomic):
            specialisation, variant, block = self._choose(specialisations)
        check_writes(self._bound, variant.compiled.written, self._binder.names)
        for index, host in self._staged.items():
            self._device.copy(self._arrays[index], host)
        try:
            with self._device.lock:
                self._device.submit(Dispatch(variant.executable, block, self._arrays))
                if self._plan is None:
                    self._finish(variant)
        except Error:
            specialisation.reject(variant)
            raise
        if not variant.proven:
            specialisation.prove(variant)
        return specialisation, variant, block

    def _stage(self, atomic: frozenset[int]) -> bool:
        """Make room on the device for each host array that it cannot use. Says whether there was one."""
        before = len(self._staged)
        for index, host in self._hosts.items():
            kind = self._bound[index].kind
            assert isinstance(kind, Array)
            usable = host.dtype == kind.dtype and self._device.uses_in_place(host, atomic=index in atomic)
            if not usable and index not in self._staged:
                self._staged[index] = host
                self._arrays[index] = self._device.allocate(host.shape, kind.dtype)
        return len(self._staged) > before

    def _choose(self, specialisations: Specialisations) -> tuple[Specialisation, Variant, bytes]:
        block = build_block(self._geometry, self._bound, self._arrays)
        specialisation = specialisations.find(self._device, tuple(each.kind for each in self._bound), block)
        if specialisation.needs_group and self._geometry.group is None:
            raise ArgumentError(
                f"Kernel {self._binder.kernel!r} uses group memory, barriers or group positions, so its "
                "result depends on the size of a group. Give group=, such as group=256."
            )
        return specialisation, specialisation.variant(block), block

    def _finish(self, variant: Variant) -> None:
        """A call on host arrays, borrowed tensors or no arrays returns when it is done."""
        if self._hosts or self._borrows or not self._arrays:
            self._device.wait()
        for index in variant.compiled.written & self._staged.keys():
            destination = writable_view(self._bound, index)
            assert destination is not None
            self._device.copy(destination, self._arrays[index])
