"""Within `parametrize.cached()`, a parametrized tensor has one value for all steps and calls.

So it counts as one of the cell's tensors there: PyTorch computes it, and the trace only reads it.
So does one that changes its own buffers in training, as spectral norm does: it has one value for
each call. Any other parametrization is traced like the rest of the step.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn
from torch.nn.utils import parametrize

from netrt.errors import Error
from netrt.torch import internals


def cached_tensors(cell: nn.Module) -> dict[str, Tensor]:
    return {name: getattr(module, key) for name, module, key in _cached(cell)}


@contextmanager
def replacing_cached(cell: nn.Module, stand_ins: Mapping[str, Tensor]) -> Iterator[None]:
    with ExitStack() as stack, internals.separate_parametrization_cache() as others:
        for name, module, key in _cached(cell):
            stack.enter_context(_reading_as(module, key, stand_ins[name]))
        yield
    if others:
        raise Error(
            f"within parametrize.cached(), {type(cell).__name__} reads a parametrized tensor of a "
            "module that is not part of it: make that module an attribute of the cell"
        )


def _cached(cell: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    for prefix, module in cell.named_modules():
        if parametrize.is_parametrized(module):
            for key, steps in module.get_submodule("parametrizations").named_children():
                has_state = steps.training and any(
                    any(True for _ in x.buffers()) for x in steps.children()
                )
                if has_state or internals.caches_parametrizations():
                    yield f"{prefix and prefix + '.'}{key}", module, key


@contextmanager
def _reading_as(module: nn.Module, key: str, stand_in: Tensor) -> Iterator[None]:
    """The tensor is a property of the module's class, which copies of the module share."""
    kind = type(module)
    original = getattr(kind, key)
    setattr(kind, key, original.getter(lambda m: stand_in if m is module else original.fget(m)))
    try:
        yield
    finally:
        setattr(kind, key, original)
