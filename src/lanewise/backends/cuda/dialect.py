"""The CUDA C++ dialect. Its text includes no header, and has to be compiled with --fmad=false."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import ClassVar

from lanewise.backends.cuda.masks import mask_simd
from lanewise.backends.source import description, simd
from lanewise.backends.source.abi import SourceKernel
from lanewise.backends.source.addresses import address, align_accesses, is_aligned
from lanewise.backends.source.atomics import expand_atomics
from lanewise.backends.source.family import FamilyPrinter
from lanewise.backends.source.lowering import lower
from lanewise.backends.source.names import comment
from lanewise.backends.source.placement import Hardware
from lanewise.backends.source.printer import round_up, size_of, unwrapped
from lanewise.errors import ArgumentError
from lanewise.ir import builtins
from lanewise.ir.analysis import accesses
from lanewise.ir.nodes import Function, Memory, Op, Program, operations
from lanewise.ir.passes.expand import Library
from lanewise.ir.speculation import Speculation
from lanewise.ir.types import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Type

HARDWARE = Hardware(
    name="CUDA",
    max_groups=(I32.highest, 65_535, 65_535),
    max_group_size=(1024, 1024, 64),
    max_group_memory=227 << 10,  # the most that any GPU has; a device checks its own limit
    max_thread_memory=256 << 10,
    simd_widths=(simd.WIDTH, simd.WIDTH),
    widest_access=16,
)
_MAX_STATIC_GROUP_MEMORY = 48 << 10

# CUDA's documented errors for these are inside Metal's precise bounds. The library keeps those that are not,
# and those such as pow and log10, whose small exact answers CUDA does not promise.
_NATIVE = frozenset(
    {"sin", "cos", "tan", "acos", "atan", "atan2", "sinh", "cosh", "tanh"}
    | {"exp", "exp2", "expm1", "log", "log2", "log1p", "rem", "round", "fast_rsqrt"}
)
_RENAMED = {"abs": "fabs", "rem": "fmod", "fast_rsqrt": "rsqrt"}
_BIT_FUNCTIONS = {"popcount": "__popc", "clz": "__clz", "reverse_bits": "__brev"}
_HIGH_PRODUCTS = {I32: "__mulhi", U32: "__umulhi", I64: "__mul64hi", U64: "__umul64hi"}
_ATOMICS = {"exchange": "Exch", "compare_exchange": "CAS"}
_ORDERING = builtins.BARRIERS | {"simd_barrier", "fence", "atomic"}

_TYPE_NAMES = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef u16 f16_bits; typedef u16 bf16_bits;"""
_BITCAST = """\
template <class To, class From> static __device__ inline To bitcast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}"""
_EXTREME = "template <class T> static __device__ inline T {}imum(T a, T b) {{ return a {} b ? a : b; }}"
_PACK = """\
// Elements that move in one access, and that may lie in an array of another type.
template <class T, int N> struct __attribute__((aligned(sizeof(T) * N), may_alias)) Pack { T at[N]; };"""
_HALF_CONVERSION = """\
static __device__ inline {0} to_{0}({1} from) {{
    {0} to;
    asm("{2} %0, %1;" : "={3}"(to) : "{4}"(from));
    return to;
}}"""
_HALF_CONVERSIONS = {
    F32: _HALF_CONVERSION.format("float", "f16_bits", "cvt.f32.f16", "f", "h"),
    F16: _HALF_CONVERSION.format("f16_bits", "float", "cvt.rn.f16.f32", "h", "f"),
}


def generate(program: Program, block: bytes, library: Library, *, general: bool = False) -> SourceKernel:
    """CUDA C++ for the launch in `block` and others like it; with `general`, whatever their sizes."""
    lowered = lower(program, block, library, HARDWARE, _is_native, general=general)
    speculation = lowered.speculation
    # A misaligned access would kill the context, so the guard makes sure of each array's place.
    _require_aligned_atomics(lowered.function, speculation)
    function = expand_atomics(lowered.function, _has_atomic, partial(address, speculation))
    function = align_accesses(function, HARDWARE.widest_access, partial(is_aligned, speculation))
    printer = _Printer(lowered, mask_simd(function, lowered.tiling.group[0]))
    return replace(printer.kernel(), dynamic_group_memory=printer.is_dynamic)


def _is_native(op: Op) -> bool:
    return op.name in _NATIVE or _converts_half(op)


def _converts_half(op: Op) -> bool:
    return op.name == "cast" and F16 in (op.operands[0].type, op.results[0].type)


def _has_atomic(operator: str, type: Type, memory: Memory) -> bool:
    if type.is_float:
        return operator == "add" and not type.is_half
    return type.size >= 4 and (type is not I64 or operator in ("min", "max"))


def _require_aligned_atomics(function: Function, speculation: Speculation) -> None:
    for memory, ops in accesses(function.body).items():
        for op in ops:
            if op.name == "atomic" and not is_aligned(speculation, memory, op.attribute.size):
                raise ArgumentError(
                    f"kernel '{function.name}' uses atomics on '{memory.name}', whose elements are not "
                    f"aligned to {op.attribute.size} bytes. Pass an aligned copy\n  at {op.location}"
                )


