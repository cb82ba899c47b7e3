"""The kernels in numba-cuda, with float32 constants, since Python floats would make them use doubles."""

import math

from numba import cuda, float32


@cuda.jit
def copy(x, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = x[i]


@cuda.jit
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]


@cuda.jit
def sine(m, x, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = math.sin(x[i]) * m * m


@cuda.jit
def stencil(field, out):
    x, y = cuda.grid(2)
    height, width = field.shape
    if 0 < x < width - 1 and 0 < y < height - 1:
        total = field[y, x] + field[y, x - 1] + field[y, x + 1] + field[y - 1, x] + field[y + 1, x]
        out[y, x] = float32(0.2) * total


@cuda.jit
def mandelbrot(limit, out):
    x, y = cuda.grid(2)
    height, width = out.shape
    if x < width and y < height:
        real = float32(x) * (float32(3) / float32(width)) - float32(2)
        imaginary = float32(y) * (float32(3) / float32(height)) - float32(1.5)
        a = b = float32(0)
        steps = 0
        while steps < limit and a * a + b * b <= float32(4):
            a, b = a * a - b * b + real, float32(2) * a * b + imaginary
            steps += 1
        out[y, x] = steps


@cuda.jit
def gather(table, indices, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = table[indices[i]]


@cuda.jit
def histogram(values, counts):
    i = cuda.grid(1)
    if i < values.size:
        cuda.atomic.add(counts, values[i], 1)


@cuda.jit
def matmul(a, b, out):
    a_tile = cuda.shared.array((16, 16), float32)
    b_tile = cuda.shared.array((16, 16), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], 16):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(16):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    out[row, column] = total


@cuda.jit
def reduction(values, sums):
    partial = cuda.shared.array(256, float32)
    i = cuda.threadIdx.x
    partial[i] = values[cuda.grid(1)]
    cuda.syncthreads()
    stride = 128
    while stride > 0:
        if i < stride:
            partial[i] += partial[i + stride]
        cuda.syncthreads()
        stride //= 2
    if i == 0:
        sums[cuda.blockIdx.x] = partial[0]
