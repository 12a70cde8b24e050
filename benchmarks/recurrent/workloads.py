"""The recurrent workloads, and the seeded tensors that every runtime is given."""

from __future__ import annotations  # the original Caffe2 loads this file on Python 3.9

import zlib
from typing import NamedTuple

import numpy as np

ENCODER_STEPS = 30


class Workload(NamedTuple):
    cell: str
    mode: str  # "infer": all hidden states. "train": gradients of parameters and inputs too.
    steps: int
    batch: int
    width: int  # input size and hidden size

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> Workload:
        cell, mode, steps, batch, width = text.split(":")
        return cls(cell, mode, int(steps), int(batch), int(width))

    def tensor(self, name: str, *shape: int) -> np.ndarray:
        """The same values for a name in every process. Matrices are scaled by fan-in."""
        values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
        return (values / np.sqrt(shape[1]) if len(shape) == 2 else values).astype(np.float32)

    def inputs(self) -> dict[str, np.ndarray]:
        inputs = {"x": self.tensor("x", self.steps, self.batch, self.width)}
        if self.cell == "attention":
            inputs["encoded"] = self.tensor("encoded", ENCODER_STEPS, self.batch, self.width)
        return inputs

    @property
    def layers(self) -> int:
        return 3 if self.cell == "lstm3" else 1

    @property
    def stock_cell(self) -> str | None:
        """The hand-written kernel that the peers have for it."""
        return {"lstm": "lstm", "lstm3": "lstm", "ragged": "lstm", "gru": "gru"}.get(self.cell)

    def lengths(self) -> np.ndarray:
        """Of a ragged batch, from all steps down to half of them. Padded outputs are zero."""
        shortest = self.steps // 2 if self.cell == "ragged" else self.steps
        return np.linspace(self.steps, max(1, shortest), self.batch).astype(np.int32)

    def flops(self) -> float:
        """Of the matrix products that it cannot do without."""
        gates = {"gru": 6, "attention": 13}.get(self.cell, 8) * self.layers
        rows = (
            gates * int(self.lengths().sum())
            + ("encoded" in self.inputs()) * ENCODER_STEPS * self.batch
        )
        return 2.0 * rows * self.width**2 * (3 if self.mode == "train" else 1)

    def states(self) -> dict[str, np.ndarray]:
        names = {"gru": ["h0"], "attention": ["h0", "c0", "context0"]}.get(self.cell, ["h0", "c0"])
        names += [f"{kind}{layer}" for layer in range(1, self.layers) for kind in "hc"]
        return {name: self.tensor(name, 1, self.batch, self.width) for name in names}


STOCK = [  # cells for which the peers ship a hand-written kernel
    Workload("lstm", "infer", 1, 1, 128),
    Workload("lstm", "infer", 100, 1, 256),
    Workload("lstm", "infer", 50, 32, 512),
    Workload("gru", "infer", 100, 8, 256),
    Workload("lstm", "train", 50, 32, 256),
]
CUSTOM = [  # cells that the peers have to assemble from single operators
    Workload("layernorm", "infer", 100, 1, 128),
    Workload("milstm", "infer", 100, 8, 256),
    Workload("peephole", "infer", 200, 4, 64),
    Workload("attention", "infer", 30, 4, 128),
    Workload("layernorm", "train", 100, 16, 128),
    Workload("peephole", "train", 200, 4, 64),
    Workload("attention", "train", 30, 16, 128),
]
FURTHER = [  # three layers, and rows of unequal length
    Workload("lstm3", "infer", 100, 8, 256),
    Workload("lstm3", "train", 50, 32, 256),
    Workload("ragged", "infer", 100, 16, 256),
]


def sweep(count: int) -> list[Workload]:
    """Seeded sizes that nobody has tuned for, of the stock and the custom cells in turn."""
    random, kinds = np.random.RandomState(0), [*dict.fromkeys(x[:2] for x in (*STOCK, *CUSTOM))]
    steps, batches = random.randint(10, 60, count), 2 ** random.uniform(0, 5, count)
    widths = 2 ** random.uniform(5, 8.7, count)
    sizes = zip(steps, batches, widths, strict=True)
    return [Workload(*kinds[i % len(kinds)], *map(int, each)) for i, each in enumerate(sizes)]
