"""Roots, rounding and neighbours: the functions that need no polynomial."""

from __future__ import annotations

import math

import numpy as np

from lanewise.language import bitcast, fma
from lanewise.library.common import Form, Real


def rsqrt(x: Real, form: Form) -> Real:
    # MSL asks for correct rounding, which takes a step of Newton's method on the exact residual.
    # A half that is one bit too small settles the near ties: a test tries every float32.
    guess = 1 / np.sqrt(x)
    root = x * guess
    residual = fma(-fma(x, guess, -root), guess, fma(-root, guess, 1.0))
    return guess if math.isnan(residual) else fma(residual, guess * form.BELOW_HALF, guess)


def fast_rsqrt(x: Real, form: Form) -> Real:
    return 1 / np.sqrt(x)


def hypot(x: Real, y: Real, form: Form) -> Real:
    x, y = abs(x), abs(y)
    larger, smaller = x if x > y else y, y if x > y else x
    # Scaling by a power of two keeps the larger square normal.
    edge, step = 2.0 ** (form.BIAS * 2 // 5), 2.0 ** (form.BIAS * 7 // 10)
    scale = form.Real(1 / step) if larger > edge else form.Real(step) if larger < 1 / edge else 1.0
    larger, smaller = larger * scale, smaller * scale
    length = np.sqrt(fma(larger, larger, smaller * smaller)) / scale
    return math.inf if x == math.inf or y == math.inf else length


def round(x: Real, form: Form) -> Real:
    return np.trunc(x + np.copysign(form.BELOW_HALF, x))


def nextafter(x: Real, y: Real, form: Form) -> Real:
    bits = bitcast(x, form.Signed)
    neighbour = bitcast(bits + 1 if (x < y) == (x > 0) else bits - 1, form.Real)
    neighbour = np.copysign(form.SMALLEST_NORMAL * form.EPSILON, y) if x == 0 else neighbour
    return neighbour if x < y or x > y else y if x == y else x + y
