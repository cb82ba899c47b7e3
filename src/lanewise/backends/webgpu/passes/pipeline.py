"""The order of the passes. Each may write what a later one removes, and is skipped if it has no work."""

from __future__ import annotations

from lanewise.backends.source.arithmetic import define_arithmetic
from lanewise.backends.source.floats import FloatLegaliser
from lanewise.backends.source.legaliser import Legaliser, types_in
from lanewise.backends.source.lowering import Lowered
from lanewise.backends.source.soften import Softener
from lanewise.backends.webgpu.abi import Capabilities
from lanewise.backends.webgpu.passes.integers import IntegerLegaliser
from lanewise.backends.webgpu.passes.ordering import chain_fences, hold_votes
from lanewise.backends.webgpu.passes.pairs import WIDE, PairSplitter
from lanewise.backends.webgpu.passes.precise import Protector
from lanewise.backends.webgpu.passes.simd import NEEDS_SUBGROUPS, SimdLegaliser
from lanewise.backends.webgpu.passes.views import View, Views
from lanewise.backends.webgpu.passes.widen import SMALL, Widener
from lanewise.backends.webgpu.passes.words import WordAddresser
from lanewise.ir.nodes import Function, Memory, operations
from lanewise.ir.passes.expand import Library, expand
from lanewise.ir.types import F32, F64


def legalise(
    lowered: Lowered, library: Library, capabilities: Capabilities
) -> tuple[Function, dict[Memory, View]]:
    """A function that WGSL can spell operation by operation, and the arrays that it indexes."""
    function, speculation = lowered.function, lowered.speculation
    names = {op.name for op in operations(function.body)}
    if "group_any" in names:
        function = hold_votes(function)
    views = Views(function, speculation, capabilities, coherent="fence" in names)
    function = WordAddresser(views, capabilities).run(function)
    if "fence" in names:
        function = chain_fences(function, views.of)
    if names & NEEDS_SUBGROUPS:
        function = SimdLegaliser(capabilities).run(function)
    # Atomics on half floats have brought in new casts.
    return _legalise_values(expand(function, library, lambda _: False), capabilities), views.of


def _legalise_values(function: Function, capabilities: Capabilities) -> Function:
    types = types_in(function)
    if types & {F32, F64}:
        floats = FloatLegaliser(float64=capabilities.float64, int64=capabilities.int64)
        function = floats.run(define_arithmetic(Protector(capabilities).run(function)))
    else:
        function = define_arithmetic(function)
    if F64 in types and not capabilities.float64:
        function = Softener().run(function)
    if types & SMALL:
        function = Widener().run(function)
    function = IntegerLegaliser().run(function)
    if not capabilities.int64 and types_in(function) & WIDE:
        function = PairSplitter().run(function)
    return Legaliser().run(function)
