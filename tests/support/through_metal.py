"""A device that prints each kernel as MSL, compiles that text back, and runs it as a native program would."""

import ctypes
import math

import numpy as np

import lanewise as lw
from lanewise.backends.cpu.device import CpuDevice
from lanewise.backends.source import abi, metal
from lanewise.runtime.device import Device
from lanewise.runtime.storage import address_of, span_of


class ThroughMetal(CpuDevice):
    name = "through-metal"
    shortcut = Device.shortcut
    prepare = Device.prepare

    def identity(self):
        return self.name

    def compile(self, program, block, library, *, general):
        return metal.generate(program, block, library, general=general)

    def load(self, compiled, name):
        # With checks on, an access that the text's own checks let through by mistake fails the test.
        return compiled, lw.compile_metal(compiled.text)[compiled.entry]

    def launch(self, dispatch):
        source, kernel = dispatch.executable
        status = np.zeros(abi.STATUS_BYTES // 4, np.uint32)
        buffers = [whole_span(dispatch.arrays[index]) for index in source.arguments]
        buffers += [np.frombuffer(source.parameters(dispatch.block), np.uint8)] * bool(source.fields)
        buffers += [status] * bool(source.sites)
        try:
            kernel(*buffers, groups=source.tiling.groups(dispatch.block), group=source.tiling.group)
        except lw.Error as error:
            raise AssertionError(f"{error}\n{source.text}") from None
        lines, error = abi.read_status(status.tobytes(), lambda _: source)
        for line in lines:
            print(line)
        if error:
            raise error


def whole_span(array):
    """An array's memory from its lowest byte to its highest, as elements if they fill it evenly."""
    size, origin = span_of(array)
    memory = np.frombuffer((ctypes.c_char * size).from_address(address_of(array) - origin), np.uint8)
    return memory if array.dtype.names or math.fmod(size, array.itemsize) else memory.view(array.dtype)


THROUGH_METAL = ThroughMetal()
