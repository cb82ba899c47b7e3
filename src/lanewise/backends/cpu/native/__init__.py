"""The parts of the CPU device that must run without the interpreter: the thread `pool` and the `launcher`.

They are written in the small subset of Python that `intrinsics` describes, over the structures in `records`.
`translator` turns that subset into LLVM text, and `build` compiles each module once for each machine.
"""
