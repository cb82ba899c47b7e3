"""Finds and opens devices."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.backends.cpu import device as cpu
from lanewise.errors import ArgumentError, DeviceError
from lanewise.ir.nodes import Program
from lanewise.runtime.device import Device, Library

_DEVICES: dict[str, Device] = {"cpu": cpu.CPU}

# For each target of `Kernel.emit`, a function of the target, the program, a launch block and the library.
EMITTERS: dict[str, Callable[[str, Program, bytes, Library], str]] = dict.fromkeys(
    ("ir", "llvm", "asm"), cpu.emit
)


def devices() -> list[Device]:
    """The devices that work on this machine."""
    return list(_DEVICES.values())


def device(name: str | Device = "cpu") -> Device:
    """The device of this name. Each call gives the same object."""
    if isinstance(name, Device):
        return name
    if not isinstance(name, str):
        raise ArgumentError(f"The device is {name!r}, but must be a name such as 'cpu', or an lw.Device.")
    if name not in _DEVICES:
        raise DeviceError(f"There is no device named {name!r}. Choose from {list(_DEVICES)}.")
    return _DEVICES[name]
