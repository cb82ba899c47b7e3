import pytest

from lanewise.ir.builtins import ELEMENTWISE
from lanewise.ir.printer import print_function
from lanewise.ir.types import F32, F64
from lanewise.library import definition

NAMES = [name for name, builtin in ELEMENTWISE.items() if builtin.library] + ["rem", "floor_div", "floor_mod"]


@pytest.mark.parametrize("type", [F32, F64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_each_definition_keeps_its_type(name, type):
    function = definition(name, type)
    assert [each.type for each in function.parameters] == [type] * ELEMENTWISE[name].arity
    assert [each.type for each in function.end.parameters] == [type]


@pytest.mark.parametrize("name", NAMES)
def test_float32_needs_no_64_bit_type(name):
    text = print_function(definition(name, F32))
    assert "int64" not in text
    assert "float64" not in text
