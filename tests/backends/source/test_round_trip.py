"""Emitted MSL compiles back, and gives what the kernel that it came from gives."""

import ast
import os
import re

import numpy as np
import pytest

import lanewise as lw
from tests.conformance import test_generated_python as generated
from tests.support.metal_generator import HELPERS, INPUTS
from tests.support.metal_generator import Generator as MetalGenerator
from tests.support.python_generator import Generator
from tests.support.python_group_generator import GroupGenerator
from tests.support.through_metal import THROUGH_METAL

SEEDS = range(int(6 * float(os.environ.get("LANEWISE_FUZZ", "1"))))


def test_the_text_alone_is_enough_to_launch_it():
    @lw.kernel
    def saxpy(a, x, y):
        i = lw.position().x
        y[i] += x[i] * (a / 3)

    x, y = np.random.default_rng(0).random((2, 1000), np.float32)
    expected, text = y + x * (2.0 / 3), saxpy.emit("metal", 2.0, x, y)
    launch = {name: ast.literal_eval(value) for name, value in re.findall(r"(\w+) = .* \(here (.*)\)", text)}
    back = lw.compile_metal(text)["saxpy_kernel"]
    back(x, y, {**launch, "padding": [0] * 8}, groups=4, group=256)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("make", [Generator, lambda seed: GroupGenerator(seed, 32)], ids=["alone", "groups"])
def test_generated_python(make):
    for seed in SEEDS:
        case = make(seed).case()
        kernel = case.kernel()
        generated.check(kernel, case, THROUGH_METAL)
        generated.check(kernel, case.varied(seed), THROUGH_METAL)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_generated_metal(seed):
    random = np.random.default_rng(seed)
    inputs = random.integers(-(2**63), 2**63, (70, INPUTS)) >> random.choice([0, 31, 56, 60], (70, INPUTS))
    kernel = lw.compile_metal(f"""{HELPERS} {MetalGenerator(seed).function("f")}
        kernel void run(device const long* in, device ulong* out, uint i [[thread_position_in_grid]]) {{
            out[i] = f(in + i * {INPUTS});
        }}""")["run"]
    found, expected = np.zeros((2, 70), np.uint64)
    kernel(inputs, expected, grid=70)
    kernel(inputs, found, grid=70, device=THROUGH_METAL)
    np.testing.assert_array_equal(found, expected)


def test_float64_is_computed_exactly_in_integers():
    @lw.kernel
    def mix(scale, x, y, out):
        i = lw.position().x
        y[i] = np.sqrt(abs(x[i])) * scale + i / 7 if x[i] < 0.5 else min(-x[i], np.floor(x[i] * 9))
        out[i] = np.float32(lw.simd_max(x[i])) + int(x[i] * 100) + np.float32(np.sin(x[i]))

    x = np.random.default_rng(0).normal(size=64)
    found, expected = ((np.zeros(64), np.zeros(64, np.float32)) for _ in range(2))
    mix(0.1, x, *expected, grid=64)
    mix(0.1, x, *found, grid=64, device=THROUGH_METAL)
    assert "double" not in mix.emit("metal", 0.1, x, *found)
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_array_equal(found[1], expected[1])
