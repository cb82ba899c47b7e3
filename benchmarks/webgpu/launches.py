"""The cost of one small launch, in a run of many that ends with a read of their result."""

import struct
import time

import numpy as np

import lanewise as lw
from benchmarks.harness import Contender, Contest, Role
from benchmarks.webgpu.by_hand import Dispatch, lanewise_device, wgpu_device

SIZE, LAUNCHES = 256, 500

ADD = """
struct Numbers { amount: i32, count: u32 }
@group(0) @binding(0) var<uniform> numbers: Numbers;
@group(0) @binding(1) var<storage, read> x: array<i32>;
@group(0) @binding(2) var<storage, read_write> y: array<i32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < numbers.count { y[id.x] += numbers.amount * x[id.x]; }
}
"""


def add(amount, x, y):
    i = lw.position().x
    y[i] += amount * x[i]


def contest(*, changing, reading):
    """`changing` passes another number each time, and `reading` reads the result after each launch."""
    arrays = [np.ones(SIZE, np.int32), np.zeros(SIZE, np.int32)]
    amounts = range(LAUNCHES) if changing else [1] * LAUNCHES

    def timed(launch, read):
        def call():
            before, start = read(), time.perf_counter()
            for amount in amounts:
                launch(amount)
                if reading:
                    read()
            after, seconds = read(), time.perf_counter() - start
            np.testing.assert_array_equal(after - before, sum(amounts))
            return seconds / LAUNCHES

        return call

    def generated(device):
        kernel, (x, y) = lw.kernel(add), map(device.array, arrays)
        return timed(lambda amount: kernel(amount, x, y, grid=SIZE), y.numpy)

    def by_hand():
        dispatch = Dispatch(ADD, struct.pack("<iI", 1, SIZE), arrays, (1,))

        def launch(amount):
            if changing:
                dispatch.set_numbers(struct.pack("<iI", amount, SIZE))
            dispatch.submit()

        return timed(launch, dispatch.read)

    makers = [
        ("Lanewise", Role.LANEWISE, lambda: generated(lanewise_device())),
        ("Lanewise, caller's device", Role.LANEWISE, lambda: generated(lw.device(wgpu_device()))),
        ("wgpu-py", Role.PEER, by_hand),
    ]
    return Contest([Contender(*maker, times_itself=True) for maker in makers], lambda call: call())
