"""The integer routines for float64, compiled for the CPU and compared with its hardware."""

import itertools
import os

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.source import emulation
from tests.support.python_source import differences, edge_values

COUNT = int(40_000 * float(os.environ.get("LANEWISE_FUZZ", "1")))


def floats(seed):
    """Any exponent, those near 1 and those near either end, with short and long significands."""
    random = np.random.default_rng(seed)
    centres = random.choice([0, 30, 511, 897, 1023, 1023, 1023, 1060, 1535, 2040], COUNT)
    exponents = np.where(
        centres == 30, random.integers(0, 2048, COUNT), centres + random.integers(-30, 30, COUNT)
    )
    drop = random.choice([0, 0, 27, 29, 50], COUNT)
    bits = random.integers(0, 2**52, COUNT) >> drop << drop | exponents.clip(0, 2047) << 52
    return np.copysign(bits.view(np.float64), random.normal(size=COUNT))


def run(function, dtype, *arrays):
    @lw.kernel
    def apply(a, b, c, out):
        i = lw.position().x
        out[i] = function(*(a[i], b[i], c[i])[:arity])

    arity, out = len(arrays), np.empty(len(arrays[0]), dtype)
    apply(*(arrays * 3)[:3], out, grid=len(out))
    return out


def on_bits(function, dtype, *arrays):
    bits = [each.view(f"u{each.itemsize}") if each.dtype.kind == "f" else each for each in arrays]
    return run(function, f"u{np.dtype(dtype).itemsize}", *bits).view(dtype)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    ("routine", "reference", "arity"),
    [
        (emulation.add, np.add, 2),
        (emulation.subtract, np.subtract, 2),
        (emulation.multiply, np.multiply, 2),
        (emulation.divide, np.divide, 2),
        (emulation.square_root, np.sqrt, 1),
        (emulation.round_down, np.floor, 1),
        (emulation.round_up, np.ceil, 1),
        (emulation.truncate, np.trunc, 1),
        (emulation.round_to_even, np.rint, 1),
        (emulation.float32_of_float64, np.float32, 1),
    ],
)
def test_matches_numpy(routine, reference, arity):
    edges = np.array(list(itertools.product(edge_values(np.float64), repeat=arity))).T
    inputs = [np.concatenate([floats(seed), edges[seed]]) for seed in range(arity)]
    expected = reference(*inputs)
    assert not differences(on_bits(routine, expected.dtype, *inputs), expected).any()


def test_fused_multiply_add_rounds_once():
    edges = np.array(list(itertools.product(edge_values(np.float64), repeat=3))).T
    a, b = floats(0), floats(1)
    addends = [floats(2), -a * b, np.nextafter(-a * b, 0), a * b * 2.0**53, edges[2]]
    inputs = [np.concatenate(each) for each in ([a] * 4 + [edges[0]], [b] * 4 + [edges[1]], addends)]
    found = on_bits(emulation.fused_multiply_add, np.float64, *inputs)
    assert not differences(found, run(lw.fma, np.float64, *inputs)).any()


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integers_round_to_nearest(dtype):
    random = np.random.default_rng(0)
    x = (
        random.integers(-(2**63), 2**63, COUNT)
        >> random.integers(0, 64, COUNT)
        << random.integers(0, 40, COUNT)
    )
    x = np.concatenate([x.astype(dtype), edge_values(dtype)])
    for routine, kind in (
        (emulation.float64_of_integer, np.float64),
        (emulation.float32_of_integer, np.float32),
    ):
        assert not differences(on_bits(routine, kind, x), x.astype(kind)).any()


def test_widening_and_whole_parts():
    x = floats(3)
    narrow = x.astype(np.float32)
    assert not differences(
        on_bits(emulation.float64_of_float32, np.float64, narrow), np.float64(narrow)
    ).any()
    for routine, each in ((emulation.integer_of_float64, x), (emulation.integer_of_float32, narrow)):
        fitting = each[abs(each) < 2.0**63]
        np.testing.assert_array_equal(on_bits(routine, np.int64, fitting), fitting.astype(np.int64))
