"""Random kernels agree with the same function run on NumPy scalars."""

import os
from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from tests.support.floats import flushes, without_extremes
from tests.support.python_generator import MARGIN, Generator
from tests.support.python_group_generator import GroupGenerator
from tests.support.python_source import differences
from tests.support.simd import simd_width

COUNT = int(24 * float(os.environ.get("LANEWISE_FUZZ", "1")))


def check(kernel, case, device):
    if flushes(device):
        case = replace(case, arguments={name: without_extremes(x) for name, x in case.arguments.items()})
    found = case.copies()
    try:
        expected = case.reference()
    except IndexError:
        with pytest.raises(lw.BoundsError):
            kernel(*found, grid=case.grid, group=case.group, device=device)
        return
    kernel(*found, grid=case.grid, group=case.group, device=device)
    for name, ours, theirs in zip(case.arguments, found, expected, strict=True):
        if name.startswith("out"):
            assert (ours.base[:MARGIN] == 7).all() and (ours.base[-MARGIN:] == 7).all(), name
            wrong = differences(ours, theirs)
            assert not wrong.any(), (
                f"{name} at {np.argwhere(wrong)[:4].tolist()} is {ours[wrong][:4]}, not {theirs[wrong][:4]}, "
                f"for grid {case.grid} and group {case.group}:\n{case.text}"
            )


@pytest.mark.parametrize("seed", range(COUNT))
def test_generated_kernel_agrees_with_numpy(seed, device):
    case = Generator(seed).case()
    kernel = case.kernel()
    check(kernel, case, device)
    # What the compiler assumed of the first launch must not leak into this one.
    check(kernel, case.varied(seed), device)


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_generated_group_kernel_agrees_with_numpy(seed, device):
    case = GroupGenerator(seed, simd_width(device)).case()
    kernel = case.kernel()
    check(kernel, case, device)
    check(kernel, case.varied(seed), device)
