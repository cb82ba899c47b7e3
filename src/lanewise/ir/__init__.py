"""The typed, structured IR that the front ends write and the devices read.

`nodes` defines it, `builtins` lists its operations and what they mean, `signature` lays out a launch,
`builder` writes it, and `passes` rewrites it.
"""
