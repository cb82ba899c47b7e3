"""The kernels in Lanewise's Python. `contenders` applies `lw.kernel`, with and without checks."""

import math

import numpy as np

import lanewise as lw

TILE = 16


def sine(m, x, out):
    i = lw.position().x
    out[i] = math.sin(x[i]) * m * m


def saxpy(a, x, y):
    i = lw.position().x
    y[i] += a * x[i]


def stencil(field, out):
    x, y = lw.position().x, lw.position().y
    height, width = field.shape
    if 0 < x < width - 1 and 0 < y < height - 1:
        out[y, x] = 0.2 * (
            field[y, x] + field[y, x - 1] + field[y, x + 1] + field[y - 1, x] + field[y + 1, x]
        )


def blur(image, out):
    x, y = lw.position().x, lw.position().y
    height, width, _ = image.shape
    for channel in range(3):
        total = np.int32(8)
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                row, column = min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)
                total += (2 - abs(dy)) * (2 - abs(dx)) * np.int32(image[row, column, channel])
        out[y, x, channel] = np.uint8(total >> 4)


def normal_cdf(d):
    """Abramowitz and Stegun's formula 26.2.17."""
    k = 1 / (1 + 0.2316419 * abs(d))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.39894228 * math.exp(-0.5 * d * d) * series
    return 1 - tail if d > 0 else tail


def black_scholes(price, strike, years, rate, volatility, out):
    i = lw.position().x
    spread = volatility * math.sqrt(years[i])
    d1 = (math.log(price[i] / strike[i]) + (rate + 0.5 * volatility * volatility) * years[i]) / spread
    discounted = strike[i] * math.exp(-rate * years[i])
    call = price[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    put = call - price[i] + discounted
    out[0, i] = call
    out[1, i] = put


def mandelbrot(limit, out):
    x, y = lw.position().x, lw.position().y
    height, width = out.shape
    real, imaginary = np.float32(x) * (3 / width) - 2, np.float32(y) * (3 / height) - 1.5
    a = b = np.float32(0)
    steps = 0
    while steps < limit and a * a + b * b <= 4:
        a, b = a * a - b * b + real, 2 * a * b + imaginary
        steps += 1
    out[y, x] = steps


def nbody(x, y, z, mass, out):
    i = lw.position().x
    ax = ay = az = np.float32(0)
    for j in range(len(x)):
        dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
        # Numba's fastmath and OpenCL's rsqrt are approximate too.
        inverse = lw.fast_rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
        pull = mass[j] * inverse * inverse * inverse
        ax += dx * pull
        ay += dy * pull
        az += dz * pull
    out[0, i] = ax
    out[1, i] = ay
    out[2, i] = az


def gather(table, indices, out):
    i = lw.position().x
    out[i] = table[indices[i]]


def histogram(values, counts):
    lw.atomic_add(counts, values[lw.position().x], 1)


def matmul(a, b, out):
    a_tile = lw.shared((TILE, TILE), np.float32)
    b_tile = lw.shared((TILE, TILE), np.float32)
    column, row = lw.position().x, lw.position().y
    x, y = lw.local_position().x, lw.local_position().y
    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        lw.barrier()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        lw.barrier()
    out[row, column] = total


def reduction(values, sums):
    partial = lw.shared(256, np.float32)
    i = lw.local_position().x
    partial[i] = values[lw.position().x]
    lw.barrier()
    stride = 128
    while stride > 0:
        if i < stride:
            partial[i] += partial[i + stride]
        lw.barrier()
        stride //= 2
    if i == 0:
        sums[lw.group_position().x] = partial[0]


def transfer_2d(step, source, out):
    i = lw.position().x * lw.grid_size().y + lw.position().y
    out[i] = source[i] + step


def transfer_3d(step, source, out):
    at, size = lw.position(), lw.grid_size()
    i = (at.x * size.y + at.y) * size.z + at.z
    out[i] = source[i] + step
