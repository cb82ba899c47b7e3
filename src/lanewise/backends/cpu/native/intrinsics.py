"""The subset of Python in which native modules are written. None of it runs in the interpreter.

- Every value is a 64-bit integer. Arithmetic wraps, `//` and `%` truncate, and `>>` keeps the sign.
- Statements are assignments, `if`, `while`, `for` over a `range` with no step, and the three jumps.
- `record.field` and `words[index]` are words in memory. Calling a class of `records` only tells mypy a type.
- Names from outside a function are integer constants, or functions of the same module.
- `min`, `max` and the functions here are built in. The atomic ones take a field or element, not its value.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.backends.cpu.native.records import Words


class CFunction:
    """A function of the C library or the interpreter, which takes only integers and addresses."""

    def __init__(self, name: str, result: str) -> None:
        self.name = name
        self.result = result

    def __call__(self, *arguments: int) -> int:
        raise NotImplementedError


class Intrinsic:
    """`lines` is LLVM text, in which {0}, {1} and so on are the operands, and {r} is the result.

    If `takes_place`, the first operand is the address of the field or element that is written in the call.
    """

    def __init__(self, *lines: str, takes_place: bool = False) -> None:
        self.lines = lines
        self.takes_place = takes_place

    def __call__(self, *arguments: Any) -> int:
        raise NotImplementedError


def stack(words: int) -> Words:
    """Uninitialised memory that lasts until the function returns. Its size is a constant."""
    raise NotImplementedError


def call(function: int, *arguments: int) -> int:
    raise NotImplementedError


def address(function: Callable[..., int | None]) -> int:
    raise NotImplementedError


def pause() -> None:
    """Tell the processor that this is a spin loop."""
    raise NotImplementedError


def _overflows(operation: str) -> Intrinsic:
    return Intrinsic(
        f"{{r}}.pair = call {{{{i64, i1}}}} @llvm.{operation}.with.overflow.i64(i64 {{0}}, i64 {{1}})",
        "{r}.bit = extractvalue {{i64, i1}} {r}.pair, 1",
        "{r} = zext i1 {r}.bit to i64",
    )


add_overflows = _overflows("sadd")
subtract_overflows = _overflows("ssub")
multiply_overflows = _overflows("smul")

# All are sequentially consistent, and give the old value.
atomic_load = Intrinsic("{r} = load atomic i64, ptr {0} seq_cst, align 8", takes_place=True)
atomic_add = Intrinsic("{r} = atomicrmw add ptr {0}, i64 {1} seq_cst", takes_place=True)
atomic_exchange = Intrinsic("{r} = atomicrmw xchg ptr {0}, i64 {1} seq_cst", takes_place=True)
atomic_compare_exchange = Intrinsic(
    "{r}.pair = cmpxchg ptr {0}, i64 {1}, i64 {2} seq_cst seq_cst",
    "{r} = extractvalue {{i64, i1}} {r}.pair, 0",
    takes_place=True,
)

load_int32 = Intrinsic(
    "{r}.place = inttoptr i64 {0} to ptr",
    "{r}.int = load i32, ptr {r}.place",
    "{r} = sext i32 {r}.int to i64",
)

# Floats are held as their bits.
float32_of_float64 = Intrinsic(
    "{r}.wide = bitcast i64 {0} to double",
    "{r}.narrow = fptrunc double {r}.wide to float",
    "{r}.bits = bitcast float {r}.narrow to i32",
    "{r} = zext i32 {r}.bits to i64",
)
float64_of_integer = Intrinsic("{r}.real = sitofp i64 {0} to double", "{r} = bitcast double {r}.real to i64")

clock_gettime = CFunction("clock_gettime", "i32")
free = CFunction("free", "void")
malloc = CFunction("malloc", "i64")
memcpy = CFunction("memcpy", "i64")
sched_yield = CFunction("sched_yield", "i32")
usleep = CFunction("usleep", "i32")

Py_DecRef = CFunction("Py_DecRef", "void")
Py_IncRef = CFunction("Py_IncRef", "void")
PyBytes_FromStringAndSize = CFunction("PyBytes_FromStringAndSize", "i64")
PyErr_CheckSignals = CFunction("PyErr_CheckSignals", "i32")
PyErr_Clear = CFunction("PyErr_Clear", "void")
PyErr_Occurred = CFunction("PyErr_Occurred", "i64")
PyErr_SetObject = CFunction("PyErr_SetObject", "void")
PyEval_RestoreThread = CFunction("PyEval_RestoreThread", "void")
PyEval_SaveThread = CFunction("PyEval_SaveThread", "i64")
PyLong_AsLongLongAndOverflow = CFunction("PyLong_AsLongLongAndOverflow", "i64")
PyObject_RichCompareBool = CFunction("PyObject_RichCompareBool", "i32")
PyObject_Vectorcall = CFunction("PyObject_Vectorcall", "i64")
PyThread_acquire_lock = CFunction("PyThread_acquire_lock", "i32")
PyThread_allocate_lock = CFunction("PyThread_allocate_lock", "i64")
PyThread_get_thread_ident = CFunction("PyThread_get_thread_ident", "i64")
PyThread_release_lock = CFunction("PyThread_release_lock", "void")
PyThread_start_new_thread = CFunction("PyThread_start_new_thread", "i64")
