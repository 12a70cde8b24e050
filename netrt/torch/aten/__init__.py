"""For each ATen operation that is left after decomposition, the array code that computes it."""

from netrt.torch.aten import elementwise, indexing, products, reductions, sampling, shapes  # noqa: F401
from netrt.torch.aten.table import RULES as RULES
