"""The table of primitives. docs/compiler.md shows how to add one.

An entry has its attributes, its type rule, its evaluation on NumPy, its derivative and, unless
every back end has code for it, its decomposition: see `Primitive`.
"""

# ruff: noqa: F403
from netrt.ir.primitives.base import *
from netrt.ir.primitives.control import *
from netrt.ir.primitives.elementwise import *
from netrt.ir.primitives.indexing import *
from netrt.ir.primitives.leaves import *
from netrt.ir.primitives.matmul import *
from netrt.ir.primitives.reductions import *
from netrt.ir.primitives.shapes import *
from netrt.ir.primitives.special import *
from netrt.ir.primitives.windows import *