class _Printer(FamilyPrinter):
    TYPES: ClassVar = {
        **{
            BOOL: "bool",
            I8: "i8",
            I16: "i16",
            I32: "i32",
            I64: "i64",
            U8: "u8",
            U16: "u16",
            U32: "u32",
            U64: "u64",
        },
        **{F16: "f16_bits", BF16: "bf16_bits", F32: "float", F64: "double"},
    }
    SUFFIXES: ClassVar = {I32: "", U32: "u", I64: "ll", U64: "ull", F32: "f", F64: ""}

    @property
    def is_dynamic(self) -> bool:
        return self.group_memory > _MAX_STATIC_GROUP_MEMORY

    def bitcast(self, text: str, type: Type) -> str:
        self.helpers[_BITCAST] = None
        return f"bitcast<{self.TYPES[type]}>({text})"

    def expression(self, op: Op) -> str:
        if not _converts_half(op):
            return super().expression(op)
        type = op.results[0].type
        self.helpers[_HALF_CONVERSIONS[type]] = None
        return f"to_{self.TYPES[type]}({self.bare(op.operands[0])})"

    def builtin(self, op: Op, operands: list[str]) -> str:
        name, type, arguments = op.name, op.results[0].type, ", ".join(operands)
        if name in ("group_position", "local_position"):
            return f"i32({'blockIdx' if name == 'group_position' else 'threadIdx'}.{'xyz'[op.attribute]})"
        if name in ("lane", "simd_width"):
            return f"i32(threadIdx.x % {simd.WIDTH})" if name == "lane" else str(simd.WIDTH)
        if type.is_float:
            return f"{_RENAMED.get(name, name)}{'f' * (type is F32)}({arguments})"
        if name == "mul_hi":
            return f"{_HIGH_PRODUCTS[type]}({arguments})"
        if name in _BIT_FUNCTIONS:
            return self.converted(f"{_BIT_FUNCTIONS[name]}{'ll' * (type.size == 8)}({arguments})", type)
        self.helpers[_EXTREME.format(name, "<" if name == "min" else ">")] = None
        return f"{name}imum<{self.TYPES[type]}>({arguments})"

    def pointer(self, memory: Memory, pointee: str) -> str:
        return f"{'const ' * (not self.is_written(memory))}{pointee}*"

    def transfer(self, op: Op, memory: Memory) -> None:
        self.helpers[_PACK] = None
        pack = f"Pack<{self.TYPES[op.attribute.element]}, {op.attribute.width}>"
        pointer = self.address(op, pack)
        if op.attribute.width == 1:
            self.move(op, f"({pointer})->at[0]")
        elif op.name == "store":
            self.line(f"*{pointer} = {{{{{', '.join(map(self.bare, op.operands[2:]))}}}}};")
        else:
            name = self.fresh()
            self.line(f"const {pack} {name} = *{pointer};")
            for index, result in enumerate(op.results):
                self.alias(result, f"{name}.at[{index}]")

    def cooperate(self, op: Op) -> None:
        if op.name == "atomic":
            self._atomic(op)
            return
        texts = [self.bare(operand) for operand in op.operands]
        match op.name:
            case "barrier":
                self.line("__syncthreads();")
            case "fence":
                self.line("__threadfence();")
            case "simd_barrier":
                self.line(f"__syncwarp({texts[0]});")
            case "group_any":
                self.evaluate(op.results[0], f"__syncthreads_or({texts[0]})")
            case "simd_ballot":
                self.define(op.results[0], f"__ballot_sync({texts[1]}, {texts[0]})")
            case _:
                self.define(op.results[0], f"__shfl_sync({texts[2]}, {texts[0]}, {texts[1]})")

    def _atomic(self, op: Op) -> None:
        operator, type = op.attribute.operator, self.TYPES[op.attribute.element]
        if operator == "load":
            self.define(op.results[0], f"*{self.address(op, f'volatile {type}')}")
            return
        arguments = ", ".join([unwrapped(self.address(op, type)), *map(self.bare, op.operands[2:])])
        self.evaluate(op.results[0], f"atomic{_ATOMICS.get(operator, operator.title())}({arguments})")

    def module(self) -> str:
        lowered = self.lowered
        callees = [self.callee(each, "static __device__ inline") for each in self.functions[:-1]]
        # The compiler may move accesses through a restricted pointer across a barrier.
        ordered = any(op.name in _ORDERING for op in operations(self.function.body))
        parameters = [
            "const Launch launch",
            self.argument(lowered.status),
            *(
                self.argument(memory, "" if ordered and self.is_written(memory) else " __restrict__")
                for memory in lowered.arrays
            ),
        ]
        x, y, z = lowered.tiling.group
        heading = f'extern "C" __global__ void __launch_bounds__({x * y * z}) {self.entry}('
        heading += ",".join(f"\n    {each}" for each in parameters) + ")"
        entry = self.definition(heading, self.function, self._group_arrays())
        manual = [f"{self.entry}: generated by Lanewise. Compile it with --fmad=false."]
        parts = ["\n".join(map(comment, manual + description.dispatch(lowered.tiling))), _TYPE_NAMES]
        parts += [self.launch_struct(), *self.helpers, *self.tables("static __device__ const")]
        return "\n\n".join([*parts, *callees, entry]) + "\n"

    def _group_arrays(self) -> list[str]:
        memories = [memory for memory in self.memories if memory.space == "group"]
        if not self.is_dynamic:
            return [f"{self.declared(memory, '__shared__')};" for memory in memories]
        lines, start = ["extern __shared__ u8 group_memory[] __attribute__((aligned(16)));"], 0
        for memory in memories:
            lines.append(
                f"{self.argument(memory)} = ({self.TYPES[self.elements[memory]]}*)(group_memory + {start});"
            )
            start += round_up(size_of(memory), 16)
        return lines
