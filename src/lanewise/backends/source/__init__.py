"""What the GPUs share: the lowering to their hardware, and one printer for their C-like languages.

`abi` is all that a device needs to run a kernel. Metal's dialect is here too, as it has no device of its own.
"""
