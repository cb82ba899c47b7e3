"""The CUDA device. Tests that take `calls` watch the stand-in; the rest run on any driver."""

import contextlib
import gc
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from tests.support import stand_in


@lw.kernel
def scale(a, x, y):
    i = lw.position().x
    y[i] = a * x[i]


@pytest.fixture
def calls(cuda):
    """Gives how a count of the stand-in's has changed since the last time that it was asked for."""
    if not stand_in.is_needed():
        pytest.skip("Only the stand-in counts the driver's calls.")
    last = {}

    def change(name):
        gc.collect()
        before, last[name] = last.get(name, 0), stand_in.count(name)
        return last[name] - before

    return change


def run_script(folder, text, *, driver=True):
    script = folder / "script.py"
    start = "from tests.support import stand_in; stand_in.activate()\n" * driver
    script.write_text(start + "import numpy as np, lanewise as lw\n" + textwrap.dedent(text))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=environment, timeout=120
    )
    assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stderr
    return done.stdout


def test_a_missing_extra_names_the_command(tmp_path):
    text = """
    import sys
    sys.modules["cuda"] = None
    try: lw.device("cuda")
    except lw.DeviceError as error: print(error)
    """
    assert "pip install 'lanewise[cuda]'" in run_script(tmp_path, text, driver=False)


def test_a_missing_driver_is_named(calls, tmp_path):
    text = """
    try: lw.device("cuda")
    except lw.DeviceError as error: print(error)
    """
    assert "driver's library could not be loaded" in run_script(tmp_path, text, driver=False)


def test_a_forked_child_is_refused_and_the_parent_goes_on(cuda, tmp_path):
    text = """
    import os, sys
    gpu = lw.device("cuda")
    x = gpu.array([1, 2])
    @lw.kernel
    def double(x): x[lw.position().x] *= 2
    for _ in range(2): double(x, grid=2)
    with gpu.record() as plan: double(x, grid=2)
    if not os.fork():
        others = [lambda: double(x, grid=2), lambda: gpu.zeros(1), lambda: lw.device("cuda:1")]
        for use in [x.numpy, gpu.wait, plan.run, *others]:
            try: use()
            except lw.DeviceError as error: print("spawn" in str(error), end=" ")
        del x, plan, double
        sys.exit()
    print(os.wait()[1], x.numpy())
    """
    assert run_script(tmp_path, text) == "True " * 6 + "0 [4 8]\n"


def test_an_unchecked_crash_says_that_the_process_must_restart(cuda, tmp_path):
    text = """
    @lw.kernel(checked=False)
    def wild(x, at): x[at[0]] = 1
    gpu = lw.device("cuda")
    wild(gpu.zeros(4), gpu.array([1 << 44]), grid=1)
    for _ in range(2):
        try: gpu.wait()
        except lw.DeviceError as error: print(error)
    """
    assert run_script(tmp_path, text).count("until the process restarts") == 2


def test_out_of_memory_leaves_the_device_usable(cuda):
    with pytest.raises(
        lw.DeviceError, match=r"cuda is out of memory for 8,796,093,022,208 bytes: .* are free"
    ):
        cuda.empty(1 << 40)
    cuda.trim()
    assert cuda.full(2, 7).numpy().tolist() == [7, 7]


def test_a_full_gpu_collects_garbage_before_giving_up(cuda, calls):
    held = [cuda.empty(3 << 30, np.uint8)]
    with pytest.raises(lw.DeviceError, match="out of memory"):
        cuda.empty(3 << 30, np.uint8)
    held.append(held)
    del held
    assert cuda.empty(3 << 30, np.uint8).nbytes == 3 << 30


def test_memory_and_modules_are_freed_but_not_under_work_in_flight(cuda, calls):
    result = cuda.zeros(100, np.float32)
    calls("bytes"), cuda.wait(), calls("cuModuleUnload")
    kernel = lw.kernel(scale.__wrapped__)
    for _ in range(3):
        kernel(2.0, cuda.full(100, 3, np.float32), result, grid=100)
    kernel.close()
    assert calls("bytes") == calls("cuModuleUnload") == 0
    assert (result.numpy() == 6).all() and calls("cuModuleUnload") == 1


@pytest.mark.parametrize("size", [(4 << 20) - 1, 4 << 20, (12 << 20) + 5])
def test_copies_longer_than_the_staging_memory_arrive_whole(cuda, size):
    hosts = [np.random.default_rng(seed).integers(256, size=size, dtype=np.uint8) for seed in range(3)]
    buffers = [cuda.array(host) for host in hosts]
    assert all(np.array_equal(buffer.numpy(), host) for buffer, host in zip(buffers, hosts, strict=True))


@pytest.mark.parametrize("dtype", "BHfd")
def test_fills_reach_exactly_their_elements(cuda, dtype):
    buffer, host = cuda.zeros(12, dtype), np.zeros(12, dtype)
    for key, value in [(np.s_[:], 7), (np.s_[1:5], 0), (np.s_[4:8], 255), (np.s_[9:10], 1), (np.s_[::5], 3)]:
        buffer[key] = host[key] = value
        assert np.array_equal(buffer.numpy(), host)


