"""Who does each matrix product, and how netrt's own kernel shares one between threads.

A thread has a tile of four columns and a few rows. Several lanes of a warp share each tile, and
split its K terms: that is what keeps a GPU busy when the batch is small.
"""

import math
from typing import NamedTuple

from netrt.compiler.cuda.target import THREADS, WARP, pieces, typical
from netrt.compiler.passes.matmuls import is_given
from netrt.compiler.primitives import Gemm, Pack
from netrt.compiler.schedule.kernels import Routine
from netrt.ir.dims import Polynomial, product
from netrt.ir.graph import Graph, Node, rewrite
from netrt.ir.primitives import Matmul
from netrt.ir.regions import loop_around

QUAD = 4  # a thread's columns
PANEL = 8  # columns of a packed panel: a row of it is one 32-byte sector of the cache
# Multiplications that netrt's kernel is through with before Python could have called cuBLAS.
_SMALL_PRODUCT = 1 << 23

# Cycles for a block to take one more term into each thread's tile.
_PER_ROW = THREADS // WARP  # a load of `a` by each warp; the multiplications hide behind it
_PER_WEIGHT = {"registers": 0, "shared": 4 * _PER_ROW, "cache": 120}
_PER_TILE, _PER_SHUFFLE_ROUND = 250, 40


def tile_matmuls(graph: Graph) -> Graph:
    """A `Matmul` that stays is for cuBLAS, which a captured graph cannot call.

    The others become a `Gemm`. If b is used again and again, it is first laid out by `Pack`
    as `[panel, K, PANEL]`, so that the loads of a warp are aligned and adjacent.
    """

    def rule(node: Node) -> Node | None:
        if not isinstance(node.op, Matmul):
            return None
        a, b = node.inputs
        work = node.size * a.shape[-1]
        is_large = isinstance(work, Polynomial) or work > _SMALL_PRODUCT
        if is_large and not loop_around(node.scope):
            return None
        width = 0
        reused = loop_around(b.scope) is not loop_around(node.scope) or is_given(b)
        if reused and len(b.shape) == 2 and isinstance(b.size, int) and b.size:
            width, b = PANEL, Node(Pack(PANEL), [b])
        return Node(Gemm(width, node.shape[-1]), [a, b])

    return rewrite(graph, rule)


class Tiling(NamedTuple):
    height: int  # a thread's rows
    lanes: int  # that share a tile

    @property
    def width(self) -> int:
        """A block's columns."""
        return QUAD * THREADS // self.lanes

    @property
    def unrolled(self) -> int:
        """How many terms have their loads in flight together. Each load takes a register."""
        return 8 if self.height <= 4 else 4

    def tiles(self, kernel: Routine) -> int:
        """How many blocks the product has work for."""
        *batch, rows, columns = kernel.result.shape
        across = pieces(typical(columns), self.width)
        return typical(product(batch)) * pieces(typical(rows), self.height) * across

    def terms(self, kernel: Routine) -> int:
        """How many of each sum's terms are one thread's."""
        return pieces(typical(kernel.reads[0].shape[-1]), self.lanes)

    def cycles(self, kernel: Routine, blocks: int, registers: int = 0, shared: int = 0) -> float:
        """With the weights of so many terms in registers, and of so many in shared memory."""
        terms = self.terms(kernel)
        places = {"registers": registers, "shared": shared, "cache": terms - registers - shared}
        weights = sum(count * _PER_WEIGHT[place] for place, count in places.items())
        dealing = _PER_SHUFFLE_ROUND * math.log2(self.lanes)
        each = _PER_TILE + weights + terms * self.height * _PER_ROW + dealing
        return pieces(self.tiles(kernel), blocks) * each * kernel.result.dtype.itemsize / 4


def tiling(kernel: Routine, blocks: int) -> Tiling:
    """The quickest, if so many blocks run at once."""
    choices = [Tiling(height, 1 << power) for height in (1, 2, 4, 8) for power in range(6)]
    return min(choices, key=lambda choice: choice.cycles(kernel, blocks))
