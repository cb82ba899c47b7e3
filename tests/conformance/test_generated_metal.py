"""Random scalar Metal gives what g++ gives for the same text."""

import os

import numpy as np
import pytest

import lanewise as lw
from tests.support.metal import address, with_gpp
from tests.support.metal_generator import HELPERS, INPUTS, Generator

SEEDS = range(int(12 * float(os.environ.get("LANEWISE_FUZZ", "1"))))
THREADS = 101


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    functions = "".join(
        f"""{Generator(seed).function(f"f{seed}")}
        extern "C" void run{seed}(const long* in, ulong* out) {{
            for (int i = 0; i < {THREADS}; i++) out[i] = f{seed}(in + i * {INPUTS});
        }}"""
        for seed in SEEDS
    )
    return with_gpp(HELPERS + functions, tmp_path_factory.mktemp("generated"))


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_gpp(device, oracle, seed):
    random = np.random.default_rng(seed)
    shape = (THREADS, INPUTS)
    inputs = random.integers(-(2**63), 2**63, shape) >> random.choice([0, 31, 48, 56, 60, 63], shape)
    source = f"""{HELPERS} {Generator(seed).function("f")}
        kernel void run(device const long* in, device ulong* out, uint i [[thread_position_in_grid]]) {{
            out[i] = f(in + i * {INPUTS});
        }}"""
    found, expected = np.zeros((2, THREADS), np.uint64)
    lw.compile_metal(source)["run"](inputs, found, grid=THREADS, device=device)
    getattr(oracle, f"run{seed}")(address(inputs), address(expected))
    np.testing.assert_array_equal(found, expected, source)