def test_a_plan_is_one_graph_and_nothing_waits(cuda, calls):
    x, y = cuda.full(8, 1, np.float32), cuda.zeros(8, np.float32)
    with cuda.record() as plan:
        scale(3.0, x, y, grid=8)
        x[:] = y[::-1]
        y[:] = 0
    names = ["cuGraphLaunch", "cuLaunchKernel", "cuStreamSynchronize", "cuGraphExecDestroy"]
    list(map(calls, names))
    plan.run()
    plan.run()
    plan.close()
    assert list(map(calls, names)) == [2, 0, 0, 1]
    assert (x.numpy() == 9).all()


def test_warm_launches_skip_the_general_path_and_see_each_change(cuda, monkeypatch):
    kernel, x = lw.kernel(scale.__wrapped__), cuda.array(np.arange(256, dtype=np.float32))
    y = cuda.zeros((300, 64), np.float32)
    kernel(0.5, x[:64], y[0], grid=64)
    monkeypatch.setattr(sys.modules["lanewise.kernel"], "Launch", None)
    for row in range(300):
        kernel(float(row), x[row % 4 * 64 :][:64], y[row], grid=64)
    expected = [row * (np.arange(64) + row % 4 * 64) for row in range(300)]
    assert np.array_equal(y.numpy(), expected)


def test_a_fault_outlives_its_kernel_and_stops_a_read(cuda):
    kernel, x = lw.kernel(scale.__wrapped__), cuda.zeros(4, np.float32)
    kernel(1.0, x, x, grid=5)
    del kernel
    gc.collect()
    with pytest.raises(lw.BoundsError, match=r"kernel 'scale', thread \(4, 0, 0\)"):
        x.numpy()
    assert not x.numpy().any()


def test_a_fault_on_host_arrays_goes_to_its_own_caller(cuda):
    start = threading.Barrier(8)

    def faults(number):
        x, found = np.zeros(4, np.float32), 0
        start.wait()
        for _ in range(20):
            try:
                scale(1.0, x, x, grid=4 + number % 2, device=cuda)
            except lw.BoundsError:
                found += 1
        return found

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(faults, range(8))) == [0, 20] * 4


def test_threads_may_launch_record_and_close_at_once(cuda):
    inputs = [cuda.full(64, 1, np.float32)]

    def work(number):
        result = cuda.zeros(64, np.float32)
        for _ in range(30):
            old, inputs[0] = inputs[0], cuda.full(64, 1, np.float32)
            old.close()
            with contextlib.suppress(lw.ClosedError):
                scale(0.0, inputs[0], result, grid=64)
            with cuda.record() as plan:
                scale(float(number), cuda.full(64, 1, np.float32), result, grid=64)
            plan.run()
        return set(result.numpy().tolist())

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(16))) == [{number} for number in range(16)]


def test_cubins_come_from_the_disk_cache(cuda, monkeypatch):
    x = np.ones(3, np.int16)
    lw.kernel(scale.__wrapped__)(2, x, x, grid=3, device=cuda)
    monkeypatch.setattr("lanewise.backends.cuda.nvrtc.compile_text", None)
    lw.kernel(scale.__wrapped__)(2, x, x, grid=3, device=cuda)
    assert (x == 4).all()


def test_group_memory_past_48_kibibytes_is_asked_for(cuda):
    @lw.kernel
    def mirror(x):
        tile, i = lw.shared(15_000, np.float32), lw.local_position().x
        tile[i * 200] = x[i]
        lw.barrier()
        x[i] = tile[(63 - i) * 200]

    x = np.arange(64, dtype=np.float32)
    mirror(x, grid=64, group=64, device=cuda)
    assert np.array_equal(x, np.arange(64)[::-1])


def test_two_gpus_keep_apart_and_leave_the_threads_context_alone(cuda, calls):
    from cuda.bindings import driver

    other = lw.device("cuda:1")
    assert lw.device("cuda:0") is cuda and pickle.loads(pickle.dumps(other)) is other
    x = cuda.array([1, 2])
    y = other.array(x)
    for buffer in (x, y, x, y, y):
        scale(2, buffer, buffer, grid=2)
    assert (x.numpy().tolist(), y.numpy().tolist()) == ([4, 8], [8, 16])
    with pytest.raises(lw.DeviceError, match="is on cuda:1, but an earlier buffer is on cuda"):
        scale(2, x, y, grid=2)
    with pytest.raises(lw.DeviceError, match="CUDA sees 2"):
        lw.device("cuda:2")
    assert int(driver.cuCtxGetCurrent()[1]) == 0


def test_other_gpus_get_a_cubin_ptx_or_a_refusal(cuda):
    from lanewise.backends.cuda import nvrtc

    assert [nvrtc.architecture(each) for each in (75, 90, 91)] == ["sm_75", "sm_90", "compute_90"]
    with pytest.raises(lw.DeviceError, match=r"capability 6\.1"):
        nvrtc.architecture(61)
    with pytest.raises(lw.CompileError, match=r"(?s)NVRTC could not compile kernel 'broken'.*error"):
        nvrtc.compile_text("not C++", "broken", "sm_90")


def test_the_benchmark_runs_and_its_results_are_right(cuda):
    from benchmarks import gpu, harness

    options = harness.Options(quick=True, peers=False, rounds=1, only=("",))
    for row in gpu.rows(options):
        contest = row.build()
        contest.check(contest.contenders[0].prepare())


def test_the_manuals_example_runs(cuda, tmp_path):
    page = (Path(__file__).parents[3] / "docs/cuda.md").read_text(encoding="utf-8")
    assert "__global__" in run_script(tmp_path, page.split("```python\n")[1].split("```")[0])
