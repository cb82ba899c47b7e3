"""Metal's standard functions, and the rules of its arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.floats import computable, flushes, is_subnormal
from tests.support.metal import results

RANDOM = np.random.default_rng(2)
X, Y = RANDOM.uniform(-3, 3, (2, 45)).astype(np.float32)
SPECIAL = np.array([0, -0.0, 1, -1.5, 2.5, 1e-40, -3e-45, 3e38, np.inf, -np.inf, np.nan, -1e-10], np.float32)


def check(device, cases, dtype, tolerance=None, **more):
    for found, (text, expected) in zip(results(device, cases, dtype, **more), cases.items(), strict=True):
        if tolerance:
            assert_allclose(found, expected, tolerance, tolerance, err_msg=text)
        else:
            assert_array_equal(found, np.broadcast_to(np.asarray(expected).astype(dtype), found.shape), text)


def test_math(device):
    t = ((X + 1) / 3).clip(0, 1)
    cases = {
        "sin(x) + precise::cos(y)": np.sin(X) + np.cos(Y),
        "fast::exp(x) * log(abs(y))": np.exp(X) * np.log(abs(Y)),
        "pow(fabs(x), y) + powr(2, y)": abs(X) ** Y + 2**Y,
        "atan2(x, y) + tanh(x)": np.arctan2(X, Y) + np.tanh(X),
        "fast::rsqrt(x * x + 1) + precise::rsqrt(4.0f)": 1 / np.sqrt(X * X + 1) + 0.5,
        "rsqrt(x * x + 1) + sqrt(4)": 1 / np.sqrt(X * X + 1) + 2,
        "fmod(x, y) + fdim(x, y)": np.fmod(X, Y) + np.maximum(X - Y, 0),
        "floor(x) + 10 * ceil(y) + 100 * trunc(x)": np.floor(X) + 10 * np.ceil(Y) + 100 * np.trunc(X),
        "smoothstep(-1, 2, x) + step(y, x) + saturate(y)": t * t * (3 - 2 * t) + (X >= Y) + Y.clip(0, 1),
        "median3(x, y, 0) + max3(x, y, 1)": np.median([X, Y, 0 * X], 0) + np.maximum(X, Y).clip(1),
        "(y = sincos(x, c), y + 2 * c)": np.sin(X) + 2 * np.cos(X),
        "M_PI_F + M_SQRT2_H": np.float32(np.pi) + np.float16(2**0.5),
    }
    check(device, cases, np.float32, 1e-5, before="float c;", x=X, y=Y)


@np.errstate(all="ignore")
def test_special_values(device):
    x = SPECIAL[computable(device, SPECIAL)]
    fraction, exponent = np.frexp(x)
    cases = {
        "isnan(x) + 2 * isinf(x) + 4 * isfinite(x)": np.isnan(x) + 2 * np.isinf(x) + 4 * np.isfinite(x),
        "isnormal(x)": np.isfinite(x) & (abs(x) >= 2.0**-126),
        "signbit(x)": np.signbit(x),
        "max(x, 1.0f)": np.fmax(x, 1),
        "min(NAN, x)": x,
        "sign(x)": np.nan_to_num(np.sign(x)),
        "round(x)": np.trunc(x.astype(float) + np.copysign(0.5, x)),
        "rint(x)": np.rint(x),
        "fract(x)": np.minimum(x - np.floor(x), np.float32(1 - 2.0**-24)),
        "frexp(x, e)": fraction,
        "e": exponent,
        "modf(x, whole)": np.modf(x)[0],
        "whole": np.modf(x)[1],
        **{f"ldexp(x, {n})": np.ldexp(x, n) for n in (-270, -149, -3, 140, 2**31 - 1)},
        "short(x)": np.nan_to_num(x).clip(-32768, 32767).astype(np.int16),
    }
    if flushes(device):
        cases = {text: expected for text, expected in cases.items() if not is_subnormal(expected).any()}
    check(device, cases, np.float32, before="int e; float whole;", x=x)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_integers(device, dtype):
    limits = np.iinfo(dtype)
    arrays = RANDOM.integers(limits.min, limits.max, (3, 40), dtype, endpoint=True)
    arrays >>= RANDOM.choice([0, 0, limits.bits // 2, limits.bits - 2], arrays.shape).astype(dtype)
    bits, mask = limits.bits, 2**limits.bits - 1

    def saturated(number):
        return min(max(number, limits.min), limits.max)

    cases = {
        "addsat(x, y)": lambda x, y, z: saturated(x + y),
        "subsat(x, y)": lambda x, y, z: saturated(x - y),
        "madsat(x, y, z)": lambda x, y, z: saturated(x * y + z),
        "madhi(x, y, z)": lambda x, y, z: (x * y >> bits) + z,
        "hadd(x, y)": lambda x, y, z: x + y >> 1,
        "rhadd(x, y)": lambda x, y, z: x + y + 1 >> 1,
        "absdiff(x, y)": lambda x, y, z: abs(x - y),
        "clamp(x, min(y, z), max(y, z))": lambda x, y, z: sorted([x, y, z])[1],
        "rotate(x, y)": lambda x, y, z: x << y % bits | (x & mask) >> bits - y % bits,
        "popcount(x) + clz(y)": lambda x, y, z: (x & mask).bit_count() + bits - (y & mask).bit_length(),
        "reverse_bits(x)": lambda x, y, z: int(f"{x & mask:0{bits}b}"[::-1], 2),
        "extract_bits(x, 2, 3)": lambda x, y, z: (x >> 2 & 7) - (x >> 1 & 8 if limits.min else 0),
        "insert_bits(x, y, 2, 3)": lambda x, y, z: x & ~28 | y << 2 & 28,
        "numeric_limits<decltype(x)>::max()": lambda x, y, z: limits.max,
        "numeric_limits<decltype(x)>::lowest()": lambda x, y, z: limits.min,
    }
    rows = arrays.T.tolist()
    expected = {
        text: np.array([each(*row) & mask for row in rows], np.uint64) for text, each in cases.items()
    }
    check(device, expected, dtype, x=arrays[0], y=arrays[1], z=arrays[2])


def test_division_and_shifts_never_trap(device):
    x = np.array([7, -7, 7, -(2**31), 1, -8], np.int32)
    y = np.array([2, 2, 0, -1, 33, -31], np.int32)
    cases = {
        "x / y": [3, -3, 0, -(2**31), 0, 0],
        "x % y": [1, -1, 0, 0, 1, -8],
        "x / 0": 0,
        "x << y": x << (y & 31),
        "x >> y": x >> (y & 31),
        "(uchar2(x) << uchar2(y)).x": x.astype(np.uint8) << (y & 7).astype(np.uint8),
    }
    check(device, cases, np.int32, x=x, y=y)


def test_a_product_fuses_only_within_its_expression(device):
    exact = X.astype(float) * Y.astype(float) - (X * Y).astype(float)
    cases = {
        "x * y - product": exact,
        "product - (x * y)": -exact,
        "(float2(x) * y - product).y": exact,
        "(t = -product, t += x * y)": exact,
        "(t = x * y, t - product)": 0,
        "times(x, y) - product": 0,
    }
    header = "float times(float x, float y) { return x * y; }"
    check(device, cases, np.float32, header=header, before="float t;", x=X, y=Y, product=X * Y)


def test_packing(device):
    x = RANDOM.integers(0, 2**32, 40, np.uint32)
    unsigned, signed = x.view(np.uint8).reshape(-1, 4), x.view(np.int16).reshape(-1, 2)
    linear = unsigned[:, 0] / 255
    cases = {
        "unpack_unorm4x8_to_float(x).z": unsigned[:, 2] / 255,
        "unpack_snorm2x16_to_float(x).y": signed[:, 1] / 32767,
        "unpack_unorm565_to_float(x).y": (x >> 5 & 63) / 63,
        "unpack_unorm4x8_srgb_to_float(x).r": np.where(
            linear <= 0.04045, linear / 12.92, ((linear + 0.055) / 1.055) ** 2.4
        ),
    }
    check(device, cases, np.float32, 1e-6, x=x)
    cases = {
        "pack_half_to_unorm4x8(unpack_unorm4x8_to_half(x))": x,
        "pack_float_to_unorm10a2(unpack_unorm10a2_to_float(x))": x,
        "pack_float_to_srgb_unorm4x8(unpack_unorm4x8_srgb_to_float(x))": x,
        "pack_float_to_snorm4x8(float4(-2, 0.5, NAN, 1))": 0x7F004081,
    }
    check(device, cases, np.uint32, x=x)


def test_limits_traits_and_arrays(device):
    header = """
        template <class T, enable_if_t<is_floating_point_v<T>, int> = 0> float kind(T) { return 1; }
        template <class T, enable_if_t<is_integral<T>::value, int> = 0> float kind(T) { return 2; }
        static_assert(is_same_v<make_unsigned_t<int>, uint> && is_same_v<conditional_t<false, int, half>,
            half>, "");
    """
    cases = {
        "kind(x) + 10 * kind(i) + 100 * kind(half2())": 121,
        "numeric_limits<half>::max()": 65504,
        "numeric_limits<float>::epsilon()": np.finfo(np.float32).eps,
        "-numeric_limits<bfloat>::infinity()": -np.inf,
        "FLT_MAX": np.finfo(np.float32).max,
        "HALF_MIN": np.finfo(np.float16).tiny,
        "pair[i & 1] + pair.size()": np.where(np.arange(len(X)) & 1, Y, X) + 2,
    }
    check(device, cases, np.float32, header=header, before="array<float, 2> pair = {x, y};", x=X, y=Y)
