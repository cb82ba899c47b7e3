"""The kernels in Numba. Literals are cast, because Numba would otherwise compute in float64."""

import math

import numpy as np
from numba import float32, get_num_threads, njit, prange

parallel = njit(parallel=True, fastmath=True, error_model="numpy")


@parallel
def sine(m, x, out):
    for i in prange(len(x)):
        out[i] = math.sin(x[i]) * m * m


@parallel
def saxpy(a, x, y):
    for i in prange(len(x)):
        y[i] += a * x[i]


@parallel
def stencil(field, out):
    height, width = field.shape
    for y in prange(1, height - 1):
        for x in range(1, width - 1):
            total = field[y, x] + field[y, x - 1] + field[y, x + 1] + field[y - 1, x] + field[y + 1, x]
            out[y, x] = float32(0.2) * total


@parallel
def blur(image, out):
    height, width, _ = image.shape
    for y in prange(height):
        for x in range(width):
            for channel in range(3):
                total = 8
                for dy in range(-1, 2):
                    for dx in range(-1, 2):
                        row, column = min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)
                        total += (2 - abs(dy)) * (2 - abs(dx)) * image[row, column, channel]
                out[y, x, channel] = total >> 4


@njit(fastmath=True, error_model="numpy", inline="always")
def normal_cdf(d):
    k = float32(1) / (float32(1) + float32(0.2316419) * abs(d))
    series = float32(1.781477937) + k * (float32(-1.821255978) + k * float32(1.330274429))
    series = k * (float32(0.31938153) + k * (float32(-0.356563782) + k * series))
    tail = float32(0.39894228) * math.exp(float32(-0.5) * d * d) * series
    return float32(1) - tail if d > 0 else tail


@parallel
def black_scholes(price, strike, years, rate, volatility, out):
    drift = rate + float32(0.5) * volatility * volatility
    for i in prange(len(price)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(price[i] / strike[i]) + drift * years[i]) / spread
        discounted = strike[i] * math.exp(-rate * years[i])
        call = price[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
        put = call - price[i] + discounted
        out[0, i] = call
        out[1, i] = put


@parallel
def mandelbrot(limit, out):
    height, width = out.shape
    for y in prange(height):
        for x in range(width):
            real = float32(x) * float32(3 / width) - float32(2)
            imaginary = float32(y) * float32(3 / height) - float32(1.5)
            a = b = float32(0)
            steps = 0
            while steps < limit and a * a + b * b <= float32(4):
                a, b = a * a - b * b + real, float32(2) * a * b + imaginary
                steps += 1
            out[y, x] = steps


@parallel
def nbody(x, y, z, mass, out):
    for i in prange(len(x)):
        ax = ay = az = float32(0)
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            inverse = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
            pull = mass[j] * inverse * inverse * inverse
            ax += dx * pull
            ay += dy * pull
            az += dz * pull
        out[0, i] = ax
        out[1, i] = ay
        out[2, i] = az


@parallel
def gather(table, indices, out):
    for i in prange(len(out)):
        out[i] = table[indices[i]]


@parallel
def histogram(values, counts):
    """Numba has no atomics on the CPU, so each thread counts on its own."""
    threads = get_num_threads()
    own = np.zeros((threads, len(counts)), np.uint32)
    for thread in prange(threads):
        for value in values[len(values) * thread // threads : len(values) * (thread + 1) // threads]:
            own[thread, value] += 1
    for thread in range(threads):
        for value in range(len(counts)):
            counts[value] += own[thread, value]


@parallel
def matmul(a, b, out):
    """Numba has no barriers, so this is the order of loops that it vectorises."""
    for row in prange(a.shape[0]):
        out[row] = 0
        for k in range(a.shape[1]):
            factor = a[row, k]
            for column in range(b.shape[1]):
                out[row, column] += factor * b[k, column]


@parallel
def reduction(values, sums):
    groups = values.reshape(len(sums), 256)
    for group in prange(len(sums)):
        total = float32(0)
        for i in range(256):
            total += groups[group, i]
        sums[group] = total


@parallel
def transfer_2d(step, source, out):
    for i in prange(len(out)):
        out[i] = source[i] + step


transfer_3d = transfer_2d
