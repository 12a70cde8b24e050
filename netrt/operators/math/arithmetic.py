"""Element-wise arithmetic on two or more arrays."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.operators.backward import Backward
from netrt.operators.broadcasting import Broadcasting, sum_to
from netrt.operators.context import Context
from netrt.operators.dtypes import as_scalar, converted, expect_kind, of_one_type
from netrt.operators.registry import MANY, gradient, operator
from netrt.operators.shapes import expect_shape

_Binary = Callable[[Arrays, Array, Array], Array]


def _divide(xp: Arrays, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    xp.require(b != 0, "expected integer divisors that are not zero")
    floor = a // b
    return xp.where((floor < 0) & (floor * b != a), floor + 1, floor)


_BINARY: dict[str, tuple[str, _Binary]] = {
    "Add": ("A + B.", lambda xp, a, b: a + b),
    "Sub": ("A - B.", lambda xp, a, b: a - b),
    "Mul": ("A * B.", lambda xp, a, b: a * b),
    "Div": ("A / B. Integers round towards zero.", _divide),
}


def _register_binary(name: str, doc: str, formula: _Binary) -> None:
    def binary(xp: Arrays, a: Array, b: Array, *, rule: Broadcasting, context: Context) -> Array:
        expect_kind("numbers", a, b)
        y = formula(xp, *rule.operands(xp, *of_one_type(a, b)))
        # Caffe2 refuses this too. The gradient takes an overwritten input's shape from the result.
        for name, x in zip(context.op.input, (a, b), strict=True):
            if name in context.op.output and x.shape != y.shape:
                raise Error(f"in place, {name!r} must keep its shape, but becomes {list(y.shape)}")
        return y

    binary.__doc__ = doc
    operator(name)(binary)


for _name, _entry in _BINARY.items():
    _register_binary(_name, *_entry)


@gradient("Add", "Sub")
def _(g: Backward) -> None:
    g.emit_like(f"{g.op.type}Gradient", [g.dy(), *g.x], [g.dx(0), g.dx(1)])


@operator("AddGradient", outputs=2)
def add_gradient(
    xp: Arrays, dy: Array, a: Array, b: Array, *, rule: Broadcasting
) -> tuple[Array, Array]:
    """The gradients of Add's A and B."""
    return rule.gradients(xp, dy, dy, a.shape, b.shape)


@operator("SubGradient", outputs=2)
def subtract_gradient(
    xp: Arrays, dy: Array, a: Array, b: Array, *, rule: Broadcasting
) -> tuple[Array, Array]:
    """The gradients of Sub's A and B."""
    da, db = rule.gradients(xp, dy, dy, a.shape, b.shape)
    return da, -db


@gradient("Mul")
def _(g: Backward) -> None:
    factors = list(g.x)
    if g.x.count(g.y[0]) == 1:
        # Only the other factor's gradient needs the overwritten one. Where that factor is zero,
        # as in a mask, its gradient is NaN rather than wrong.
        lost = g.x.index(g.y[0])
        factors[lost] = g.scratch("factor")
        g.emit_like("Div", [g.y[0], g.x[1 - lost]], [factors[lost]])
    g.emit_like("MulGradient", [g.dy(), *factors], [g.dx(0), g.dx(1)])


@operator("MulGradient", outputs=2)
def multiply_gradient(
    xp: Arrays, dy: Array, a: Array, b: Array, *, rule: Broadcasting
) -> tuple[Array, Array]:
    """The gradients of Mul's A and B."""
    left, right = rule.operands(xp, a, b)
    expect_shape("a gradient", dy, left.shape)
    return rule.gradients(xp, dy * right, dy * left, a.shape, b.shape)


@gradient("Div")
def _(g: Backward) -> None:
    g.emit_like("DivGradient", [g.dy(), *g.x, g.y[0]], [g.dx(0), g.dx(1)])


@operator("DivGradient", inputs=(3, 4), outputs=2)
def divide_gradient(xp: Arrays, *inputs: Array, rule: Broadcasting) -> tuple[Array, Array]:
    """The gradients of Div's A and B, from (dY, A, B, Y), or from (B, Y, dY) in older nets."""
    if len(inputs) == 4:
        dy, a, b, y = inputs
    else:
        b, y, dy = inputs
        a = y
    _, divisor = rule.operands(xp, a, b)
    expect_shape("a gradient", dy, divisor.shape)
    scaled = _divide(xp, dy, divisor)
    da, db = rule.gradients(xp, scaled, scaled * y, a.shape, b.shape)
    return da, -db


@operator("Pow")
def power(
    xp: Arrays,
    x: Array,
    y: Array | None = None,
    *,
    exponent: float | None = None,
    rule: Broadcasting,
) -> Array:
    """X to the power of `exponent`, or of Y, which has X's shape unless `broadcast` is set."""
    expect_kind("floats", x)
    if y is None and exponent is not None:
        return xp.power(x, exponent)
    if y is None or exponent is not None:
        raise Error("expected either the argument `exponent` or a second input")
    if not rule.broadcast:
        expect_shape("exponents, without broadcast=1,", y, x.shape)
    return xp.power(*rule.operands(xp, *of_one_type(x, y)))


