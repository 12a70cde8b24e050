"""A traced step as array code."""

import operator
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.ir.tracing.guards import SymbolicInt
from netrt.ir.tracing.traced import Traced
from netrt.torch.aten.elementwise import rounded_to
from netrt.torch.aten.table import Fill, Operation, rule_for
from netrt.torch.internals import pytree
from netrt.torch.sizes import SYMBOLS, Sizes, value_of
from netrt.torch.tensors import numpy_type, working_type
from netrt.torch.trace import StepTrace, is_random, source_of


class StepLowering:
    """`draw(fill, dtype, shape)` gives this step's row of a sequence of random numbers."""

    def __init__(
        self, xp: Arrays, sizes: Sizes, draw: Callable[[Fill, torch.dtype, Shape], Array]
    ) -> None:
        self._xp, self._sizes, self._draw = xp, sizes, draw

    def results(self, step: StepTrace, given: Mapping[fx.Node, Array]) -> list[Array]:
        """From the arrays of the step's inputs, its states and its operands."""
        values: dict[fx.Node, Any] = {**step.literals, **given}
        for node in step.nodes:
            if step.depends_on_data(node):
                raise _lacking(node, "its shape or result depends on a tensor's values")
            if isinstance(result := node.meta.get("val"), (*SYMBOLS, int, float)):
                values[node] = _Lazy(result)
            elif node not in step.invariants:
                args, kwargs = fx.node.map_arg(
                    (node.args, node.kwargs), lambda x: self._forced(values[x])
                )
                values[node] = self._value(node, args, kwargs)
        return [self._operation(x, x.meta["val"]).cast(values[x]) for x in step.results]

    def _forced(self, value: Any) -> Any:
        return value_of(value.size, self._sizes) if isinstance(value, _Lazy) else value

    def _operation(self, node: fx.Node, result: Tensor) -> Operation:
        shape = tuple(value_of(size, self._sizes) for size in result.shape)
        source = Path(source_of(node)).name  # an exported file should not tell its maker's folders
        return Operation(
            self._xp, shape, numpy_type(working_type(result.dtype)), source, self._draw
        )

    def _value(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        """An array or a constant tensor, or a list of those."""
        target: Any = node.target
        if target is operator.getitem:
            if args[1] >= len(args[0]):
                raise _lacking(node.all_input_nodes[0], f"its result {args[1]} is used")
            return args[0][args[1]]
        rule, kinds = rule_for(target), set(map(type, pytree.tree_leaves((args, kwargs))))
        if not is_random(node) and Traced not in kinds and not (rule and SymbolicInt in kinds):
            # Without a rule, the sizes have to be constants too.
            args, kwargs = pytree.tree_map_only(SymbolicInt, int, (args, kwargs))
            return target(*args, **kwargs)
        if rule is None:
            raise _lacking(node)
        examples = pytree.tree_leaves(node.meta["val"])
        try:
            results = pytree.tree_leaves(rule(self._operation(node, examples[0]), *args, **kwargs))
            typed = [self._typed(node, *pair) for pair in zip(results, examples, strict=False)]
        except Error as error:
            raise _lacking(node, str(error)) from None
        return typed[0] if isinstance(node.meta["val"], Tensor) else typed

    def _typed(self, node: fx.Node, x: Array, example: Tensor) -> Array:
        op = self._operation(node, example)
        y = op.cast(x).reshape(op.shape)
        return (
            y
            if example.dtype == working_type(example.dtype)
            else rounded_to(op.xp, y, example.dtype)
        )


class _Lazy:
    """A symbolic number. Evaluating it may tie the program to one size, so that waits for a use."""

    def __init__(self, size: Any) -> None:
        self.size = size


def _lacking(node: fx.Node, detail: str = "") -> Error:
    name = getattr(node.target, "overloadpacket", node.target)
    reason = f", when {detail}" if detail else ""
    return Error(f"netrt lacks the operation {name}, from {source_of(node)}{reason}")
