"""The pool, driven by small hand-written entry points in place of compiled kernels."""

import os
import signal
import struct
import threading
import time

import numpy as np
import pytest

import lanewise as lw
from lanewise.backends.cpu import abi, jit, threads
from lanewise.backends.cpu.executable import Executable
from lanewise.ir.guard import Guard
from lanewise.ir.nodes import NOWHERE, Message

# Unit n adds 1 to counts[n] and notes its thread. From unit `bad` on, every seventh faults. While *hold is
# not 0, units from `held` on poll.
TEXT = f"""
declare i64 @pthread_self()
define i64 @entry(ptr %block, i64 %first, i64 %end, ptr %worker) {{
start:
  %words = load <11 x i64>, ptr %block, align 8
  %counts.word = extractelement <11 x i64> %words, i32 6
  %owners.word = extractelement <11 x i64> %words, i32 7
  %bad = extractelement <11 x i64> %words, i32 8
  %hold.word = extractelement <11 x i64> %words, i32 9
  %held = extractelement <11 x i64> %words, i32 10
  %counts = inttoptr i64 %counts.word to ptr
  %owners = inttoptr i64 %owners.word to ptr
  %hold = inttoptr i64 %hold.word to ptr
  %me = call i64 @pthread_self()
  br label %head
head:
  %unit = phi i64 [%first, %start], [%next, %work]
  %more = icmp slt i64 %unit, %end
  br i1 %more, label %own, label %done
own:
  %owner = getelementptr i64, ptr %owners, i64 %unit
  store volatile i64 %me, ptr %owner
  br label %wait
wait:
  %flag = load volatile i64, ptr %hold
  %raised = icmp ne i64 %flag, 0
  %late = icmp sge i64 %unit, %held
  %waits = and i1 %raised, %late
  br i1 %waits, label %poll, label %check
poll:
  %poll.place = getelementptr i64, ptr %worker, i64 {abi.Worker.POLL}
  %poller = load ptr, ptr %poll.place
  %answer = call i64 %poller(ptr %worker)
  %stop = icmp ne i64 %answer, 0
  br i1 %stop, label %stopped, label %wait
check:
  %past = icmp sge i64 %unit, %bad
  %remainder = srem i64 %unit, 7
  %seventh = icmp eq i64 %remainder, 0
  %faults = and i1 %past, %seventh
  br i1 %faults, label %fault, label %work
work:
  %count = getelementptr i64, ptr %counts, i64 %unit
  atomicrmw add ptr %count, i64 1 monotonic
  %next = add i64 %unit, 1
  br label %head
fault:
  %site = getelementptr i64, ptr %worker, i64 {abi.Worker.SITE}
  %report = insertelement <4 x i64> zeroinitializer, i64 %unit, i32 1
  store <4 x i64> %report, ptr %site, align 8
  ret i64 {abi.Status.FAULT}
stopped:
  ret i64 {abi.Status.STOPPED}
done:
  ret i64 0
}}
"""
NEVER = 1 << 62

needs_workers = pytest.mark.skipif(threads.thread_count() < 2, reason="needs two cores")


@pytest.fixture(scope="module")
def code():
    return jit.compile_object(TEXT, jit.current_target())


class Probe:
    def __init__(self, code, units, *, cost=20, loops=False, scratch=100):
        site = abi.Site(Message(("bad unit",), lw.BoundsError), (), NOWHERE)
        none = frozenset()
        compiled = abi.CompiledKernel(code, Guard(()), (1, 1, 1), scratch, cost, loops, (site,), none, none)
        self.executable = Executable(compiled, "probe")
        self.counts, self.owners, self.hold = (np.zeros(size, np.int64) for size in (units, units, 1))

    def run(self, *, bad=NEVER, held=0):
        counts, owners, hold = (each.ctypes.data for each in (self.counts, self.owners, self.hold))
        block = struct.pack("11q", len(self.counts), 1, 1, 1, 1, 1, counts, owners, bad, hold, held)
        threads.run(threads.address(), self.executable.record.address, block, 0)


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("cost", [1, 10**4, 10**8])
@pytest.mark.parametrize("units", [1, 2, 3, 17, 1000, 100_003])
def test_each_unit_runs_exactly_once(code, units, cost, loops):
    probe = Probe(code, units, cost=cost, loops=loops)
    for _ in range(20):
        probe.run()
    assert (probe.counts == 20).all()


