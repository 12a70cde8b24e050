"""What the `rules` add operators with: types, broadcasting and constants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from netrt.formats.tensors import data_type_of
from netrt.graph.blobs import BlobReference
from netrt.graph.net import Net
from netrt.torch.internals import expression_of
from netrt.torch.tensors import numpy_type, working_type

Extent: TypeAlias = Any  # an int, or a SymPy expression `a * N + b` of the batch size
Shape: TypeAlias = tuple[Extent, ...]


@dataclass(frozen=True)
class Lowered:
    """The blob of a tensor."""

    blob: BlobReference
    shape: Shape
    dtype: torch.dtype
    transpose_of: "Lowered | None" = None  # products read that one instead


# A Tensor is a constant.
Operand: TypeAlias = Lowered | Tensor | float | torch.SymInt | torch.SymFloat


class Noise(NamedTuple):
    """A sequence of random numbers that PyTorch draws before the loop."""

    row: BlobReference
    shape: Shape
    dtype: torch.dtype
    fill: Callable[[Tensor], object]


@dataclass
class Supplies:
    """What a net needs besides the layer's arguments and the cell's tensors."""

    constants: dict[str, Any] = field(default_factory=dict)
    noises: dict[str, Noise] = field(default_factory=dict)
    # Blobs of the step that are rows of a sequence `table[x]`, with that table.
    lookups: dict[BlobReference, BlobReference] = field(default_factory=dict)


def extent_of(size: int | torch.SymInt) -> Extent:
    """Unless the size is linear in the batch size, this ties the trace to its present value."""
    if isinstance(size, int):
        return size
    expression = expression_of(size)
    if expression.is_number or not all(
        expression.diff(n).is_Integer for n in expression.free_symbols
    ):
        return int(size)
    return expression


def shape_of(tensor: Tensor) -> Shape:
    return tuple(map(extent_of, tensor.shape))


def is_static(shape: Shape) -> bool:
    return all(isinstance(extent, int) for extent in shape)


class Builder:
    """Adds the operators of one ATen operation after another, which `begin` announces.

    Args:
        x: the step's input, whose first axis is the batch.
    """

    def __init__(self, net: Net, prefix: str, x: BlobReference, supplies: Supplies):
        self._net, self._prefix, self._x, self._supplies = net, prefix, x, supplies
        self._vectors: dict[Shape, Lowered] = {}
        self.shape: Shape = ()
        self.dtype = torch.float32
        self._source = ""

    def begin(self, result: Tensor, source: str) -> None:
        """`shape` and `dtype` become those of the operation's (first) result."""
        self.shape, self.dtype, self._source = shape_of(result), working_type(result.dtype), source

    def many(self, op_type: str, count: int, *inputs: Lowered, **arguments: Any) -> list[Lowered]:
        """An operator's outputs, taken to be like the operation's result."""
        blobs = [self._net.NextBlob(self._prefix + op_type) for _ in range(count)]
        add = getattr(self._net, op_type)
        source = Path(self._source).name  # an exported file should not tell its maker's folders
        add([x.blob for x in inputs], blobs, debug_info=source, **arguments)
        return [Lowered(blob, self.shape, self.dtype) for blob in blobs]

    def op(self, op_type: str, *inputs: Lowered, **arguments: Any) -> Lowered:
        count = {"Concat": 2, "Reshape": 2, "LayerNorm": 3}.get(op_type, 1)
        return self.many(op_type, count, *inputs, **arguments)[0]

    def cast(self, x: Operand, dtype: torch.dtype | None = None) -> Lowered:
        """Any operand as a blob, by default of the result's type."""
        dtype = working_type(dtype or self.dtype)
        if isinstance(x, torch.SymInt) and not isinstance(extent_of(x), int):
            x = self.reshape(self._vector((extent_of(x),)), ())
        if isinstance(x, torch.SymInt | torch.SymFloat):
            x = float(x) if isinstance(x, torch.SymFloat) else int(x)
        if not isinstance(x, Lowered):
            return self._constant(torch.as_tensor(x, dtype=dtype, device="cpu"))
        if x.dtype == dtype:
            return x
        y = self.op("Cast", x, to=_type_number(dtype), from_type=_type_number(x.dtype))
        if not x.dtype.is_floating_point:
            y = self.op("StopGradient", y)
        return Lowered(y.blob, x.shape, dtype)

    def own(self, x: Lowered | Tensor) -> Lowered:
        """A tensor as a blob of its own type."""
        return self.cast(x, x.dtype)

    def spread(self, x: Operand, dtype: torch.dtype | None = None) -> Lowered:
        """`cast`, and broadcast to the result's shape."""
        x = self.cast(x, dtype)
        if x.shape == self.shape:
            return x
        zeros = self._filled(self.shape, 0, x.dtype)
        return replace(self.op("Or" if x.dtype == torch.bool else "Add", x, zeros), dtype=x.dtype)

    def reshape(self, x: Lowered, shape: Shape) -> Lowered:
        if x.shape == shape:
            return x
        free = [-1 if not isinstance(extent, int) else extent for extent in shape]
        if not shape:
            y = self.op("Squeeze", x, dims=range(len(x.shape)))
        elif free.count(-1) < 2 and 0 not in free:
            y = self.op("Reshape", x, shape=free)
        else:
            y = self.op("Reshape", x, self._vector(shape))
        return Lowered(y.blob, shape, x.dtype)

    def permute(self, x: Lowered, axes: Sequence[int]) -> Lowered:
        if list(axes) == sorted(axes):
            return x
        y = self.op("Transpose", x, axes=axes)
        shape = tuple(x.shape[axis] for axis in axes)
        return Lowered(y.blob, shape, x.dtype, x if len(axes) == 2 else None)

    def noise(self, fill: Callable[[Tensor], object], dtype: torch.dtype | None = None) -> Lowered:
        """Numbers in the result's shape, which `fill` draws for each step."""
        name = f"noise_{len(self._supplies.noises)}"
        row = Lowered(BlobReference(f"{self._prefix}{name}_t"), self.shape, dtype or self.dtype)
        self._supplies.noises[name] = Noise(row.blob, row.shape, row.dtype, fill)
        drawn = self.op("StopGradient", self.op("Squeeze", row, dims=[0]))
        return replace(row, blob=drawn.blob)

    def looked_up(self, table: Lowered, ids: Lowered) -> Lowered | None:
        """`table[ids]` from before the loop, if it can be: the gradient is then not one a step."""
        net = self._net
        is_outer = net.is_external_input(table.blob) or not net.BlobIsDefined(table.blob)
        if ids.blob != self._x or not is_outer:
            return None
        row = self._net.NextBlob(f"{self._prefix}embedded_t")
        self._supplies.lookups[row] = table.blob
        return self.op("Squeeze", Lowered(row, self.shape, self.dtype), dims=[0])

    def _constant(self, values: Tensor) -> Lowered:
        array = values.numpy()
        if array.size and (array == array.flat[0]).all():
            value = array.flat[0].item()
            fits_argument = torch.tensor(value, dtype=torch.float32).item() == value
            if fits_argument or not values.is_floating_point():
                return self._filled(array.shape, value, values.dtype)
        name = f"constant_{len(self._supplies.constants)}"
        self._supplies.constants[name] = array.copy()
        given = Lowered(BlobReference(name), array.shape, values.dtype)
        return replace(given, blob=self.op("StopGradient", given).blob)

    def _filled(self, shape: Shape, value: float, dtype: torch.dtype) -> Lowered:
        element = {"value": value, "dtype": _type_number(dtype)}
        if is_static(shape):
            y = self.op("ConstantFill", shape=shape, **element)
        else:
            y = self.op("ConstantFill", self._vector(shape), input_as_shape=True, **element)
        return Lowered(y.blob, shape, dtype)

    def _vector(self, shape: Shape) -> Lowered:
        """The extents as int64."""

        def number(value: int) -> Lowered:
            return self.op("ConstantFill", shape=[1], value=value)

        def element(extent: Extent) -> Lowered:
            if isinstance(extent, int):
                return number(extent)
            offset, slope = evaluated(extent, 0), evaluated(extent, 1) - evaluated(extent, 0)
            y = self.op("Shape", Lowered(self._x, (), self.dtype), axes=[0])
            y = y if slope == 1 else self.op("Mul", y, number(slope))
            return self.op("Add", y, number(offset)) if offset else y

        if shape not in self._vectors:
            vector = self.op("Concat", *map(element, shape), axis=0)
            self._vectors[shape] = Lowered(vector.blob, (len(shape),), torch.int64)
        return self._vectors[shape]


def evaluated(extent: Extent, rows: int) -> int:
    if isinstance(extent, int):
        return extent
    return int(extent.subs(dict.fromkeys(extent.free_symbols, rows)))


def _type_number(dtype: torch.dtype) -> int:
    return data_type_of(numpy_type(dtype))
