"""Random orthogonal weights (Saxe, McClelland and Ganguli, 2014)."""

import math

import numpy as np

from netrt.devices import Array, Arrays
from netrt.devices.device import device_of
from netrt.errors import Error
from netrt.operators.context import Context
from netrt.operators.registry import no_gradient, operator
from netrt.operators.tensor.fills import Filled, gaussian_fill


@operator("OrthogonalFill", traceable=False, random=True, any_device=(0,))
def orthogonal_fill(
    xp: Arrays, like: Array | None = None, *, gain: float = 1.0, target: Filled, context: Context
) -> Array:
    """`gain` times a random matrix with orthonormal rows, or columns if those are fewer.

    The axes after the first count as one.
    """
    draws = gaussian_fill(xp, like, target=target, context=context)
    if draws.ndim < 2:
        raise Error(f"expected a shape of 2 or more axes, got {list(draws.shape)}")
    rows, columns = draws.shape[0], math.prod(draws.shape[1:])
    matrix = device_of(draws).arrays.to_host(draws).astype(np.float64).reshape(rows, columns)
    q, r = np.linalg.qr(matrix.T if rows < columns else matrix)
    q *= np.where(np.diagonal(r) < 0, -gain, gain)  # without these signs QR favours some matrices
    return xp.constant((q.T if rows < columns else q).reshape(draws.shape), draws.dtype)


no_gradient("OrthogonalFill")
