"""The cost of small launches, one by one and as a plan, in a run of many that ends with a wait."""

import time
from functools import partial

import numpy as np

from benchmarks.gpu import libraries
from benchmarks.harness import Contender, Contest, Role

SIZE = 256
PEERS = {"RawKernel": libraries.RawKernel, "numba-cuda": libraries.Numba, "PyTorch": libraries.PyTorch}


class Saxpy:
    """`y += a * x` for ones in x, so that y counts what has run."""

    def __init__(self, open_library):
        self.library = library = open_library()
        x, self.y = library.array(np.ones(SIZE, np.float32)), library.array(np.zeros(SIZE, np.float32))
        self.launch, (_, *self.rest) = library.bind("saxpy", [1.0, x, self.y], (SIZE,), None)

    def timed(self, work, total, count):
        before, start = self.library.numpy(self.y), time.perf_counter()
        work()
        self.library.wait()
        seconds = time.perf_counter() - start
        np.testing.assert_array_equal(self.library.numpy(self.y) - before, total)
        return seconds / count

    def one_by_one(self, amounts):
        launch, rest, numbers = self.launch, self.rest, list(map(self.library.number, amounts))

        def work():
            for number in numbers:
                launch(number, *rest)

        return work


def single(count, *, changing):
    """`changing` passes another number each time."""
    # Each is exact in float32, and so are their sums: they cancel in pairs, and leave 2.
    amounts = [(-1) ** n * (n // 2 + 1) for n in range(count - 2)] + [1, 1] if changing else [1] * count

    def prepare(open_library):
        saxpy = Saxpy(open_library)
        return partial(saxpy.timed, saxpy.one_by_one(amounts), sum(amounts), count)

    return _contest(partial(prepare, libraries.Lanewise), prepare)


def planned(runs, length):
    """The time is that of one run of the plan, or of `length` launches."""

    def ours():
        saxpy = Saxpy(libraries.Lanewise)
        with saxpy.library.device.record() as plan:
            saxpy.one_by_one([1] * length)()
        return partial(saxpy.timed, lambda: [plan.run() for _ in range(runs)], runs * length, runs)

    def peer(open_library):
        saxpy = Saxpy(open_library)
        return partial(saxpy.timed, saxpy.one_by_one([1] * (runs * length)), runs * length, runs)

    return _contest(ours, peer)


def _contest(ours, peer):
    peers = [Contender(name, Role.PEER, partial(peer, each), True) for name, each in PEERS.items()]
    return Contest([Contender("Lanewise", Role.LANEWISE, ours, True), *peers], lambda call: call())
