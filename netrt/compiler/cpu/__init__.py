"""The CPU back end: from a graph to kernels over strided memory, and from those to LLVM."""

__all__: list[str] = []
