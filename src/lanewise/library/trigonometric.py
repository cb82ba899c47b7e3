"""Sine, cosine and tangent, of radians and of half turns."""

from __future__ import annotations

import math

import numpy as np

from lanewise.language import bitcast, cold, fma, mul_hi
from lanewise.library.common import (
    Form,
    Real,
    Word,
    at_least,
    at_most,
    flip_sign,
    form_of,
    odd_series,
    sign_bit,
)


def sin(x: Real, form: Form) -> Real:
    angle, odd = _reduce(abs(x), 1, 0, form)
    return flip_sign(_sine(angle, form), odd ^ sign_bit(x, form), form)


def cos(x: Real, form: Form) -> Real:
    angle, odd = _reduce(abs(x), 1, 1, form)
    return flip_sign(_sine(angle, form), odd, form)


def tan(x: Real, form: Form) -> Real:
    angle, odd = _reduce(abs(x), 2, 0, form)
    tangent = odd_series(angle, form.TAN)
    return flip_sign(-1 / tangent if odd < 0 else tangent, sign_bit(x, form), form)


def sinpi(x: Real, form: Form) -> Real:
    rest = _within_one(abs(x))
    rest = np.copysign(1, rest) - rest if abs(rest) > 0.5 else rest
    return flip_sign(_sine(fma(rest, form.PI[0], rest * form.PI[1]), form), sign_bit(x, form), form)


def cospi(x: Real, form: Form) -> Real:
    rest = 0.5 - abs(_within_one(x))
    return _sine(fma(rest, form.PI[0], rest * form.PI[1]), form)


def tanpi(x: Real, form: Form) -> Real:
    return sinpi(x, form) / cospi(x, form)


def _within_one(x: Real) -> Real:
    """x less the nearest even number, exactly."""
    return fma(np.rint(x * 0.5), -2.0, x)


def _sine(angle: Real, form: Form) -> Real:
    """The sine of an angle of up to a little over a quarter turn."""
    sine = odd_series(angle, form.SIN)
    # The float32 polynomial is tested to stay within 1 for every angle. No such test can cover float64.
    return sine if form.WIDTH == 32 else at_least(at_most(sine, 1.0), -1.0)


def _reduce(size: Real, parts: int, halves: int, form: Form) -> tuple[Real, Word]:
    """The small r in `size = (k - halves / 2) * pi / parts + r`, and a sign bit that is set if k is odd.

    `parts` is 1 or 2 and `halves` is 0 or 1, at compile time.
    """
    shifted = fma(size + math.pi / 2 if halves else size, parts / math.pi, form.ROUNDER)
    count = shifted - form.ROUNDER
    if halves:
        count -= 0.5
    angle = size
    for term in form.PI:
        angle = fma(count, -term / parts, angle)
    odd = bitcast(shifted, form.Signed) << (form.WIDTH - 1)
    if size > form.REDUCTION_LIMIT:
        angle, odd = _reduce_huge(size, form.Unsigned(parts), form.Signed(halves))
    return angle, odd


@cold
def _reduce_huge(size: Real, parts: Word, halves: Word) -> tuple[Real, Word]:
    """As `_reduce`, by Payne and Hanek's method: only three words of 1/pi matter to any one exponent."""
    form = form_of(size)
    bits = bitcast(size, form.Unsigned)
    digits = (bits & form.FRACTION_MASK) | (form.FRACTION_MASK + 1)
    start = (bits >> form.FRACTION_BITS) + parts - (form.BIAS + form.FRACTION_BITS + 2 - form.WIDTH)
    first, second, third = _inverse_pi_words(start, form)
    # high and low make a fixed-point number, in which the top bit of high is one step of k.
    middle = digits * second
    low = middle + mul_hi(digits, third)
    high = digits * first + mul_hi(digits, second) + form.Unsigned(low < middle)
    high = bitcast(high + (low >> (form.WIDTH - 1)), form.Signed) + (halves << (form.WIDTH - 2))
    odd = (high + (1 << (form.WIDTH - 2))) & form.SIGN_MASK
    # Three signed pieces, of which the first two are exact as floats.
    high ^= odd
    top = (high + 512) & -1024
    rest = fma(form.Real(bitcast(low, form.Signed)), 2.0**-form.WIDTH, form.Real(high - top))
    angle = fma(form.Real(top), form.PI[0], fma(rest, form.PI[0], form.Real(top) * form.PI[1]))
    # An infinite size gives NaN.
    return fma(angle, 2.0 ** (1 - form.WIDTH) / form.Real(parts), size - size), odd


def _inverse_pi_words(start: Word, form: Form) -> tuple[Word, Word, Word]:
    """Three words of INVERSE_PI_WORDS, from bit number `start`."""
    a, b, c, d = [form.Unsigned(word) for word in form.INVERSE_PI_WORDS[:4]]
    shift = start
    for word in form.INVERSE_PI_WORDS[4:]:
        if shift >= form.WIDTH:
            a, b, c, d, shift = b, c, d, word, shift - form.WIDTH
    back = form.WIDTH - shift
    return a << shift | b >> back, b << shift | c >> back, c << shift | d >> back
