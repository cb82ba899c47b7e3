"""Each pass, on printed IR."""

import struct
from textwrap import dedent

import numpy as np
import pytest

from lanewise.errors import BoundsError, LimitError
from lanewise.ir.builder import Builder
from lanewise.ir.nodes import Constant, Jump, Label, Message, Program, Value, Variable, operations
from lanewise.ir.passes.bounds import check_bounds
from lanewise.ir.passes.choices import resolve_choices
from lanewise.ir.passes.fuse import fuse
from lanewise.ir.passes.inline import inline
from lanewise.ir.passes.loads import share_loads
from lanewise.ir.passes.lockstep import lockstep
from lanewise.ir.passes.narrow import narrow
from lanewise.ir.passes.pipeline import prepare
from lanewise.ir.passes.promote import promote
from lanewise.ir.passes.registers import keep_in_registers
from lanewise.ir.passes.rewriter import simplify
from lanewise.ir.passes.unroll import unroll
from lanewise.ir.printer import print_function
from lanewise.ir.signature import Array, Signature
from lanewise.ir.speculation import Speculation
from lanewise.ir.spine import Spine
from lanewise.ir.types import F32, I32, I64, U16, U32
from lanewise.ir.uniformity import Uniformity
from lanewise.ir.verifier import MalformedError, verify

SIGNATURE = Signature(("x", "y"), (Array(np.dtype(np.float32), 1),) * 2)
X, Y = SIGNATURE.memory(0), SIGNATURE.memory(1)
ZERO = Constant(I64, 0)


def launch(threads, length):
    return struct.pack("<16q", threads, 1, 1, 64, 1, 1, *[0, 4 * length, 0, length, 4] * 2)


def body(function):
    """The printed statements, once the function has been verified."""
    function = simplify(function)
    verify(function)
    return dedent(print_function(function).split("function @f")[1].split("\n", 1)[1])


def names(function):
    return [op.name for op in operations(simplify(function).body)]


def test_variables_become_values_and_a_small_if_becomes_a_select():
    b, total = Builder(), Variable(I64)
    i = b.position("position", 0)
    with b.when(b.apply("lt", i, 5)):
        b.set(total, b.apply("mul", i, 3))
    b.store(Y, ZERO, [b.get(total)])
    assert body(promote(b.finish("f"))) == dedent("""\
        %0: int64 = position[0]
        %1: bool = lt %0, int64(5)
        %2: int64 = mul %0, int64(3)
        %3: int64 = select %1, %2, int64(0)
        store[int64 align 8] @y, int64(0), %3
        jump L0
        """)


def test_unrolling_puts_a_local_array_in_registers():
    b = Builder()
    local = b.local("squares", 16)
    with b.counted(ZERO, Constant(I64, 4)) as k:
        b.store(local, b.apply("mul", k, 4), [b.cast(b.apply("mul", k, k), I32)])
    b.store(Y, ZERO, b.load(local, Constant(I64, 12), I32))
    function = simplify(b.finish("f"))
    assert keep_in_registers(function) is function
    assert (
        body(keep_in_registers(unroll(function))) == "store[int32 align 4] @y, int64(0), int32(9)\njump L0\n"
    )


def test_registers_keep_the_bytes_of_a_union():
    b = Builder()
    local = b.local("both", 4)
    b.store(local, ZERO, [Constant(F32, 1.0)])
    b.store(local, ZERO, [Constant(U16, 7)])
    b.store(Y, ZERO, b.load(local, ZERO, U32))
    assert f"uint32({0x3F800007})" in body(keep_in_registers(b.finish("f")))


def test_a_big_pure_function_stays_a_call_only_if_it_is_called_often():
    helper = Builder()
    value = parameter = Value(F32)
    helper.end = Label.of([F32])
    for _ in range(100):
        value = helper.apply("fma", value, value, parameter)
    helper.jump(helper.end, value)
    callee = helper.finish("chain", [parameter])
    for calls, remaining in ((2, 0), (40, 40)):
        b = Builder()
        (value,) = b.load(X, ZERO, F32)
        for _ in range(calls):
            (value,) = b.call(callee, value)
        b.store(Y, ZERO, [value])
        assert names(inline(b.finish("f"))).count("call") == remaining


def test_exponential_inlining_is_refused():
    callee = None
    for _ in range(40):
        b = Builder()
        for _ in range(4):
            b.call(callee) if callee else b.store(Y, ZERO, [Constant(F32, 1)])
        callee = b.finish("f")
    with pytest.raises(LimitError, match="400,000 operations"):
        inline(callee)


def test_a_choice_of_memory_becomes_a_branch():
    b = Builder()
    chosen = b.select(b.apply("lt", b.position("position", 0), 5), X, Y)
    b.store(chosen, ZERO, [Constant(F32, 1)])
    text = body(resolve_choices(b.finish("f")))
    assert (
        "store[float32 align 4] @x" in text and "store[float32 align 4] @y" in text and "memory" not in text
    )


