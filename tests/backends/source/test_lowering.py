"""The parts of the GPU lowering that small, regular launches do not reach."""

import math
import os
import random
from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.source import metal
from lanewise.backends.source.host import Calculation, Step
from lanewise.ir.builtins import ELEMENTWISE
from lanewise.ir.nodes import Parameter
from lanewise.ir.types import F64
from tests.support.metal import kernel as metal_kernel
from tests.support.python_source import define, edge_values
from tests.support.through_metal import THROUGH_METAL

SEEDS = range(int(4 * float(os.environ.get("LANEWISE_FUZZ", "1"))))


def both(kernel, arrays, device, **launch):
    """Asserts that a device leaves in the arrays what the CPU does."""
    found, expected = ([each.copy() for each in arrays] for _ in range(2))
    kernel(*expected, **launch)
    kernel(*found, **launch, device=device)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def divergent_block(choices, depth, in_loop):
    lines = []
    for _ in range(choices.randint(1, 3)):
        condition = f"(h >> {choices.randrange(20)}) % {choices.randint(2, 4)} == 0"
        kind = choices.choice(["simd", "simd", "jump", *(["if", "else", "loop"] * (depth > 0))])
        if kind == "simd":
            name = choices.choice(["sum", "min", "max", "prefix_sum", "ballot"])
            argument = condition if name == "ballot" else "h"
            lines.append(f"h = h * np.uint32(2654435761) + np.uint32(lw.simd_{name}({argument}))")
        elif kind == "jump":
            jump = choices.choice(["out[i] = h; return", *(["break", "continue"] * 2 * in_loop)])
            lines.append(f"if {condition} and h % 3 == 0: {jump}")
        else:
            heads = [f"for k{depth} in range(int(h % 4)):"] if kind == "loop" else [f"if {condition}:"]
            for head in heads + ["else:"] * (kind == "else"):
                inner = divergent_block(choices, depth - 1, in_loop or kind == "loop")
                lines += [head, *(f"    {line}" for line in inner)]
    return lines


@pytest.mark.parametrize("seed", SEEDS)
def test_simd_operations_see_the_lanes_that_reach_them_together(family, seed):
    choices = random.Random(seed)
    body = [line for _ in range(3) for line in divergent_block(choices, 3, False)]
    lines = ["i = lw.position().x", "h = x[i]", *body, "out[i] = h + lw.simd_sum(h)"]
    text = "def kernel(x, out):\n" + "".join(f"    {line}\n" for line in lines)
    x = np.random.default_rng(seed).integers(0, 2**32, 200, np.uint32)
    kernel = lw.kernel(define(text, {"np": np, "lw": lw}))
    both(kernel, [x, np.zeros_like(x)], family, grid=len(x), group=choices.choice([32, 45, 64]))


@pytest.mark.parametrize(
    ("grid", "group"), [((5000, 1, 1), 1), ((7, 900, 3), (2, 1, 2)), ((3, 70, 50), None)]
)
def test_a_folded_grid_runs_each_thread_once(monkeypatch, grid, group):
    monkeypatch.setattr(metal, "HARDWARE", replace(metal.HARDWARE, max_groups=(1024, 2, 4)))

    def place(out):
        x, y, z = lw.position()
        out[z, y, x] += 1 + lw.group_position().y if group else 1

    kernel, out = lw.kernel(place), np.zeros(grid[::-1], np.int32)
    assert "where rows =" in kernel.emit("metal", out, grid=grid, group=group)
    both(kernel, [out], THROUGH_METAL, grid=grid, group=group)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16])
def test_narrow_atomics_leave_their_neighbours_alone(family, dtype):
    @lw.kernel
    def tally(x, sums, most):
        i = lw.position().x
        lw.atomic_sub(sums, i % 7, x[i])
        lw.atomic_max(most, i % 7, x[i])

    x = np.random.default_rng(0).integers(-100, 100, 300).astype(dtype)
    both(tally, [x, np.ones(8, dtype), np.zeros(8, dtype)], family, grid=len(x))


def test_one_array_can_be_read_as_several_types(family):
    kernel = metal_kernel("""
        kernel void pun(device uchar* bytes, device float* x, uint i [[thread_position_in_grid]]) {
            ((device uint4*)bytes)[i] = uint4(i, 0x3f800000, 2, 3);
            ((device float*)bytes)[4 * i + 1] += x[i];
            x[i] = ((device ushort*)bytes)[8 * i + 3];
        }""")
    both(kernel, [np.zeros(640, np.uint8), np.arange(40, dtype=np.float32)], family, grid=40)


