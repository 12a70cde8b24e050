"""`caffe2.python.rnn.rnn_cell_test_util`: the activations that old tests of cells import."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["sigmoid", "tanh"]

tanh = np.tanh


def sigmoid(x: NDArray[Any]) -> Any:
    return (1 + np.tanh(x / 2)) / 2
