"""Prints the seconds that one phase takes in a new process that has imported NumPy.

The phases are the import, the first kernel from its definition to its result (with whatever the compiler
imports on first use), and a later kernel.
"""

import importlib
import math
import sys
import time

import numpy as np

METAL = """
#include <metal_stdlib>
kernel void apply(constant float& m, device const float* x, device float* out,
                  uint i [[thread_position_in_grid]]) {
    out[i] = metal::FUNCTION(x[i]) * m * m;
}
"""


def python(lw, name, m, x, out):
    function = getattr(math, name)

    @lw.kernel
    def apply(m, x, out):
        i = lw.position().x
        out[i] = function(x[i]) * m * m

    apply(m, x, out, grid=len(x))


def metal(lw, name, m, x, out):
    lw.compile_metal(METAL, defines={"FUNCTION": name})["apply"](m, x, out, grid=len(x))


def numba(numba, name, m, x, out):
    function, prange = getattr(math, name), numba.prange

    @numba.njit(parallel=True, fastmath=True, cache=True)
    def apply(m, x, out):
        for i in prange(len(x)):
            out[i] = function(x[i]) * m * m

    apply(m, x, out)


def main(spelling, phase):
    start = time.perf_counter()
    module = importlib.import_module("numba" if spelling == "numba" else "lanewise")
    seconds = time.perf_counter() - start
    x = np.linspace(0, 1, 1000, dtype=np.float32)
    out = np.empty_like(x)
    for name in {"import": [], "first": ["sin"], "later": ["cos", "sin"]}[phase]:
        start = time.perf_counter()
        globals()[spelling](module, name, 0.5, x, out)
        seconds = time.perf_counter() - start
        np.testing.assert_allclose(out, getattr(np, name)(x) / 4, rtol=1e-6)
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
