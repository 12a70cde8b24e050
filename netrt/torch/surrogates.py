"""A cell's own `torch.autograd.Function`, where its gradient is a slope for each element.

Its backward, called with ones, gives that slope, and `slope * (x - x.detach())` is a zero with
that gradient. Spikes, straight-through estimators and gradient reversal are of this kind.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import Function, FunctionCtx

from netrt.errors import Error
from netrt.torch.internals import intercepting_functions
from netrt.torch.places import current_place

_TRIALS = 16


class Use(NamedTuple):
    """One call of a Function. `check` it after the trace, since that takes tensors with data."""

    function: type[Function]
    arguments: Sequence[Any]
    place: str

    def run(self, arguments: Sequence[Any]) -> tuple[Tensor, Callable[[Tensor], Sequence[Any]]]:
        """The result, and what takes its gradient to those of the arguments."""
        function: Any = self.function
        context: Any = FunctionCtx()
        context.needs_input_grad = tuple(map(_is_float, arguments))
        if function.setup_context is Function.setup_context:
            y = function.forward(context, *arguments)
        else:
            y = function.forward(*arguments)
            function.setup_context(context, arguments, y)
        if not isinstance(y, Tensor) or hasattr(context, "dirty_tensors"):
            raise self._refusal("it does not return one new tensor")
        context.saved_tensors = getattr(context, "to_save", ())

        def backward(dy: Tensor) -> Sequence[Any]:
            if not y.is_floating_point() or hasattr(context, "non_differentiable"):
                return ()
            rule = function.backward if function.vjp is Function.vjp else function.vjp
            gradients = rule(context, [dy] if getattr(function, "boxed_grads_call", False) else dy)
            return gradients if isinstance(gradients, tuple) else (gradients,)

        return y, backward

    def result(self) -> Tensor:
        y, backward = self.run([x.detach() if _is_float(x) else x for x in self.arguments])
        slopes = backward(torch.ones_like(y))
        y = y.detach()
        for x, slope in zip(self.arguments, slopes, strict=False):
            if _is_float(x) and slope is not None:
                if slope.shape != y.shape:
                    raise self._refusal("a gradient has another shape than the result")
                zero = slope.detach() * (x - x.detach())
                y = y + torch.where(zero == 0, zero, 0).to(y.dtype)  # an infinity gives NaN there
        return y

    def check(self, size_of: Callable[[Any], Any]) -> None:
        """Raise unless backward multiplies by its slopes, at random points of many magnitudes."""

        def example(like: Any, decades: float) -> Any:
            """With no decades, between 0 and 1."""
            if not isinstance(like, Tensor):
                return size_of(like)
            values = torch.rand([*map(size_of, like.shape)], device="cpu")
            if not like.is_floating_point():
                values = values.round()
            elif decades:
                values = torch.randn_like(values) * 10 ** ((2 * values - 1) * decades)
            return values.to(like.dtype)

        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for trial in range(_TRIALS):
                torch.default_generator.manual_seed(trial)
                try:
                    y, backward = self.run([example(x, 2 * (trial % 2)) for x in self.arguments])
                except RuntimeError:
                    if trial % 2:  # it may take only probabilities
                        continue
                    raise
                dy = example(y, 6)
                with torch.random.fork_rng(devices=[]):
                    slopes = backward(torch.ones_like(y))
                for slope, dx in zip(slopes, backward(dy.clone()), strict=True):
                    if _is_float(dx) and not torch.allclose(
                        dx.double(), (slope * dy).double(), rtol=1e-4, equal_nan=True
                    ):
                        raise self._refusal("its backward does more than to scale each element")

    def _refusal(self, reason: str) -> Error:
        return Error(
            f"netrt cannot differentiate the torch.autograd.Function {self.function.__name__} at "
            f"{self.place}: {reason}"
        )


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def replacing_functions(uses: list[Use]) -> AbstractContextManager[None]:
    def apply(function: type[Function], /, *arguments: Any, **keywords: Any) -> Tensor:
        uses.append(use := Use(function, arguments, current_place()))
        if keywords:
            raise TypeError("netrt passes no keyword arguments to a torch.autograd.Function")
        return use.result()

    return intercepting_functions(apply)
