"""The kernels in NumPy, writing in place where they can. Their results are the reference."""

import numpy as np


def sine(m, x, out):
    np.sin(x, out=out)
    out *= m
    out *= m


def saxpy(a, x, y):
    y += a * x


def stencil(field, out):
    inner = out[1:-1, 1:-1]
    np.add(field[1:-1, 1:-1], field[1:-1, :-2], out=inner)
    inner += field[1:-1, 2:]
    inner += field[:-2, 1:-1]
    inner += field[2:, 1:-1]
    inner *= 0.2


def blur(image, out):
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge").astype(np.uint16)
    rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    out[...] = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:] + 8) >> 4


def normal_cdf(d):
    k = 1 / (1 + 0.2316419 * abs(d))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.39894228 * np.exp(-0.5 * d * d) * series
    return np.where(d > 0, 1 - tail, tail)


def black_scholes(price, strike, years, rate, volatility, out):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(price / strike) + (rate + 0.5 * volatility * volatility) * years) / spread
    discounted = strike * np.exp(-rate * years)
    np.subtract(price * normal_cdf(d1), discounted * normal_cdf(d1 - spread), out=out[0])
    np.add(out[0] - price, discounted, out=out[1])


def mandelbrot(limit, out):
    height, width = out.shape
    y, x = np.indices(out.shape, np.float32).reshape(2, -1)
    real, imaginary = x * (3 / width) - 2, y * (3 / height) - 1.5
    a, b, live = np.zeros_like(x), np.zeros_like(x), np.arange(out.size)
    out[...] = limit
    for steps in range(limit):
        inside = a * a + b * b <= 4
        out.reshape(-1)[live[~inside]] = steps
        a, b, real, imaginary, live = (each[inside] for each in (a, b, real, imaginary, live))
        a, b = a * a - b * b + real, 2 * a * b + imaginary


def nbody(x, y, z, mass, out):
    # A few bodies at a time keep the temporaries in cache.
    for start in range(0, len(x), 8):
        offsets = [each - each[start : start + 8, None] for each in (x, y, z)]
        square = sum(each * each for each in offsets) + 0.01
        pull = mass / (square * np.sqrt(square))
        out[:, start : start + 8] = [np.vecdot(each, pull) for each in offsets]


def gather(table, indices, out):
    # The default mode would write through a buffer.
    np.take(table, indices, out=out, mode="clip")


def histogram(values, counts):
    counts += np.bincount(values, minlength=len(counts)).astype(counts.dtype)


def matmul(a, b, out):
    np.matmul(a, b, out=out)


def reduction(values, sums):
    values.reshape(len(sums), 256).sum(axis=1, out=sums)


def transfer_2d(step, source, out):
    np.add(source, step, out=out)


transfer_3d = transfer_2d