@gradient("Pow")
def _(g: Backward) -> None:
    x, slope = g.x[0], g.scratch("slope")
    if len(g.x) == 1:
        exponent = float(g.argument("exponent", 0))
        g.emit("Pow", [x], [slope], exponent=exponent - 1 if exponent else 0.0)
        g.emit("Mul", [slope, g.dy()], [slope])
        g.emit("Scale", [slope], [g.dx()], scale=exponent)
        return
    exponents, lowered, growth = g.x[1], g.scratch("lowered"), g.scratch("growth")
    g.emit("ConstantFill", [exponents], [lowered], value=1.0)
    g.emit("Sub", [exponents, lowered], [lowered])
    g.emit_like("Pow", [x, lowered], [slope])
    g.emit("Mul", [slope, g.dy()], [slope])
    g.emit_like("Mul", [slope, exponents], [g.dx(0)])
    g.emit("Log", [x], [growth])
    g.emit("Mul", [growth, g.y[0]], [growth])
    if g.argument("broadcast"):
        g.emit("Mul", [growth, g.dy()], [growth])
        g.emit_like("SumReduceLike", [growth, exponents], [g.dx(1)])
    else:
        g.emit("Mul", [growth, g.dy()], [g.dx(1)])


@operator("SumReduceLike")
def sum_reduce_like(xp: Arrays, a: Array, b: Array, *, rule: Broadcasting) -> Array:
    """A, summed over the axes along which `broadcast=1` would repeat B."""
    expect_kind("numbers", a)
    return sum_to(xp, a, replace(rule, broadcast=True).aligned(a.shape, b.shape)).reshape(b.shape)


def _alike(terms: Sequence[Array]) -> tuple[Array, ...]:
    expect_kind("numbers", *terms)
    for term in terms[1:]:
        expect_shape("all inputs", term, terms[0].shape)
    return of_one_type(*terms)


@operator("Sum")
def add_all(xp: Arrays, first: Array, *others: Array) -> Array:
    """The sum of arrays of one shape."""
    first, *rest = _alike([first, *others])
    return sum(rest, start=first)


@gradient("Sum")
def _(g: Backward) -> None:
    for index in range(len(g.x)):
        g.set_dx(index, g.dy())


@operator("Mean")
def mean(xp: Arrays, first: Array, *others: Array) -> Array:
    """The mean of arrays of one shape."""
    expect_kind("floats", first)
    return add_all(xp, first, *others) / (1 + len(others))


@gradient("Mean")
def _(g: Backward) -> None:
    g.emit_like("MeanGradient", [g.dy()], [g.dx(index) for index in range(len(g.x))])


@operator("MeanGradient", outputs=(1, MANY))
def mean_gradient(xp: Arrays, dy: Array, *, context: Context) -> tuple[Array, ...]:
    """The gradients of Mean's inputs."""
    count = len(context.op.output)
    return (dy / count,) * count


def _weighted_terms(pairs: Sequence[Array]) -> tuple[tuple[Array, ...], list[Array]]:
    """The arrays of X0, w0, X1, w1, ..., and the weights as scalars of the arrays' type."""
    if len(pairs) % 2:
        raise Error(f"expected pairs of an array and its weight, got {len(pairs)} inputs")
    expect_kind("floats", *pairs)
    terms = _alike(pairs[::2])
    return terms, [converted(as_scalar("a weight", w), terms[0]) for w in pairs[1::2]]


@operator("WeightedSum", inputs=(2, MANY), ignores=("grad_on_w",), mixed_floats=True)
def weighted_sum(xp: Arrays, *pairs: Array) -> Array:
    """X0 * w0 + X1 * w1 + ... The weights get gradients only with `grad_on_w`."""
    return add_all(xp, *(x * w for x, w in zip(*_weighted_terms(pairs), strict=True)))


@gradient("WeightedSum")
def _(g: Backward) -> None:
    terms = range(0, len(g.x), 2)
    weights = range(1, len(g.x), 2) if g.argument("grad_on_w") else range(0)
    if weights and g.y[0] in g.x:
        raise Error(f"WeightedSum overwrites {g.y[0]!r}, which the gradient with grad_on_w needs")
    g.emit_like("WeightedSumGradient", [g.dy(), *g.x], [g.dx(i) for i in (*terms, *weights)])


@operator("WeightedSumGradient", inputs=(3, MANY), outputs=(1, MANY), mixed_floats=True)
def weighted_sum_gradient(
    xp: Arrays, dy: Array, *pairs: Array, grad_on_w: bool = False
) -> tuple[Array, ...]:
    """The gradients of WeightedSum's arrays and then, with `grad_on_w`, of its weights."""
    terms, weights = _weighted_terms(pairs)
    _alike([terms[0], dy])
    gradients = [dy * weight for weight in weights]
    if grad_on_w:
        for x, weight in zip(terms, pairs[1::2], strict=True):
            gradients.append(converted(xp.sum(dy * x), weight).reshape(weight.shape))
    return tuple(gradients)


@operator("Max")
def maximum(xp: Arrays, first: Array, *others: Array) -> Array:
    """The element-wise maximum of arrays of one shape."""
    return functools.reduce(xp.maximum, _alike([first, *others]))


@operator("Min")
def minimum(xp: Arrays, first: Array, *others: Array) -> Array:
    """The element-wise minimum of arrays of one shape."""
    return functools.reduce(xp.minimum, _alike([first, *others]))


@gradient("Max", "Min")
def _(g: Backward) -> None:
    outputs = [g.dx(index) for index in range(len(g.x))]
    g.emit_like(f"{g.op.type}Gradient", [g.y[0], g.dy(), *g.x], outputs)


@operator("MaxGradient", inputs=(3, MANY), outputs=(1, MANY))
@operator("MinGradient", inputs=(3, MANY), outputs=(1, MANY))
def extremum_gradient(xp: Arrays, y: Array, dy: Array, *terms: Array) -> tuple[Array, ...]:
    """dY for every input that equals the result, and zero for the others."""
    _alike([y, dy, *terms])
    return tuple(xp.where(x == y, dy, 0) for x in terms)
