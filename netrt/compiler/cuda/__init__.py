"""The CUDA back end: from kernels to CUDA C++, which CuPy compiles with NVRTC and launches."""
