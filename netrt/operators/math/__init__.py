"""Element-wise mathematics, reductions and matrix products."""

from netrt.operators.math import arithmetic, casts, logic, matmul, reductions, unary  # noqa: F401
