"""Element-wise functions of one array: activations, and plain mathematics."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.composites import activations
from netrt.ir.composites.activations import sign
from netrt.operators.backward import Backward
from netrt.operators.dtypes import converted, expect_kind, widened
from netrt.operators.registry import gradient, no_gradient, operator
from netrt.operators.shapes import expect_shape


def _square(x: Array) -> Array:
    return x * x


class _Function(NamedTuple):
    doc: str
    formula: Callable[[Arrays, Array], Array]
    kind: str = "floats"


_FUNCTIONS = {
    "Abs": _Function("|X|.", lambda xp, x: xp.abs(x), "numbers"),
    "Cbrt": _Function("The cube root.", p.cbrt),
    "Ceil": _Function("X, rounded up.", lambda xp, x: -xp.floor(-x)),
    "Cos": _Function("The cosine.", p.cos),
    "Cube": _Function("X ** 3.", lambda xp, x: x * x * x, "numbers"),
    "Erf": _Function("The error function.", p.erf),
    "Exp": _Function("e ** X.", lambda xp, x: xp.exp(x)),
    "Floor": _Function("X, rounded down.", lambda xp, x: xp.floor(x)),
    "Log": _Function("The natural logarithm.", lambda xp, x: xp.log(x)),
    "Log1p": _Function("log(1 + X).", lambda xp, x: xp.log1p(x)),
    "Mish": _Function("X * tanh(softplus(X)).", activations.mish),
    "Negative": _Function("-X.", lambda xp, x: -x, "numbers"),
    "Reciprocal": _Function("1 / X.", lambda xp, x: 1 / x),
    "Relu": _Function("max(X, 0).", lambda xp, x: xp.maximum(x, 0), "numbers"),
    "Rsqrt": _Function("1 / sqrt(X).", lambda xp, x: 1 / xp.sqrt(x)),
    "Sigmoid": _Function("1 / (1 + exp(-X)).", lambda xp, x: xp.sigmoid(x)),
    "Sign": _Function("-1, 0 or 1.", sign, "numbers"),
    "Sin": _Function("The sine.", p.sin),
    "Softplus": _Function("log(1 + exp(X)).", activations.softplus),
    "Softsign": _Function("X / (1 + |X|).", lambda xp, x: x / (1 + xp.abs(x))),
    "Sqr": _Function("X ** 2.", lambda xp, x: x * x, "numbers"),
    "Sqrt": _Function("The square root.", lambda xp, x: xp.sqrt(x)),
    "Swish": _Function("X * sigmoid(X).", activations.silu),
    "Tanh": _Function("The hyperbolic tangent.", lambda xp, x: xp.tanh(x)),
}

# The inputs of each function's own gradient operator, in order, and its formula.
_GRADIENTS: dict[str, tuple[str, Callable[..., Array]]] = {
    "Abs": ("x dy", lambda xp, x, dy: dy * sign(xp, x)),
    "Cbrt": ("dy y", lambda xp, dy, y: dy / (3 * y * y)),
    "Cos": ("x dy", lambda xp, x, dy: -dy * p.sin(xp, x)),
    "Cube": ("dy x", lambda xp, dy, x: 3 * dy * x * x),
    "Erf": ("x dy", lambda xp, x, dy: dy * xp.exp(-x * x) * (2 / math.sqrt(math.pi))),
    "Log1p": ("x dy", lambda xp, x, dy: dy / (1 + x)),
    "Mish": ("x y dy", lambda xp, x, y, dy: dy * activations.mish_slope(xp, x)),
    "Reciprocal": ("y dy", lambda xp, y, dy: -dy * y * y),
    "Relu": ("y dy", lambda xp, y, dy: xp.where(y > 0, dy, 0)),
    "Rsqrt": ("dy y", lambda xp, dy, y: -0.5 * dy * y * y * y),
    "Sigmoid": ("y dy", lambda xp, y, dy: dy * y * (1 - y)),
    "Sin": ("x dy", lambda xp, x, dy: dy * p.cos(xp, x)),
    "Softplus": ("y dy", lambda xp, y, dy: dy * -p.expm1(xp, -y)),
    "Softsign": ("x dy", lambda xp, x, dy: dy / _square(1 + xp.abs(x))),
    "Swish": ("x y dy", lambda xp, x, y, dy: dy * activations.silu_slope(x, xp.sigmoid(x))),
    "Tanh": ("y dy", lambda xp, y, dy: p.tanh_derivative(xp, dy, y)),
}


def _check_alike(arrays: Sequence[Array], kind: str = "floats") -> None:
    expect_kind(kind, *arrays)
    for x in arrays[1:]:
        expect_shape("all inputs", x, arrays[0].shape)


def _register(name: str, doc: str, formula: Callable[..., Array], kind: str, inputs: int) -> None:
    def function(xp: Arrays, *arrays: Array) -> Array:
        _check_alike(arrays, kind)
        return formula(xp, *arrays)

    function.__doc__ = doc
    operator(name, inputs=inputs)(function)


def _register_gradient(name: str, reads: list[str], formula: Callable[..., Array]) -> None:
    doc = f"The gradient of {name}'s input, from ({', '.join(reads)})."
    _register(f"{name}Gradient", doc, formula, _FUNCTIONS[name].kind, len(reads))

    @gradient(name)
    def _(g: Backward) -> None:
        inputs = [g.x[0] if read == "x" else g.y[0] if read == "y" else g.dy() for read in reads]
        g.emit_like(f"{name}Gradient", inputs, [g.dx()])


for _name, _function in _FUNCTIONS.items():
    _register(_name, *_function, inputs=1)
for _name, (_reads, _formula) in _GRADIENTS.items():
    _register_gradient(_name, _reads.split(), _formula)
no_gradient("Ceil", "Floor", "Sign")


@gradient("Exp")
def _(g: Backward) -> None:
    g.emit("Mul", [g.y[0], g.dy()], [g.dx()])


@gradient("Log")
def _(g: Backward) -> None:
    g.emit("Div", [g.dy(), g.x[0]], [g.dx()])


@gradient("Sqr")
def _(g: Backward) -> None:
    doubled = g.scratch("doubled")
    g.emit("Scale", [g.dy()], [doubled], scale=2.0)
    g.emit("Mul", [doubled, g.x[0]], [g.dx()])


@gradient("Sqrt")
def _(g: Backward) -> None:
    halved = g.scratch("halved")
    g.emit("Scale", [g.dy()], [halved], scale=0.5)
    g.emit("Div", [halved, g.y[0]], [g.dx()])


@operator("Scale")
def scaled(xp: Arrays, x: Array, *, scale: float = 1.0) -> Array:
    """X * scale."""
    expect_kind("floats", x)
    return x * scale


@gradient("Negative", "Scale")
def _(g: Backward) -> None:
    g.emit_like(g.op.type, [g.dy()], [g.dx()])


@operator("Clip")
def clip(xp: Arrays, x: Array, *, min_: float = -math.inf, max_: float = math.inf) -> Array:
    """X, limited to the range from `min` to `max`. If those cross, `max` wins."""
    expect_kind("floats", x)
    return xp.minimum(xp.maximum(x, min_), max_)


@operator("ClipGradient")
def clip_gradient(
    xp: Arrays, y: Array, dy: Array, *, min_: float = -math.inf, max_: float = math.inf
) -> Array:
    """The gradient of Clip's input; zero at the limits."""
    _check_alike([y, dy])
    return xp.where((y > min_) & (y < max_), dy, 0)