def test_only_an_offset_that_may_be_misaligned_is_checked_for_it():
    for scale, checks in ((4, 1), (2, 2)):
        b = Builder()
        b.store(Y, b.apply("mul", b.position("position", 0), scale), [Constant(F32, 1)])
        assert names(check_bounds(b.finish("f"))).count("check") == checks


def narrowed(function, block, *, general=False):
    speculation = Speculation(SIGNATURE, block, general=general)
    function = prepare(Program(function, SIGNATURE), speculation)
    return narrow(function, speculation, (32, 32), lambda _: True), speculation.guard()


def copy_kernel(*, guarded=False):
    b = Builder()
    i = b.position("position", 0)
    if guarded:
        with b.when(b.apply("ge", i, SIGNATURE.shape(0, 0))):
            b.jump(b.end)
    offset = b.apply("mul", i, 4)
    b.store(Y, offset, b.load(X, offset, F32))
    return b.finish("f")


def test_checks_move_into_the_guard_and_indices_shrink():
    function, guard = narrowed(copy_kernel(), launch(100, 100))
    assert body(function) == dedent("""\
        %0: int64 = position[0]
        %1: int32 = cast[exact] %0
        %2: int32 = mul[exact] %1, int32(4)
        %3: float32 = load[float32 align 4 checked] @x, %2
        store[float32 align 4 checked] @y, %2, %3
        jump L0
        """)
    assert guard.holds(launch(1, 1)) and guard.holds(launch(2**29, 2**29))
    assert not guard.holds(launch(101, 100)) and not guard.holds(launch(2**29 + 1, 2**29 + 1))


def test_checks_stay_when_the_launch_does_not_prove_them():
    assert "check" in names(narrowed(copy_kernel(), launch(101, 100))[0])
    function, guard = narrowed(copy_kernel(), launch(100, 100), general=True)
    assert "check" in names(function) and guard.holds(launch(2**40, 3))


def test_an_early_return_proves_the_rest():
    function, guard = narrowed(copy_kernel(guarded=True), launch(128, 100))
    assert "check" not in names(function) and guard.holds(launch(1024, 7))


def test_a_loop_in_whole_tiles_is_proved_only_for_whole_tiles():
    b = Builder()
    with b.counted(ZERO, SIGNATURE.shape(0, 0), 16) as start:
        b.store(Y, b.apply("mul", b.apply("add", start, 15), 4), [Constant(F32, 1)])
    function, guard = narrowed(b.finish("f"), launch(1, 64))
    assert "check" not in names(function) and guard.holds(launch(1, 160)) and not guard.holds(launch(1, 65))


def test_fusing_takes_a_product_on_either_side():
    b = Builder()
    p, q, r = b.load(X, ZERO, F32, 3)
    b.store(Y, ZERO, [b.apply("sub", r, b.apply("mul", p, q))])
    assert names(fuse(b.finish("f"))) == ["load", "neg", "fma", "store"]


def test_an_unchanging_load_leaves_its_loop_only_behind_the_first_test():
    b = Builder()
    with b.counted(ZERO, SIGNATURE.shape(1, 0)) as k:
        b.store(Y, k, [b.apply("add", *b.load(X, ZERO, F32), *b.load(X, ZERO, F32))])
    text = body(share_loads(simplify(b.finish("f"))))
    assert text.count("load") == 1 and text.index("if") < text.index("load") < text.index("loop")


def test_a_loop_that_threads_leave_one_by_one_keeps_a_uniform_counter():
    b, found = Builder(), Variable(I64)
    with b.block() as done, b.counted(ZERO, Constant(I64, 1000)) as k:
        b.set(found, k)
        with b.when(b.apply("eq", k, b.position("position", 0))):
            b.jump(done)
        b.store(X, ZERO, [k])
    b.store(Y, ZERO, [b.get(found)])
    function = promote(b.finish("f"))
    varying = Uniformity(function, lambda op: op.name == "position").varying
    inside, after = (op.operands[2] for op in operations(function.body) if op.name == "store")
    assert inside not in varying and after in varying


def test_lockstep_leaves_no_barrier_under_a_threads_own_condition():
    b = Builder()
    with b.counted(ZERO, b.position("local_position", 0)):
        b.emit("barrier")
    b.check(b.apply("lt", b.position("position", 0), 9), Message(("far",), BoundsError))
    function = simplify(b.finish("f"))
    for each, is_ragged in ((function, True), (lockstep(function), False)):
        verify(each)
        spine = Spine(each)
        assert any(construct.end in spine.ragged for construct in spine.constructs) == is_ragged


def escaping_value(b):
    with b.when(b.apply("lt", b.position("position", 0), 5)):
        inner = b.position("position", 1)
    b.store(Y, ZERO, [inner])


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (escaping_value, "not visible"),
        (lambda b: b.emit("add", [Constant(I32, 1), Constant(I64, 1)], [I32]), "wrong types"),
        (lambda b: b.emit("teleport"), "unknown"),
        (lambda b: b.append(Jump(Label())), "cannot reach its label"),
    ],
)
def test_the_verifier_refuses(write, complaint):
    b = Builder()
    write(b)
    with pytest.raises(MalformedError, match=complaint):
        verify(b.finish("f"))
