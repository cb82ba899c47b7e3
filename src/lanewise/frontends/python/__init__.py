"""Turns a Python function into IR, by running its syntax tree on stand-ins for its arguments.

`values` lists the stand-ins. `expressions` and `statements` walk the tree, `joins` reconciles the paths
of a branch or loop, and `intrinsics` gives a meaning to each function that a kernel may call.
"""

from lanewise.frontends.python.source import PythonSource, translate_function

__all__ = ["PythonSource", "translate_function"]
