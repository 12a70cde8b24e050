"""ATen operations in terms of those that have a rule in `aten`.

netrt differentiates what these give. So where one of PyTorch's own decompositions has another
gradient than the operation, at a kink or a tie, or ends in something that netrt lacks, it is
replaced here.
"""

from netrt.torch.decompositions import cells, element_wise, pieces, reductions, windows  # noqa: F401
from netrt.torch.decompositions.table import DECOMPOSITIONS as DECOMPOSITIONS
