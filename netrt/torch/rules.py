"""For each ATen operation that is left after decomposition, the operators that compute it.

A rule takes a `Builder` and then the operation's own arguments.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from netrt.errors import Error
from netrt.torch.builder import Builder, Lowered, Operand, extent_of

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_Tensor = Lowered | Tensor
_Dims = Sequence[int] | None

# By the name of an operation, or of one of its overloads.
RULES: dict[str, Callable[..., Lowered | Sequence[Lowered]]] = {}


def _lowers(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


# Element-wise

_UNARY = {
    **{name: name.capitalize() for name in ("abs", "cos", "erf", "exp", "log", "log1p", "mish")},
    **{name: name.capitalize() for name in ("reciprocal", "relu", "rsqrt", "sigmoid", "sign")},
    **{name: name.capitalize() for name in ("ceil", "floor", "sin", "sqrt", "tanh")},
    "detach": "StopGradient",
    "logical_not": "Not",
    "neg": "Negative",
    "silu": "Swish",
}
_LOGICAL = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor"}
_BITWISE = {"bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor"}


def _element_wise(op_type: str) -> Callable[..., Lowered]:
    return lambda b, *operands: b.op(op_type, *map(b.cast, operands))


def _comparison(op_type: str) -> Callable[..., Lowered]:
    def compare(b: Builder, *operands: Operand) -> Lowered:
        dtype = torch.result_type(*map(_type_example, operands))
        return b.op(op_type, *(b.cast(x, dtype) for x in operands))

    return compare


def _type_example(x: Operand) -> Any:
    if isinstance(x, Lowered):
        return torch.empty([0] * len(x.shape), dtype=x.dtype)
    return {torch.SymInt: 0, torch.SymFloat: 0.0}.get(type(x), x)


RULES |= {name: _element_wise(op_type) for name, op_type in (_UNARY | _LOGICAL | _BITWISE).items()}
RULES |= {name: _comparison(name.upper()) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


@_lowers("bitwise_not")
def _invert(b: Builder, x: _Tensor) -> Lowered:
    return b.op("Not", b.cast(x)) if b.dtype == torch.bool else _subtract(b, -1, x)


@_lowers("mul")
def _multiply(b: Builder, x: Operand, y: Operand) -> Lowered:
    return b.op("And" if b.dtype == torch.bool else "Mul", b.cast(x), b.cast(y))


def _scaled(b: Builder, x: Operand, factor: Any) -> Lowered:
    x = b.cast(x)
    return x if factor == 1 else replace(_multiply(b, x, factor), shape=x.shape)


@_lowers("add")
def _add(b: Builder, x: Operand, y: Operand, alpha: float = 1) -> Lowered:
    return b.op("Or" if b.dtype == torch.bool else "Add", b.cast(x), _scaled(b, y, alpha))


@_lowers("sub")
def _subtract(b: Builder, x: Operand, y: Operand, alpha: float = 1) -> Lowered:
    return b.op("Sub", b.cast(x), _scaled(b, y, alpha))


@_lowers("div")
def _divide(b: Builder, x: Operand, y: Operand) -> Lowered:
    return b.op("Div", b.cast(x), b.cast(y))


@_lowers("where")
def _where(b: Builder, condition: Operand, x: Operand, y: Operand) -> Lowered:
    return b.op("Where", b.spread(condition, torch.bool), b.spread(x), b.spread(y))


@_lowers("pow")
def _power(b: Builder, x: Operand, y: Operand) -> Lowered:
    if isinstance(y, int | float):
        if y in (1, 2, 3):
            return b.op({1: "Alias", 2: "Sqr", 3: "Cube"}[int(y)], b.cast(x))
        if y in (0.5, -0.5):
            return b.op("Sqrt" if y > 0 else "Rsqrt", b.cast(x))
        if abs(y) < 2**16 and 16 * y % 1 == 0:  # so float32 holds it, and its gradient's exponent
            return b.op("Pow", b.cast(x), exponent=float(y))
    x, y, zero = b.spread(x), b.spread(y), b.cast(0)

    def frozen_where(condition: Lowered, z: Lowered) -> Lowered:
        return b.op("Where", condition, b.op("StopGradient", z), z)

    # Where the formulas give 0 * inf, PyTorch's gradients are zero.
    vanishes = b.op("And", b.op("EQ", x, zero), b.op("GE", y, zero))
    return b.op("Pow", frozen_where(b.op("EQ", y, zero), x), frozen_where(vanishes, y))


@_lowers("gelu")
def _gelu(b: Builder, x: _Tensor, *, approximate: str = "none") -> Lowered:
    return b.op("Gelu", b.cast(x), fast_gelu=approximate == "tanh")


@_lowers("softplus")
def _softplus(b: Builder, x: _Tensor, beta: float = 1, threshold: float = 20) -> Lowered:
    z = _scaled(b, x, beta)
    is_linear = replace(b.op("GT", z, b.cast(threshold)), dtype=torch.bool)
    return _where(b, is_linear, x, _scaled(b, b.op("Softplus", z), 1 / beta))


@_lowers("log_sigmoid_forward")
def _log_sigmoid(b: Builder, x: _Tensor) -> list[Lowered]:
    return [b.op("Negative", b.op("Softplus", b.op("Negative", b.cast(x))))]


# Copies, fills and random numbers


@_lowers("alias", "clone", "expand", "_to_copy", "convert_element_type", "lift_fresh_copy")
def _same(b: Builder, x: _Tensor, *_: Any, **__: Any) -> Lowered:
    return b.spread(x)


@_lowers("copy", "fill", "full", "full_like")
def _second(b: Builder, like: Any, value: Operand, *_: Any, **__: Any) -> Lowered:
    return b.spread(value)


@_lowers("scalar_tensor")
def _scalar(b: Builder, value: Operand, **_: Any) -> Lowered:
    return b.cast(value)


@_lowers("empty", "empty_like", "empty_permuted", "empty_strided")
def _empty(b: Builder, *_: Any, **__: Any) -> Lowered:
    return b.spread(0)


@_lowers("native_dropout")
def _dropout(b: Builder, x: _Tensor, p: float, train: bool | None) -> list[Lowered]:
    if train is False:
        return [b.cast(x)]
    kept = b.noise(lambda row: row.bernoulli_(1 - p))
    return [_multiply(b, x, _scaled(b, kept, 0 if p == 1 else 1 / (1 - p)))]


@_lowers("bernoulli")
def _bernoulli(b: Builder, x: _Tensor, p: Operand | None = None, generator: Any = None) -> Lowered:
    if isinstance(p, int | float):
        return b.noise(lambda row: row.bernoulli_(p, generator=generator))
    drawn = b.noise(lambda row: row.uniform_(generator=generator), torch.float32)
    is_set = b.op("LT", drawn, b.cast(x if p is None else p, torch.float32))
    return b.cast(replace(is_set, dtype=torch.bool))


@_lowers("uniform", "rand", "rand_like")
def _uniform(b: Builder, like: Any, *limits: float, generator: Any = None, **_: Any) -> Lowered:
    return b.noise(lambda row: row.uniform_(*limits, generator=generator))


@_lowers("normal_functional", "randn", "randn_like")
def _normal(b: Builder, like: Any, *moments: float, generator: Any = None, **_: Any) -> Lowered:
    return b.noise(lambda row: row.normal_(*moments, generator=generator))


@_lowers("exponential")
def _exponential(b: Builder, like: Any, *rate: float, generator: Any = None) -> Lowered:
    return b.noise(lambda row: row.exponential_(*rate, generator=generator))


# Views and pieces


@_lowers("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(b: Builder, x: _Tensor, *_: Any) -> Lowered:
    if x.dtype != b.dtype:
        raise Error("it reads the bits as another type")
    return b.reshape(b.own(x), b.shape)


@_lowers("permute")
def _permute(b: Builder, x: _Tensor, axes: Sequence[int]) -> Lowered:
    return b.permute(b.own(x), [axis % len(axes) for axis in axes])


@_lowers("t", "transpose")
def _transpose(b: Builder, x: _Tensor, first: int = 0, second: int = -1) -> Lowered:
    axes = list(range(len(x.shape)))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return b.permute(b.own(x), axes)


@_lowers("cat")
def _concatenate(b: Builder, pieces: Sequence[_Tensor], dim: int = 0) -> Lowered:
    parts = [b.cast(x) for x in pieces if len(x.shape) == len(b.shape) and x.shape[dim] != 0]
    if len(parts) < 2:
        return parts[0] if parts else b.spread(0)
    return b.op("Concat", *parts, axis=dim % len(b.shape))


@_lowers("split_with_sizes")
def _split(b: Builder, x: _Tensor, sizes: Sequence[int], dim: int = 0) -> list[Lowered]:
    widths = [int(size) for size in sizes]
    return b.many("Split", len(widths), b.own(x), axis=dim % len(x.shape), split=widths)


@_lowers("slice")
def _slice(
    b: Builder, x: _Tensor, dim: int = 0, start: Any = None, end: Any = None, _: int = 1
) -> Lowered:
    x, dim = b.own(x), dim % len(x.shape)
    if x.shape == b.shape:
        return x
    if b.shape[dim] == 0:
        return b.spread(0)
    start, end = int(start or 0), None if end is None or end >= 2**62 else int(end)
    if isinstance(x.shape[dim], int):
        start, end, _ = slice(start, end).indices(x.shape[dim])
    # For Slice, -1 is the end.
    start, end = start - (start < 0), -1 if end is None else end - (end < 0)
    return b.op("Slice", x, starts=[0] * dim + [start], ends=[-1] * dim + [end])


@_lowers("index_select")
def _index_select(b: Builder, x: _Tensor, dim: int, index: _Tensor) -> Lowered:
    index = b.own(index) if index.shape else b.reshape(b.own(index), (1,))
    axis = dim % len(x.shape)
    return b.op("Gather", b.own(x), index, axis=axis, wrap_indices=False, dense_gradient=True)


@_lowers("embedding")
def _embedding(
    b: Builder, table: _Tensor, ids: _Tensor, _: int = -1, scaled: bool = False, *__: Any
) -> Lowered:
    if scaled:
        raise Error("scale_grad_by_freq is set")
    return b.looked_up(b.own(table), b.own(ids)) or _index_select(b, table, 0, ids)


def _last(axis: int, rank: int) -> list[int]:
    """The order of axes that swaps this one with the last. It is its own inverse."""
    axes = list(range(rank))
    axes[axis], axes[-1] = axes[-1], axes[axis]
    return axes


@_lowers("gather")
def _gather(b: Builder, x: _Tensor, dim: int, index: _Tensor, **_: Any) -> Lowered:
    axes = _last(dim, len(x.shape))
    x, index = b.permute(b.own(x), axes), b.permute(b.own(index), axes)
    if x.shape[:-1] != index.shape[:-1]:
        raise Error("the index lacks the input's extents on the other axes")
    options = {"match_outer": len(axes) > 1, "wrap_indices": False, "dense_gradient": True}
    picked = b.op("Gather", x, index, axis=len(axes) - 1, **options)
    return b.permute(replace(picked, shape=index.shape), axes)


# Reductions and normalizations


def _reduction(op_type: str) -> Callable[..., Lowered]:
    def reduce(b: Builder, x: _Tensor, dims: _Dims = None, keepdim: bool = False, **_: Any) -> Any:
        rank = len(x.shape)
        axes = sorted(dim % rank for dim in dims) if dims and rank else range(rank)
        return b.op(op_type, b.cast(x), axes=axes, keepdims=keepdim)

    return reduce


def _position(op_type: str) -> Callable[..., Lowered]:
    def find(b: Builder, x: _Tensor, dim: int | None = None, keepdim: bool = False) -> Lowered:
        if dim is None:
            raise Error("it has no dim")
        return b.op(op_type, b.own(x), axis=dim % len(x.shape), keepdims=keepdim)

    return find


RULES |= {name: _reduction(f"Reduce{name.capitalize()}") for name in ("sum", "mean")}
RULES |= {
    "amax": _reduction("ReduceMax"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
}


@_lowers("linalg_vector_norm")
def _euclidean_norm(b: Builder, x: _Tensor, p: float = 2, *rest: Any, **_: Any) -> Lowered:
    return _reduction("ReduceL2")(b, x, *rest)


@_lowers("_softmax")
def _softmax(b: Builder, x: _Tensor, dim: int, half_to_float: bool) -> Lowered:
    axes = _last(dim, len(x.shape))
    x = b.permute(b.cast(x), axes)
    return b.permute(replace(b.op("Softmax", x, axis=len(axes) - 1), shape=x.shape), axes)


@_lowers("native_layer_norm")
def _layer_norm(
    b: Builder, x: _Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> list[Lowered]:
    y = b.op("LayerNorm", b.cast(x), axis=len(x.shape) - len(shape), epsilon=float(eps))
    y = y if weight is None else _multiply(b, y, weight)
    return [y if bias is None else _add(b, y, bias)]


# Products


@_lowers("mm")
def _product(b: Builder, x: _Tensor, w: _Tensor) -> Lowered:
    factors = {"a": b.cast(x), "b": b.cast(w)}
    flags = {f"trans_{side}": True for side, factor in factors.items() if factor.transpose_of}
    return b.op("MatMul", *(factor.transpose_of or factor for factor in factors.values()), **flags)


@_lowers("addmm")
def _linear(
    b: Builder, bias: _Tensor, x: _Tensor, w: _Tensor, *, beta: float = 1, alpha: float = 1
) -> Lowered:
    x, w, bias = b.cast(x), b.cast(w), b.cast(bias)
    if w.transpose_of and bias.shape == b.shape[1:] and alpha == beta == 1:
        return b.op("FC", x, w.transpose_of, bias)
    product = _scaled(b, _product(b, x, w), alpha)
    return _add(b, product, bias, beta) if beta else product


@_lowers("bmm")
def _batch_product(b: Builder, x: _Tensor, y: _Tensor) -> Lowered:
    return b.op("BatchMatMul", b.cast(x), b.cast(y))


@_lowers("convolution")
def _convolution(
    b: Builder,
    x: _Tensor,
    w: _Tensor,
    bias: _Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Lowered:
    def per_axis(numbers: list[int]) -> list[int]:
        return [*numbers] * ((len(x.shape) - 2) // len(numbers))

    return b.op(
        "ConvTranspose" if transposed else "Conv",
        *(b.cast(operand) for operand in (x, w, bias) if operand is not None),
        kernels=[extent_of(size) for size in w.shape[2:]],
        strides=per_axis(stride),
        pads=2 * per_axis(padding),
        dilations=per_axis(dilation),
        group=groups,
        **({"adjs": per_axis(output_padding)} if transposed else {}),
    )
