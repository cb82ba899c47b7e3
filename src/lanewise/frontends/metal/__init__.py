"""Metal Shading Language in, IR out.

`preprocessor` and `dialect` turn a source into C++, which libclang parses and type-checks after a `prelude`.
`entry` then lowers one kernel of that `unit`. `module` puts a cache before all of it.
"""

from lanewise.frontends.metal.module import MetalModule, MetalSource

__all__ = ["MetalModule", "MetalSource"]
