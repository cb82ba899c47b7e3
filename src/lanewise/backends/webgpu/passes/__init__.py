"""The passes that leave only the types, operations and memory that WGSL has. `pipeline` gives their order."""