def test_a_small_launch_stays_on_the_calling_thread(code):
    probe = Probe(code, 8)
    probe.run()
    assert set(probe.owners) == {threading.get_ident()}


@needs_workers
def test_a_launch_that_turns_out_long_gets_help_and_lets_python_run(code):
    probe = Probe(code, 8, cost=1, loops=True)
    probe.hold[0] = 1

    def release_once_helped():
        deadline = time.monotonic() + 20
        while len(set(probe.owners) - {0}) < 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        probe.hold[0] = 0

    threading.Thread(target=release_once_helped).start()
    probe.run()
    assert len(set(probe.owners)) > 1 and (probe.counts == 1).all()


def test_the_lowest_fault_is_reported_on_every_run(code):
    probe = Probe(code, 200_000, cost=1000)
    for _ in range(30):
        with pytest.raises(lw.BoundsError, match=r"kernel 'probe', thread \(90006, 0, 0\): bad unit"):
            probe.run(bad=90_000)
    assert (probe.counts[:90_006] == 30).all()


def test_a_fault_stops_endless_units_above_it(code):
    probe = Probe(code, 1000, cost=10**6, loops=True)
    probe.hold[0] = 1
    with pytest.raises(lw.BoundsError, match=r"thread \(7, 0, 0\)"):
        probe.run(bad=1, held=500)


@pytest.mark.parametrize("held", [0, 999], ids=["in the caller", "perhaps only in a worker"])
def test_a_signal_handler_stops_an_endless_launch(code, held):
    probe = Probe(code, 1000, cost=10**6, loops=True)
    probe.hold[0] = 1
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        probe.run(held=held)
    probe.hold[0] = probe.counts[:] = 0
    probe.run()
    assert (probe.counts == 1).all()


def test_many_callers_share_the_pool(code):
    probes = [Probe(code, 20_000, cost=100) for _ in range(8)]
    callers = [threading.Thread(target=lambda p=p: [p.run() for _ in range(30)]) for p in probes]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert all((probe.counts == 30).all() for probe in probes)


def test_scratch_that_cannot_be_had_is_an_error_and_the_pool_still_works(code):
    with pytest.raises(lw.DeviceError, match="out of memory"):
        Probe(code, 4, scratch=1 << 60).run()
    probe = Probe(code, 4)
    probe.run()
    assert (probe.counts == 1).all()


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, []),
        ("0::/a/b\n", {"a/b/cpu.max": "250000 100000", "a/cpu.max": "50000 100000"}, [3, 1]),
        ("0::/outside/the/container\n", {"cpu.max": "200000 100000"}, [2]),
        ("3:cpuset:/\n2:cpu:/\n", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, [4]),
        ("2:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_control_group_quotas_are_read(tmp_path, membership, files, quotas):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(threads.cpu_quotas(tmp_path / "membership", tmp_path)) == quotas


def test_the_number_of_threads_can_be_set(monkeypatch):
    monkeypatch.setenv("LANEWISE_NUM_THREADS", "5")
    assert threads.thread_count() == 5
    monkeypatch.setenv("LANEWISE_NUM_THREADS", "0")
    with pytest.raises(lw.ArgumentError, match="LANEWISE_NUM_THREADS is '0'"):
        threads.thread_count()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_the_affinity_mask_limits_the_threads(monkeypatch):
    monkeypatch.delenv("LANEWISE_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert threads.thread_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)
