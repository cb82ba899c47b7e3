"""NVIDIA GPUs: CUDA C++, compiled by NVRTC and run through the driver API."""
