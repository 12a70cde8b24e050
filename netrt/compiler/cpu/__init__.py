"""The CPU back end: from kernels to LLVM, and the threads that run them."""
