"""The WebGPU device: WGSL, run through wgpu."""
