"""Which processor to generate code for."""

from __future__ import annotations

import functools
import os
import sys
from dataclasses import dataclass

from lanewise.errors import DeviceError

_SSE4 = ("sse2", "ssse3", "sse4.1", "sse4.2", "popcnt")
_AVX2 = (*_SSE4, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd")
# What LANEWISE_CPU may name. LLVM aborts the process on a name that it does not know.
_FEATURES = {
    "x86-64-v2": _SSE4,
    "nehalem": _SSE4,
    "x86-64-v3": _AVX2,
    "haswell": _AVX2,
    "x86-64-v4": _AVX512,
    "skylake-avx512": _AVX512,
}
_IDENTIFYING_LINES = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")


@dataclass(frozen=True)
class Target:
    """A processor in LLVM's terms. `features` is a list such as "+avx2,-avx512f"."""

    triple: str
    cpu: str
    features: str

    @property
    def enabled(self) -> frozenset[str]:
        return frozenset(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))


def current_target() -> Target:
    """The host, or the older processor that LANEWISE_CPU names."""
    return _target(os.environ.get("LANEWISE_CPU", ""))


def target_identity() -> str:
    """Text that determines `current_target()`. On Linux it is found without the cost of loading LLVM."""
    return f"{_host_identity()} {os.environ.get('LANEWISE_CPU', '')}"


@functools.cache
def _host_identity() -> str:
    if sys.platform != "linux" or not os.path.exists("/proc/cpuinfo"):
        return repr(_target(""))
    with open("/proc/cpuinfo") as file:
        first_processor = iter(lambda: file.readline().strip(), "")
        return os.uname().machine + "".join(x for x in first_processor if x.startswith(_IDENTIFYING_LINES))


@functools.cache
def _target(name: str) -> Target:
    import llvmlite.binding as llvm

    triple, host = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if not name:
        return Target(triple, llvm.get_host_cpu_name(), host.flatten())
    usable = [each for each, needs in _FEATURES.items() if all(host.get(need) for need in needs)]
    if name not in usable:
        raise DeviceError(
            f"LANEWISE_CPU is {name!r}, which is not a processor whose code this machine can run. "
            f"Unset it, or choose from {usable}."
        )
    absent = [f"-{feature}" for feature, present in sorted(host.items()) if not present]
    return Target(triple, name, ",".join([f"+{feature}" for feature in _FEATURES[name]] + absent))