@lw.kernel
def blend(x, y, out):
    i, j = lw.position().x, lw.position().y
    out[j, i] = x[j, i] * y[j] + out[j, i]


@pytest.mark.parametrize(
    ("dtype", "items"), [(np.uint8, 16), (np.float16, 8), (np.float32, 4), (np.int64, 2)]
)
def test_cuda_threads_take_sixteen_bytes_only_where_they_are_aligned(cuda, dtype, items):
    whole, y = (np.arange(3 * 640) % 11).astype(dtype).reshape(3, 640), np.arange(3).astype(dtype)
    x, out, scale = cuda.array(whole), cuda.zeros(whole.shape, dtype), cuda.array(y)
    for start, stop, is_wide in [(0, 640, True), (0, 603, True), (1, 640, False)]:
        out[...] = 1
        views = x[:, start:stop], scale, out[:, start:stop]
        assert (f", {items}>" in blend.emit("cuda", *views)) == is_wide
        blend(*views, grid=(stop - start, 3))
        expected = np.ones_like(whole)
        expected[:, start:stop] += whole[:, start:stop] * y[:, None]
        np.testing.assert_array_equal(out.numpy(), expected)


def test_cuda_moves_a_row_at_once_and_keeps_the_order_of_accesses(cuda):
    @lw.kernel
    def turn(rows):
        i = lw.position().x
        rows[i] = rows[i] + 1
        rows[i, 0] = rows[i, 3]
        rows[i, 1] = rows[i, 0] * rows[i, 1]

    rows = np.arange(400, dtype=np.float32).reshape(100, 4)
    assert "Pack<float, 4>" in turn.emit("cuda", cuda.array(rows), grid=100)
    both(turn, [rows], cuda, grid=100)


def test_cuda_splits_accesses_to_a_misaligned_buffer_and_refuses_atomics_on_it(cuda):
    @lw.kernel
    def double(x, atomic: lw.Const[bool]):
        if atomic:
            lw.atomic_add(x, 0, 1)
        x[lw.position().x] *= 2

    numbers = np.arange(9, dtype=np.int32) * 100_003
    x = cuda.array(np.frombuffer(b"\0" + numbers.tobytes(), np.uint8))[1:].view(np.int32)
    double(x, False, grid=9)
    np.testing.assert_array_equal(x.numpy(), 2 * numbers)
    with pytest.raises(lw.ArgumentError, match="atomics on 'x', whose elements are not aligned to 4"):
        double(x, True, grid=9)


def test_cuda_asks_for_group_memory_past_48_kib_at_launch(cuda):
    @lw.kernel
    def mirror(x):
        first, second = lw.shared(9001, np.float32), lw.shared(4000, np.float64)
        i = lw.local_position().x
        first[140 * i], second[60 * i] = i, x[i]
        lw.barrier()
        x[i] = first[140 * (63 - i)] * second[60 * (63 - i)]

    both(mirror, [np.arange(64.0)], cuda, grid=64, group=64)


@pytest.mark.parametrize("name", [name for name, builtin in ELEMENTWISE.items() if "f" in builtin.kinds])
def test_the_host_can_work_out_every_float_operation(name):
    inputs = tuple(Parameter(F64, 8 * index, "") for index in range(ELEMENTWISE[name].arity))
    calculation = Calculation((Step(name, inputs, F64),), inputs, (0,))
    references = {
        **{"sinpi": lambda x: math.sin(math.pi * x), "cospi": lambda x: math.cos(math.pi * x)},
        **{"tanpi": lambda x: math.tan(math.pi * x), "tgamma": math.gamma, "round": round},
        "fma": lambda a, b, c: a * b + c,
    }
    for number in [*edge_values(np.float64), 0.3, -1.7, 5.25]:
        (found,) = np.frombuffer(calculation.results(np.full(3, number).tobytes()))
        if name in references and number in (0.3, -1.7, 5.25):
            assert found == pytest.approx(references[name](*[number] * len(inputs)), rel=1e-13)


def test_launch_constants_follow_each_launch(everywhere):
    @lw.kernel
    def decay(dt, n, x):
        if dt * n < 10.5:
            x[lw.position().x] *= math.exp(-dt) + n / 7

    for dt, n in [(0.25, 3), (0.5, 3), (0.5, 30), (0.25, 3)]:
        x = np.ones(5, np.float32)
        decay(dt, n, x, grid=5, device=everywhere)
        np.testing.assert_array_equal(x, np.float32(math.exp(-dt) + n / 7 if dt * n < 10.5 else 1))
