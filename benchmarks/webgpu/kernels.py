"""Each kernel in Python, with its checks on, and in WGSL. Both take their sizes at run time."""

import numpy as np

import lanewise as lw
from benchmarks.cpu import in_python
from benchmarks.harness import Contender, Contest, Role
from benchmarks.webgpu.by_hand import Dispatch, lanewise_device

COPY = """
@group(0) @binding(0) var<uniform> count: u32;
@group(0) @binding(1) var<storage, read> source: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < count { out[id.x] = source[id.x]; }
}
"""

STENCIL = """
@group(0) @binding(0) var<uniform> size: vec2u;
@group(0) @binding(1) var<storage, read> field: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x > 0 && id.x < size.x - 1 && id.y > 0 && id.y < size.y - 1 {
        let i = id.y * size.x + id.x;
        out[i] = 0.2 * (field[i] + field[i - 1] + field[i + 1] + field[i - size.x] + field[i + size.x]);
    }
}
"""

MATMUL = """
@group(0) @binding(0) var<uniform> n: u32;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<f32>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;
var<workgroup> a_tile: array<array<f32, 16>, 16>;
var<workgroup> b_tile: array<array<f32, 16>, 16>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_id) local: vec3u) {
    var total = 0.0;
    for (var start = 0u; start < n; start += 16u) {
        a_tile[local.y][local.x] = a[id.y * n + start + local.x];
        b_tile[local.y][local.x] = b[(start + local.y) * n + id.x];
        workgroupBarrier();
        for (var k = 0u; k < 16u; k++) { total += a_tile[local.y][k] * b_tile[k][local.x]; }
        workgroupBarrier();
    }
    out[id.y * n + id.x] = total;
}
"""


def copy(source, out):
    i = lw.position().x
    out[i] = source[i]


def copy_contest(size):
    source = _random(size)
    return _contest(copy, {"grid": size}, COPY, (size // 256,), [source], source)


def stencil_contest(size):
    field, expected = _random((size, size)), np.zeros((size, size), np.float32)
    around = field[1:-1, :-2] + field[1:-1, 2:] + field[:-2, 1:-1] + field[2:, 1:-1]
    expected[1:-1, 1:-1] = 0.2 * (field[1:-1, 1:-1] + around)
    return _contest(in_python.stencil, {"grid": (size, size)}, STENCIL, (size // 16,) * 2, [field], expected)


def matmul_contest(size):
    a, b = _random((2, size, size))
    options = {"grid": (size, size), "group": (16, 16)}
    return _contest(in_python.matmul, options, MATMUL, (size // 16,) * 2, [a, b], a @ b)


def _random(shape):
    return np.random.default_rng(0).random(shape, np.float32)


def _contest(function, options, source, groups, inputs, expected):
    """Each contender's call runs the kernel, waits, and gives a function that reads the output."""
    arrays = [*inputs, np.zeros_like(expected)]

    def generated():
        device, kernel = lanewise_device(), lw.kernel(function)
        buffers = [device.array(each) for each in arrays]

        def call():
            kernel(*buffers, **options)
            device.wait()
            return buffers[-1].numpy

        return call

    def by_hand():
        dispatch = Dispatch(source, np.full(4, len(expected), np.uint32), arrays, groups)

        def call():
            dispatch.submit()
            dispatch.wait()
            return dispatch.read

        return call

    contenders = [
        Contender("Lanewise", Role.LANEWISE, generated),
        Contender("WGSL by hand", Role.PEER, by_hand),
    ]
    return Contest(contenders, lambda call: np.testing.assert_allclose(call()(), expected, rtol=1e-4))