@operator("LeakyRelu")
def leaky_relu(xp: Arrays, x: Array, *, alpha: float = 0.01) -> Array:
    """X, or alpha * X where X is negative."""
    expect_kind("floats", x)
    return xp.where(x >= 0, x, alpha * x)


@operator("LeakyReluGradient")
def leaky_relu_gradient(xp: Arrays, y: Array, dy: Array, *, alpha: float = 0.01) -> Array:
    """The gradient of LeakyRelu's input. Y must tell X's sign, so alpha may not be negative."""
    _check_alike([y, dy])
    _check_keeps_sign(alpha)
    return xp.where(y >= 0 if alpha else y > 0, dy, alpha * dy)


@operator("Elu")
def elu(xp: Arrays, x: Array, *, alpha: float = 1.0) -> Array:
    """X, or alpha * (exp(X) - 1) where X is negative."""
    expect_kind("floats", x)
    return xp.where(x < 0, alpha * (xp.exp(x) - 1), x)


@operator("EluGradient")
def elu_gradient(xp: Arrays, y: Array, dy: Array, *, alpha: float = 1.0) -> Array:
    """The gradient of Elu's input. Y must tell X's sign, so alpha may not be negative."""
    _check_alike([y, dy])
    _check_keeps_sign(alpha)
    return xp.where(y >= 0 if alpha else y > 0, dy, dy * (y + alpha))


def _check_keeps_sign(alpha: float) -> None:
    if alpha < 0:
        raise Error(f"expected an alpha that is not negative, got {alpha}")


@operator("HardSigmoid")
def hard_sigmoid(xp: Arrays, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    """alpha * X + beta, limited to the range from 0 to 1."""
    expect_kind("floats", x)
    return clip(xp, alpha * x + beta, min_=0, max_=1)


@operator("HardSigmoidGradient", ignores=("beta",))
def hard_sigmoid_gradient(xp: Arrays, y: Array, dy: Array, *, alpha: float = 0.2) -> Array:
    """The gradient of HardSigmoid's input."""
    return alpha * clip_gradient(xp, y, dy, min_=0, max_=1)


@operator("ReluN")
def capped_relu(xp: Arrays, x: Array, *, n: float = 6.0) -> Array:
    """X, limited to the range from 0 to `n`."""
    if not n > 0:
        raise Error(f"expected a positive n, got {n}")
    return clip(xp, x, min_=0, max_=n)


@operator("ReluNGradient")
def capped_relu_gradient(xp: Arrays, y: Array, dy: Array, *, n: float = 6.0) -> Array:
    """The gradient of ReluN's input."""
    return clip_gradient(xp, y, dy, min_=0, max_=n)


@gradient("Clip", "Elu", "HardSigmoid", "LeakyRelu", "ReluN")
def _(g: Backward) -> None:
    g.emit_like(f"{g.op.type}Gradient", [g.y[0], g.dy()], [g.dx()])


@operator("Gelu")
def gelu(xp: Arrays, x: Array, *, fast_gelu: bool = False) -> Array:
    """X times the normal distribution's CDF at X or, with `fast_gelu`, an approximation of that."""
    return converted(activations.gelu(xp, widened(x), fast_gelu), x)


@gradient("Gelu")
def _(g: Backward) -> None:
    g.emit_like("GeluGradient", [g.dy(), g.x[0]], [g.dx()])


@operator("GeluGradient")
def gelu_gradient(xp: Arrays, dy: Array, x: Array, *, fast_gelu: bool = False) -> Array:
    """The gradient of Gelu's input."""
    _check_alike([dy, x])
    x = widened(x)
    gate = activations.gelu_gate(xp, x, fast_gelu)
    return dy * converted(activations.gelu_slope(xp, x, gate, fast_gelu), dy)
