"""`torch.compile(model, backend="netrt")`. PyTorch finds it by the package's entry point."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from netrt.torch.compiled import compile

Function = Callable[..., Any]


def backend(graph: fx.GraphModule, example_inputs: Sequence[Any]) -> Function:
    """PyTorch's control flow becomes Python's, which is recorded and rolled like any other."""
    for module in graph.modules():
        if isinstance(module, fx.GraphModule):
            for node in module.graph.nodes:
                if getattr(node.target, "namespace", None) == "higher_order":
                    node.target = _IN_PYTHON.get(node.target.name(), node.target)
            module.recompile()
    return compile(graph)


def _scan(
    step: Function, carried: Sequence[Tensor], sequences: Sequence[Tensor], others: Sequence[Any]
) -> Any:
    collected = []
    for rows in zip(*sequences, strict=True):
        results = step(*carried, *rows, *others)
        carried = results[: len(carried)]
        collected.append(results[len(carried) :])
    return [*carried, *map(torch.stack, zip(*collected, strict=True))]


def _cond(predicate: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(
    goes_on: Function, step: Function, carried: Sequence[Any], others: Sequence[Any]
) -> Any:
    while goes_on(*carried, *others):
        carried = step(*carried, *others)
    return carried


_IN_PYTHON: dict[str, Function] = {"scan": _scan, "cond": _cond, "while_loop": _while_loop}
