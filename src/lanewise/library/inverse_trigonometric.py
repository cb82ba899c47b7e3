"""Angles from sines, cosines and tangents."""

from __future__ import annotations

import math

import numpy as np

from lanewise.language import bitcast, fma
from lanewise.library.common import Form, Real, odd_series, polynomial


def asin(x: Real, form: Form) -> Real:
    angle = _arc(abs(x), form)
    angle = fma(angle, -2.0, form.PI[1] / 2) + form.PI[0] / 2 if abs(x) > 0.5 else angle
    return np.copysign(angle, x)


def acos(x: Real, form: Form) -> Real:
    angle = np.copysign(_arc(abs(x), form), x)
    return fma(angle, 2.0, form.Real(math.pi) if x < 0 else 0.0) if abs(x) > 0.5 else math.pi / 2 - angle


def _arc(size: Real, form: Form) -> Real:
    """asin(size) up to 1/2, and acos(size) / 2 beyond, where the series would be too slow."""
    square = fma(size, -0.5, 0.5) if size > 0.5 else size * size
    sine = np.sqrt(square) if size > 0.5 else size
    return fma(sine * square, polynomial(square, form.ASIN), sine)


def atan(x: Real, form: Form) -> Real:
    size = abs(x)
    angle = odd_series(1 / size if size > 1 else size, form.ATAN)
    return np.copysign(math.pi / 2 - angle if size > 1 else angle, x)


def atan2(y: Real, x: Real, form: Form) -> Real:
    rise, run = abs(y), abs(x)
    steep = rise > run
    smaller, larger = run if steep else rise, rise if steep else run
    slope = smaller / (1.0 if larger == 0 else larger)
    angle = odd_series(1.0 if rise == math.inf and run == math.inf else slope, form.ATAN)
    angle = math.pi / 2 - angle if steep else angle
    return np.copysign(math.pi - angle if bitcast(x, form.Signed) < 0 else angle, y)
