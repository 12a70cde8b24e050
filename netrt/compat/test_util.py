"""`caffe2.python.test_util`."""

import numpy as np
from numpy.typing import NDArray

from netrt.compat.c_extension import Workspace
from netrt.testing import case

__all__ = ["TestCase", "rand_array"]


class TestCase(case.TestCase):
    def setUp(self) -> None:
        super().setUp()
        self.ws = Workspace()


def rand_array(*dims: int) -> NDArray[np.float32]:
    """Uniform numbers from -0.5 to 0.5, out of NumPy's global generator."""
    return np.random.uniform(-0.5, 0.5, dims).astype(np.float32)
