"""A dispatch as a careful user of wgpu-py writes it: all that can be is made beforehand."""

import functools

import numpy as np

import lanewise as lw
from benchmarks.harness import Missing


def lanewise_device():
    try:
        return lw.device("webgpu")
    except lw.DeviceError as error:
        raise Missing(str(error)) from None


@functools.cache
def wgpu_device():
    """Apart from Lanewise's, which stops batching its work once it is shared."""
    lanewise_device()
    from lanewise.backends.webgpu.adapters import open_best

    return open_best()


class Dispatch:
    """Binding 0 is a uniform that holds `numbers`, and the `arrays` follow. The last is the output."""

    def __init__(self, source, numbers, arrays, groups):
        self._device = device = wgpu_device()
        self._groups = groups
        self._numbers = device.create_buffer_with_data(data=numbers, usage="UNIFORM|COPY_DST")
        buffers = [device.create_buffer_with_data(data=each, usage="STORAGE|COPY_SRC") for each in arrays]
        self._output, self._like = buffers[-1], arrays[-1]
        module = device.create_shader_module(code=source)
        self._pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
        entries = [{"binding": n, "resource": each} for n, each in enumerate([self._numbers, *buffers])]
        layout = self._pipeline.get_bind_group_layout(0)
        self._bind_group = device.create_bind_group(layout=layout, entries=entries)

    def set_numbers(self, numbers):
        self._device.queue.write_buffer(self._numbers, 0, numbers)

    def submit(self):
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(self._pipeline)
        compute.set_bind_group(0, self._bind_group)
        compute.dispatch_workgroups(*self._groups)
        compute.end()
        self._device.queue.submit([encoder.finish()])

    def wait(self):
        self._device.queue.on_submitted_work_done_sync()

    def read(self):
        data = self._device.queue.read_buffer(self._output)
        return np.frombuffer(data, self._like.dtype).reshape(self._like.shape)
