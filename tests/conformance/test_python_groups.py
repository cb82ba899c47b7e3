"""Threads working together: group memory, barriers, atomics and SIMD-group functions."""

import numpy as np
import pytest

import lanewise as lw


@lw.kernel
def block_sums(x, out):
    i, t = lw.position().x, lw.local_position().x
    partial = lw.shared(lw.group_size().x, x.dtype)
    partial[t] = x[i]
    lw.barrier()
    step = lw.group_size().x // 2
    while step > 0:
        if t < step and i + step < len(x):
            partial[t] += partial[t + step]
        lw.barrier()
        step //= 2
    if t == 0:
        out[lw.group_position().x] = partial[0]


@pytest.mark.parametrize(("count", "group"), [(1024, 256), (1000, 256), (77, 8), (5, 1)])
def test_tree_reduction_with_a_partial_last_group(count, group, device):
    x, out = np.arange(count, dtype=np.int32), np.zeros(-(-count // group), np.int32)
    block_sums(x, out, grid=count, group=group, device=device)
    np.testing.assert_array_equal(out, np.add.reduceat(x, range(0, count, group)))


def test_tiled_matrix_product(device):
    @lw.kernel
    def matmul(a, b, c, tile: lw.Const[int]):
        column, row, _ = lw.position()
        tx, ty, _ = lw.local_position()
        left, right = lw.shared((tile, tile), np.float32), lw.shared((tile, tile), np.float32)
        total = 0.0
        for start in range(0, a.shape[1], tile):
            left[ty, tx] = a[row, start + tx] if row < len(a) and start + tx < a.shape[1] else 0
            right[ty, tx] = b[start + ty, column] if start + ty < len(b) and column < b.shape[1] else 0
            lw.barrier()
            for k in range(tile):
                total += left[ty, k] * right[k, tx]
            lw.barrier()
        if row < c.shape[0] and column < c.shape[1]:
            c[row, column] = total

    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, shape).astype(np.float32) for shape in ((21, 37), (37, 19)))
    for tile in (16, 5):
        c = np.zeros((21, 19), np.float32)
        matmul(a, b, c, tile, groups=(-(-19 // tile), -(-21 // tile)), group=(tile, tile), device=device)
        np.testing.assert_array_equal(c, a @ b)


def test_scan_swaps_two_shared_arrays(device):
    @lw.kernel
    def scan(x):
        i, t = lw.position().x, lw.local_position().x
        source, target = lw.shared(96, x.dtype), lw.shared(96, x.dtype)
        source[t] = x[i]
        distance = 1
        while distance < 96:
            lw.barrier()
            target[t] = source[t] + (source[t - distance] if t >= distance else 0)
            source, target = target, source
            distance *= 2
        x[i] = source[t]

    x = np.arange(192, dtype=np.int32)
    expected = x.reshape(2, 96).cumsum(axis=1).ravel()
    scan(x, grid=192, group=96, device=device)
    np.testing.assert_array_equal(x, expected)


def test_threads_that_returned_count_as_arrived(device):
    @lw.kernel
    def mirror(x, live):
        i, t = lw.position().x, lw.local_position().x
        tile, own = lw.shared(80, np.int32), lw.local(8, np.int32)
        if t >= live:
            return
        own[t % 8] = t
        tile[t] = x[i]
        lw.barrier()
        x[i] = tile[live - 1 - t] + 1000 * own[t % 8]

    x = np.arange(160, dtype=np.int32)
    expected = x.reshape(2, 80).copy()
    expected[:, :45] = expected[:, 44::-1] + 1000 * np.arange(45)
    mirror(x, 45, grid=160, group=80, device=device)
    np.testing.assert_array_equal(x, expected.ravel())


@pytest.mark.parametrize("split", [3, 32])
def test_threads_at_different_barriers_raise(split, device):
    @lw.kernel
    def diverge(x, split):
        if lw.local_position().x < split:
            lw.barrier()
            x[0] = 1
        else:
            lw.barrier()
            x[1] = 1

    with pytest.raises(lw.BarrierError):
        diverge(np.zeros(2, np.int32), split, grid=64, group=64, device=device)


def test_a_fault_before_a_barrier_does_not_hang(device):
    @lw.kernel
    def overrun(x):
        tile = lw.shared(40, np.int32)
        tile[lw.local_position().x] = 1
        lw.barrier()
        x[0] = tile[0]

    with pytest.raises(lw.BoundsError, match=r"'tile', of size 40"):
        overrun(np.zeros(1, np.int32), grid=64, group=64, device=device)


def test_an_integer_computed_through_a_float_crosses_a_barrier(device):
    @lw.kernel
    def kernel(out):
        i = lw.position().x
        out[i] = int(i * 0.75)
        lw.barrier()
        out[i] += int(i * 0.75)

    out = np.zeros(70, np.int32)
    kernel(out, grid=70, group=64, device=device)
    np.testing.assert_array_equal(out, 2 * (np.arange(70) * 3 // 4))


@pytest.mark.parametrize(
    ("wide", "narrow"), [(np.int16, np.int8), (np.int32, np.int16), (np.int64, np.int32)]
)
def test_a_narrowing_store_by_one_lane_leaves_its_neighbours_alone(wide, narrow, device):
    @lw.kernel
    def kernel(x, out):
        i = lw.position().x
        value = narrow(x[i] * x[i])
        if lw.local_position().x == 0:
            out[i] = value

    x, out = np.full(128, 0x7171, wide), np.ones(128, narrow)
    kernel(x, out, grid=128, group=32, device=device)
    np.testing.assert_array_equal(out, np.where(np.arange(128) % 32, 1, (x * x).astype(narrow)))


def test_positions(device):
    @lw.kernel
    def where(out):
        x, y, z = lw.position()
        places = lw.grid_size(), lw.local_position(), lw.group_position(), lw.group_size(), lw.group_count()
        out[x, y, z] = places

    grid, group = (9, 5, 3), (4, 3, 2)
    out = np.zeros((*grid, 5, 3), np.int32)
    where(out, grid=grid, group=group, device=device)
    position = np.moveaxis(np.indices(grid), 0, -1)
    expected = np.broadcast_arrays(grid, position % group, position // group, group, (3, 2, 2))
    np.testing.assert_array_equal(out, np.stack(expected, axis=-2))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_integer_atomics(dtype, device):
    @lw.kernel
    def gather(x, out, tickets, swapped):
        i = lw.position().x
        value, slot = x[i], i % 3
        lw.atomic_add(out, (0, slot), value)
        lw.atomic_sub(out[1], slot, value)
        lw.atomic_min(out, (2, slot), value)
        lw.atomic_max(out, (3, slot), value)
        lw.atomic_and(out, (4, slot), value | 9)
        lw.atomic_or(out, (5, slot), value & 0x55)
        lw.atomic_xor(out, (6, slot), value)
        seen = lw.atomic_load(out, (7, slot))
        while (old := lw.atomic_compare_exchange(out, (7, slot), seen, seen + 2)) != seen:
            seen = old
        lw.fence()
        tickets[i] = lw.atomic_add(tickets, len(x), 1)
        lw.atomic_store(swapped, i, lw.atomic_exchange(swapped, len(x), i + 1))

    count = 999
    x = np.random.default_rng(1).integers(-500, 500, count).astype(dtype)
    out, tickets, swapped = np.full((8, 3), 43, dtype), np.zeros(count + 1, dtype), np.zeros(count + 1, dtype)
    if dtype is np.int64 and device.name == "webgpu" and not device.capabilities.int64_atomics:
        with pytest.raises(lw.LimitError, match=r"shader-int64-atomic-all-ops(?s:.*)lw\.atomic_"):
            gather(x, out, tickets, swapped, grid=count, device=device)
        return
    gather(x, out, tickets, swapped, grid=count, device=device)
    rows = x.reshape(-1, 3)
    steps = [
        np.add,
        np.subtract,
        np.minimum,
        np.maximum,
        np.bitwise_and,
        np.bitwise_or,
        np.bitwise_xor,
        np.add,
    ]
    operands = [rows] * 4 + [rows | 9, rows & 0x55, rows, np.full_like(rows, 2)]
    expected = [
        step.reduce(each, dtype=dtype, initial=43) for step, each in zip(steps, operands, strict=True)
    ]
    np.testing.assert_array_equal(out, expected)
    assert sorted(tickets) == sorted(swapped) == list(range(count + 1))


def test_float_atomics_and_a_shared_histogram(device):
    @lw.kernel
    def summarise(x, total, extremes, counts):
        value, t = x[lw.position().x], lw.local_position().x
        lw.atomic_add(total, (), value)
        lw.atomic_min(extremes, 0, value)
        lw.atomic_max(extremes, 1, value)
        bins = lw.shared(16, np.uint32)
        if t < 16:
            bins[t] = 0
        lw.barrier()
        lw.atomic_add(bins, int(value) % 16, 1)
        lw.barrier()
        if t < 16:
            lw.atomic_add(counts, t, bins[t])

    x = np.random.default_rng(2).integers(-99, 99, 5000).astype(np.float32)
    total, extremes, counts = np.zeros((), np.float32), np.zeros(2, np.float32), np.zeros(16, np.uint32)
    summarise(x, total, extremes, counts, grid=len(x), group=100, device=device)
    assert (total, *extremes) == (x.sum(), x.min(), x.max())
    np.testing.assert_array_equal(counts, np.bincount(x.astype(int) % 16))


@lw.kernel
def across_lanes(x, keep, out, facts):
    i = lw.position().x
    value = x[i]
    facts[i, 0], facts[i, 1] = lw.simd_width(), lw.lane()
    out[i, 0] = lw.simd_broadcast(value, 2)
    out[i, 1] = lw.simd_shuffle(value, lw.simd_width() - 1 - lw.lane())
    out[i, 2] = lw.simd_shuffle_up(value, 1)
    out[i, 3] = lw.simd_shuffle_down(value, 3)
    out[i, 4] = lw.simd_shuffle_xor(value, 2)
    if keep[i]:
        out[i, 5:8] = lw.simd_sum(value), lw.simd_min(value), lw.simd_max(value)
        out[i, 8:] = lw.simd_prefix_sum(value), lw.simd_prefix_sum(value, inclusive=True)
        facts[i, 2:] = lw.simd_any(value > 90), lw.simd_all(value > 5), lw.simd_ballot(value > 50)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.uint8])
def test_simd_functions_among_the_lanes_that_take_part(dtype, device):
    random, count = np.random.default_rng(3), 256
    x, keep = random.integers(0, 100, count).astype(dtype), random.random(count) < 0.6
    out, facts = np.zeros((count, 10), np.float32), np.zeros((count, 5), np.uint64)
    across_lanes(x, keep, out, facts, grid=count, group=128, device=device)
    width = int(facts[0, 0])
    for i in range(count):
        lane = i % width
        values, kept = x[i - lane :][:width].astype(int), keep[i - lane :][:width]
        up, down = lane - 1 if lane else lane, lane + 3 if lane + 3 < width else lane
        assert out[i, :5].tolist() == values[[2, width - 1 - lane, up, down, lane ^ 2]].tolist()
        assert facts[i, :2].tolist() == [width, lane]
        if keep[i]:
            active, before = values[kept], values[:lane][kept[:lane]].sum()
            assert out[i, 5:].tolist() == [
                active.sum(),
                active.min(),
                active.max(),
                before,
                before + values[lane],
            ]
            ballot = sum(1 << int(each) for each in np.flatnonzero(kept & (values > 50)))
            assert facts[i, 2:].tolist() == [(active > 90).any(), (active > 5).all(), ballot]


def test_a_partial_simd_group_sums_only_its_threads(device):
    @lw.kernel
    def count(total):
        present = lw.simd_sum(1)
        if lw.lane() == 0:
            lw.atomic_add(total, 0, present)

    total = np.zeros(1, np.int32)
    count(total, grid=173, group=50, device=device)
    assert total[0] == 173
