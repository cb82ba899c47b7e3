"""What a benchmark row is, and how its contenders are checked and timed."""

import math
import os
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

# A turn lasts at least this many seconds, so that short calls are timed in batches.
TURN = 0.03
# Thread pools spin for a while after their work. A turn waits until this long has passed with none running.
PAUSE = 0.03
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@dataclass(frozen=True)
class Options:
    quick: bool
    peers: bool
    rounds: int
    only: tuple[str, ...]


class Role(Enum):
    # A row's first LANEWISE contender is the one that its ratios speak of.
    LANEWISE = auto()
    PEER = auto()
    # A peer that reaches the result another way, such as BLAS beside a tiled matmul.
    OTHER_ALGORITHM = auto()
    COPY = auto()


@dataclass(frozen=True)
class Contender:
    """`prepare` gives the call to time. If `times_itself`, that call returns its own seconds."""

    name: str
    role: Role
    prepare: Callable[[], Callable[[], object]]
    times_itself: bool = False


@dataclass(frozen=True)
class Contest:
    """`check` makes a contender's call once, and raises if the result is wrong.

    `traffic` is the bytes that a memory-bound row reads and writes.
    """

    contenders: list[Contender]
    check: Callable[[Callable[[], object]], object]
    traffic: int = 0


@dataclass(frozen=True)
class Row:
    """`build` makes the inputs, so that only one row's are in memory. A `scored` row counts in the mean."""

    name: str
    build: Callable[[], Contest]
    scored: bool = True


@dataclass
class Result:
    row: Row
    roles: dict[str, Role] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


class Missing(Exception):
    """Raised by `prepare` when a peer is not installed."""


def measure(row: Row, options: Options) -> Result:
    """Each contender's best time for one call, over rounds in which they take turns."""
    contest, result = row.build(), Result(row)
    turns = {}
    for contender in _chosen(contest, options):
        try:
            call = contender.prepare()
            if contender.role is not Role.COPY:
                contest.check(call)
            turns[contender.name] = call if contender.times_itself else _batched(call)
            result.roles[contender.name] = contender.role
        except Missing as error:
            result.skipped[contender.name] = str(error)
        except Exception as error:
            result.failures[contender.name] = f"{type(error).__name__}: {error}"
    for _ in range(options.rounds):
        for name, turn in turns.items():
            if not _far_behind(name, result):
                _wait_for_quiet()
                result.seconds[name] = min(turn(), result.seconds.get(name, math.inf))
    return result


def page_aligned(array: np.ndarray) -> np.ndarray:
    """A copy that OpenCL can use in place."""
    memory = np.empty(array.nbytes + 4096, np.uint8)
    copy = memory[-memory.ctypes.data % 4096 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _wait_for_quiet():
    for _ in range(50):
        before = time.process_time()
        time.sleep(PAUSE)
        if time.process_time() - before < PAUSE / 10:
            return


def _chosen(contest, options):
    contenders = [
        each
        for each in contest.contenders
        if (options.peers or each.role is Role.LANEWISE)
        and any(word in each.name.lower() for word in options.only)
    ]
    if contest.traffic:
        contenders.append(Contender(f"{CORES}-thread copy", Role.COPY, lambda: _copy(contest.traffic // 2)))
    return contenders


def _batched(call):
    call()  # A second call may still compile something, and would make the batch too short.
    timer, count = timeit.Timer(call), 1
    while (seconds := timer.timeit(count)) < TURN / 4:
        count *= 4
    count = math.ceil(count * TURN / seconds)

    def turn():
        if count > 1:
            call()  # Wake this contender's threads.
        return timer.timeit(count) / count

    return turn


def _far_behind(name, result):
    """Whether more turns would take long and leave the fastest peer as it is."""
    peers = [seconds for each, seconds in result.seconds.items() if result.roles[each] is Role.PEER]
    seconds = result.seconds.get(name, 0)
    return result.roles[name] is Role.PEER and seconds > 0.3 and seconds > 5 * min(peers)


def _copy(size):
    source = page_aligned(np.ones(size, np.uint8))
    destinations, sources = np.array_split(page_aligned(source), CORES), np.array_split(source, CORES)
    pool = ThreadPoolExecutor(CORES)

    def copy():
        others = pool.map(np.copyto, destinations[1:], sources[1:])
        np.copyto(destinations[0], sources[0])
        list(others)

    return copy
