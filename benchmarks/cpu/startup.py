"""The fixed costs: a warm launch, and in new processes a first compile, a cached one and the import."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cpu import contenders, workloads
from benchmarks.harness import Contender, Contest, Role, Row

SPELLINGS = {"Lanewise Python": "python", "Lanewise Metal": "metal", "Numba": "numba"}


def rows():
    return [
        Row("warm launch", _warm_launch, scored=False),
        Row("first compile", partial(_in_new_processes, "first", cached=False), scored=False),
        Row("later compile", partial(_in_new_processes, "later", cached=False), scored=False),
        Row("cached compile", partial(_in_new_processes, "first", cached=True), scored=False),
        Row("import", partial(_in_new_processes, "import", cached=True), scored=False),
    ]


def _warm_launch():
    """A launch on 100 floats, beside the NumPy expression that a user would otherwise write."""
    contest = workloads.contest(workloads.sine, 100)
    m, x, _ = workloads.sine(100).arguments

    def expression():
        return np.sin(x) * m * m

    ours = [each for each in contest.contenders if each.role is Role.LANEWISE]
    return replace(
        contest,
        contenders=[*ours, Contender("NumPy", Role.PEER, lambda: expression)],
        check=lambda call: call is expression or contest.check(call),
    )


def _in_new_processes(phase, cached):
    def prepare(spelling):
        if spelling == "numba":
            contenders.require("numba")
        return partial(_run, spelling, phase, tempfile.TemporaryDirectory() if cached else None)

    entries = [
        Contender(name, Role.PEER if name == "Numba" else Role.LANEWISE, partial(prepare, spelling), True)
        for name, spelling in SPELLINGS.items()
        if (phase, spelling) != ("import", "metal")
    ]
    # The process checks its own result, and that first run fills the cache.
    return Contest(entries, check=lambda call: call())


def _run(spelling, phase, kept):
    with tempfile.TemporaryDirectory() as empty:
        cache = kept.name if kept else empty
        process = subprocess.run(
            [sys.executable, Path(__file__).with_name("new_process.py"), spelling, phase],
            env={**os.environ, "LANEWISE_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache},
            capture_output=True,
            text=True,
        )
    if process.returncode:
        raise RuntimeError(process.stderr)
    return float(process.stdout)
