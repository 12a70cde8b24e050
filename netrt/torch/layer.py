"""Recurrent: a PyTorch cell, run over a sequence by netrt."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from netrt.deploy.model import Model
from netrt.errors import Error
from netrt.runtime.settings import jit_mode
from netrt.torch import internals, probes
from netrt.torch.attributes import TRACING, in_eval_mode
from netrt.torch.cache import Cache, CellVersion
from netrt.torch.export import deployed
from netrt.torch.initial import StateSize
from netrt.torch.internals import pytree
from netrt.torch.loop import CONTROLS, Layout
from netrt.torch.tensors import check_plain, device_for, working_type
from netrt.torch.trace import Row, States


class Recurrent(nn.Module):
    """Runs `cell` over a sequence as one native loop, forward and backward.

        layer = Recurrent(nn.LSTMCell(8, 32))
        outputs, (h, c) = layer(x)

    The cell is traced at the first call, and again when one of its attributes has changed. Its
    tensors are read at every call.

    Args:
        cell: `cell(x_t, state)` returns the new state: a tensor, or a tuple whose first item is
            the output. Or it returns `(output, state)`. Each has the batch as its first axis.
        batch_first: x, the outputs, `mask` and `resets` are `[N, T, ...]`, not `[T, N, ...]`.
        go_backwards: each row runs from its last valid step to its first. The outputs stay
            aligned with x.
        state_size: the zeros that `state=None` stands for: a width or a `torch.Size` for one
            tensor, or a tuple of widths and shapes for several. By default the cell gets None to
            make its own, and if that fails, zeros of its `hidden_size`.
        jit: when to compile, as for a `Workspace`. But "auto" compiles at the first call with a
            sequence that is not short.
    """

    def __init__(
        self,
        cell: nn.Module,
        *,
        batch_first: bool = False,
        go_backwards: bool = False,
        state_size: StateSize | None = None,
        jit: str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(cell, nn.Module):
            raise Error(f"Recurrent: expected a torch.nn.Module as the cell, got {cell!r}")
        if isinstance(cell, nn.RNNBase):
            raise Error(
                f"Recurrent: expected a cell, such as nn.LSTMCell, got the layer {cell}; "
                "netrt.torch.import_rnn takes those"
            )
        jit_mode(jit)
        self.cell, self.batch_first, self.go_backwards = cell, batch_first, go_backwards
        self.state_size, self.jit = state_size, jit
        self._cache: Cache = {}
        self._latest: tuple[Row, States] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache": {}, "_latest": None}  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        flags = ("batch_first", "go_backwards")
        return ", ".join(f"{name}=True" for name in flags if getattr(self, name))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        x: Tensor | rnn.PackedSequence,
        state: Any = None,
        lengths: Tensor | Sequence[int] | None = None,
        mask: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Any, Any]:
        """The outputs `[T, N, ...]` and the final state.

        Args:
            x: `[T, N, ...]`. For a `PackedSequence`, the outputs are one too.
            lengths: `[N]`. From its length on, a row's steps are masked.
            mask: `[T, N]`. Where it is zero, a row keeps its state, so its output repeats.
                An output that the cell returns beside its state is zero there.
            resets: `[T, N]`. Where it is set, a row starts that step from `state`.
        """
        _check_pytorch()
        if internals.is_under_func_transform():
            raise Error("Recurrent cannot run under a transform of torch.func, such as vmap")
        if torch.jit.is_tracing() or internals.is_fake(x):  # type: ignore[attr-defined, no-untyped-call]
            raise Error("PyTorch cannot trace or export a Recurrent: netrt.export writes it")
        if isinstance(x, rnn.PackedSequence):
            if lengths is not None:
                raise Error("Recurrent: a PackedSequence has its own lengths")
            padded, lengths = rnn.pad_packed_sequence(x, self.batch_first)
            outputs, state = self.forward(padded, state, lengths, mask, resets)
            return _packed_like(x, outputs, lengths, self.batch_first), state
        if isinstance(x, Tensor):
            check_plain("x", x)
        if not isinstance(x, Tensor) or x.ndim < 2:
            got = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            axes = "N, T" if self.batch_first else "T, N"
            raise Error(f"Recurrent: expected x as a tensor of shape [{axes}, ...], got {got}")

        rows = x.shape[0 if self.batch_first else 1]
        controls = _controls(x, rows, dict(zip(CONTROLS, (lengths, mask, resets), strict=True)))
        _check_backward_hooks(self.cell)
        version, device, row = CellVersion(self.cell, self._cache), device_for(x), Row.of(x, 2)
        if state is None:
            start = version.start(row, rows, self.state_size)
            states = start.values(_first_step(x, self.batch_first), version.tensors)
            nesting, types = start.states.nesting, _types_of_own(states, x, version.tensors)
        else:
            states, nesting = pytree.tree_flatten(state)
            _check_states(states, rows)
            types = [tensor.dtype for tensor in states]
        kinds = row, States(nesting, tuple(map(Row.of, states)))
        program = version.program(*kinds, rows, self._layout(tuple(controls)), self.jit, device)
        results = program([x, *states, *controls.values()], version.tensors)
        self._latest = kinds
        if not torch.is_autocast_enabled(x.device.type):  # which leaves the results in float32
            is_state = len(program.step.results) == len(states)
            types = [
                *(types[:1] if is_state else _types_of_own(results[:1], x, version.tensors)),
                *types,
            ]
            results = [y.to(dtype) for y, dtype in zip(results, types, strict=True)]
        return results[0], pytree.tree_unflatten(results[1:], program.step.nesting)

    def export_model(self, inputs: Any, outputs: Any) -> Model:
        """The layer in eval mode as a net and its weights. `netrt.export` calls this."""
        _check_pytorch()
        with in_eval_mode(self.cell):
            version = CellVersion(self.cell, self._cache)
            return deployed(
                version, self._layout(()), self.state_size, self._latest, inputs, outputs
            )

    def _layout(self, controls: tuple[str, ...]) -> Layout:
        return Layout(self.batch_first, self.go_backwards, controls)


@cache
def _check_pytorch() -> None:
    with TRACING:
        probes.require(*probes.FOR_CELLS)


def _check_backward_hooks(cell: nn.Module) -> None:
    if torch.is_grad_enabled():
        for module in (None, *cell.modules()):
            if internals.has_backward_hooks(module):
                whose = "all modules" if module is None else type(module).__name__
                raise Error(f"netrt cannot call the backward hooks of {whose}")


def _types_of_own(
    results: Sequence[Tensor], x: Tensor, tensors: Mapping[str, Tensor]
) -> list[torch.dtype]:
    """What the cell has made itself is float32 even where the cell has half precision."""
    like = next((t.dtype for t in (x, *tensors.values()) if t.is_floating_point()), torch.float32)
    return [like if y.dtype == working_type(like) else y.dtype for y in results]


def _first_step(x: Tensor, batch_first: bool) -> Tensor:
    x = x.transpose(0, 1) if batch_first else x
    return x[0] if len(x) else x.new_zeros(x.shape[1:])


def _controls(x: Tensor, rows: int, given: Mapping[str, Any]) -> dict[str, Tensor]:
    controls = {}
    for name, value in given.items():
        if value is None:
            continue
        tensor = torch.as_tensor(value, device=x.device).detach()
        check_plain(name, tensor)
        shape = [rows] if name == "lengths" else list(x.shape[:2])
        if list(tensor.shape) != shape:
            raise Error(f"Recurrent: expected {name} of shape {shape}, got {list(tensor.shape)}")
        is_integral = not tensor.is_floating_point() and tensor.dtype != torch.bool
        if name == "lengths" and rows and not is_integral:  # an empty list becomes floats
            raise Error(f"Recurrent: expected integers as lengths, got {tensor.dtype}")
        controls[name] = tensor.long() if name == "lengths" else tensor.bool()
    return controls


def _check_states(states: Sequence[object], rows: int) -> None:
    for index, state in enumerate(states or [None]):
        if isinstance(state, Tensor):
            check_plain(f"state_{index}", state)
        if not isinstance(state, Tensor) or state.shape[:1] != (rows,):
            got = list(state.shape) if isinstance(state, Tensor) else type(state).__name__
            raise Error(
                f"Recurrent: expected state {index} of shape [{rows}, ...], got {got}; every part "
                "of a state, a counter too, is a tensor with the batch as its first axis"
            )


def _packed_like(
    x: rnn.PackedSequence, outputs: Tensor, lengths: Tensor, batch_first: bool
) -> rnn.PackedSequence:
    if x.sorted_indices is not None:
        outputs = outputs.index_select(0 if batch_first else 1, x.sorted_indices)
        lengths = lengths[x.sorted_indices.cpu()]
    return x._replace(data=rnn.pack_padded_sequence(outputs, lengths, batch_first).data)
