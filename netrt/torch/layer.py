"""Recurrent: a PyTorch cell, run over a sequence by netrt."""

import functools
from collections.abc import Callable, Mapping, Sequence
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
from netrt.torch.callables import FunctionCell
from netrt.torch.export import deployed
from netrt.torch.initial import StateSize, broadcast_rows
from netrt.torch.internals import pytree
from netrt.torch.loop import CONTROLS, Passage
from netrt.torch.tensors import check_plain, device_for, working_type
from netrt.torch.trace import CellCall, Nested, RowType, names_for


class Recurrent(nn.Module):
    """Runs `cell` over a sequence as one native loop, forward and backward.

        layer = Recurrent(nn.LSTMCell(8, 32))
        outputs, (h, c) = layer(x)

    The cell is traced at the first call, and again when one of its attributes has changed. Its
    tensors are read at every call.

    Args:
        cell: a module or a function. `cell(x_t, state)` returns the new state, whose first tensor
            is the output, or else `(output, state)`. Each of these is a tensor, or any nesting of
            tuples, lists and dicts, with the batch as the first axis of its tensors.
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
        cell: nn.Module | Callable[[Any, Any], Any],
        *,
        batch_first: bool = False,
        go_backwards: bool = False,
        state_size: StateSize | None = None,
        jit: str | None = None,
    ) -> None:
        super().__init__()
        if not callable(cell) or isinstance(cell, type):
            raise Error(f"Recurrent: expected a module or a function as the cell, got {cell!r}")
        if isinstance(cell, nn.RNNBase):
            raise Error(
                f"Recurrent: expected a cell, such as nn.LSTMCell, got the layer {cell}; "
                "netrt.torch.import_rnn takes those"
            )
        jit_mode(jit)
        self.cell, self.batch_first, self.go_backwards = cell, batch_first, go_backwards
        self.state_size, self.jit = state_size, jit
        self._cache = Cache()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache": None}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_cache": Cache()})  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        flags = ("batch_first", "go_backwards")
        return ", ".join(f"{name}=True" for name in flags if getattr(self, name))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        x: Any,
        state: Any = None,
        lengths: Tensor | Sequence[int] | None = None,
        mask: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Any, Any]:
        """The outputs `[T, N, ...]` and the final state.

        Args:
            x: `[T, N, ...]`, or a nesting of such. For a `PackedSequence`, the outputs are packed.
            state: numbers, or tensors without a batch, will do if the cell broadcasts them.
            lengths: `[N]`. From its length on, a row's steps are masked.
            mask: `[T, N]`. Where it is zero, a row keeps its state, so its output repeats.
                An output that the cell returns beside its state is zero there.
            resets: `[T, N]`. Where it is set, a row starts that step from `state`.
        """
        _check_pytorch()
        if internals.is_under_func_transform():
            raise Error("Recurrent cannot run under a transform of torch.func, such as vmap")
        if torch.jit.is_tracing() or any(map(internals.is_fake, pytree.tree_leaves(x))):  # type: ignore[attr-defined, no-untyped-call]
            raise Error("PyTorch cannot trace or export a Recurrent: netrt.export writes it")
        if isinstance(x, rnn.PackedSequence):
            if lengths is not None:
                raise Error("Recurrent: a PackedSequence has its own lengths")
            padded, lengths = rnn.pad_packed_sequence(x, self.batch_first)
            outputs, state = self.forward(padded, state, lengths, mask, resets)
            packed = functools.partial(
                _packed_like, x, lengths=lengths, batch_first=self.batch_first
            )
            return pytree.tree_map(packed, outputs), state
        sequences, nesting = pytree.tree_flatten(x)
        _check_sequences(sequences, names_for("x", nesting), self.batch_first)
        like, cell = sequences[0], self._module()
        rows = like.shape[0 if self.batch_first else 1]
        controls = _controls(like, rows, dict(zip(CONTROLS, (lengths, mask, resets), strict=True)))
        _check_backward_hooks(cell)
        version = CellVersion(cell, self._cache)
        call = version.call(
            Nested(nesting, tuple(RowType.of(each, 2) for each in sequences)), None, rows
        )
        states, types, call = self._first_states(version, call, sequences, state)
        layout = self._layout(tuple((name, tensor.dtype) for name, tensor in controls.items()))
        function = version.function(call, layout, self.jit, device_for(like))
        results = function([*sequences, *states, *controls.values()], call.tensors, call.shapes)
        self._cache.latest = call.x, call.states
        count = len(results) - len(states)
        if not torch.is_autocast_enabled(like.device.type):  # which leaves the results in float32
            is_state = len(function.step.results) == len(states)
            traced = [node.meta["val"] for node in function.step.results[:count]]
            own = types[:1] if is_state else _types_of_own(traced, like, call.tensors)
            results = [y.to(dtype) for y, dtype in zip(results, [*own, *types], strict=True)]
        outputs = pytree.tree_unflatten(results[:count], function.step.output_nesting)
        return outputs, pytree.tree_unflatten(results[count:], function.step.nesting)

    def export_model(self, inputs: Any, outputs: Any) -> Model:
        """The layer in eval mode as a program and its weights. `netrt.export` calls this."""
        _check_pytorch()
        with in_eval_mode(cell := self._module()):
            latest, layout = self._cache.latest, self._layout(())
            return deployed(cell, layout, self.state_size, latest, inputs, outputs)

    def _module(self) -> nn.Module:
        if isinstance(self.cell, nn.Module):
            return self.cell
        cache = self._cache
        if cache.adapter is None or cache.adapter.function is not self.cell:
            cache.adapter = FunctionCell(self.cell)
        return cache.adapter.refreshed()

    def _layout(self, controls: tuple[tuple[str, torch.dtype], ...]) -> Passage:
        return Passage(self.batch_first, self.go_backwards, controls)

    def _first_states(
        self, version: CellVersion, call: CellCall, sequences: list[Tensor], state: Any
    ) -> tuple[list[Tensor], list[torch.dtype], CellCall]:
        """The tensors, the types that the final states are to have, and the call with them."""
        if state is None:
            start = version.start(call, self.state_size)
            states = start.values(call, [_first_step(x, self.batch_first) for x in sequences])
            nesting, types = start.states.nesting, _types_of_own(states, sequences[0], call.tensors)
        else:
            states, nesting = pytree.tree_flatten(state)
            for index, tensor in enumerate(states):
                if isinstance(tensor, Tensor):
                    check_plain(f"state_{index}", tensor)
            if not states or not all(_has_rows(tensor, call.rows) for tensor in states):
                x_t = [_first_step(x, self.batch_first) for x in sequences]
                states = _broadcast(version, call, x_t, state)
            types = [tensor.dtype for tensor in states]
        return states, types, call.with_states(Nested(nesting, tuple(map(RowType.of, states))))


@functools.cache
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


def _check_sequences(sequences: Sequence[Any], names: Sequence[str], batch_first: bool) -> None:
    axes = "N, T" if batch_first else "T, N"
    for name, x in zip(names or ["x"], sequences or [()], strict=True):
        if isinstance(x, Tensor):
            check_plain(name, x)
        if not isinstance(x, Tensor) or x.ndim < 2 or x.shape[:2] != sequences[0].shape[:2]:
            got = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise Error(f"Recurrent: expected {name} as a tensor of shape [{axes}, ...], got {got}")
        axes = f"{x.shape[0]}, {x.shape[1]}"


def _has_rows(state: object, rows: int) -> bool:
    return isinstance(state, Tensor) and state.shape[:1] == (rows,)


def _broadcast(version: CellVersion, call: CellCall, x_t: list[Tensor], state: Any) -> list[Tensor]:
    states, grown = pytree.tree_leaves(state) or [None], []
    if all(isinstance(each, Tensor | int | float) for each in states):
        kinds = [(x.dtype, x.shape) if isinstance(x, Tensor) else type(x) for x in states]
        key: Any = "broadcast", call.x.types, *call.shapes.values(), *kinds
        inputs = pytree.tree_unflatten(x_t, call.x.nesting)
        grown = version.remembered(key, lambda: broadcast_rows(call.cell, inputs, state))
    if not grown:
        index, x = next(pair for pair in enumerate(states) if not _has_rows(pair[1], call.rows))
        got = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
        raise Error(
            f"Recurrent: expected state {index} of shape [{call.rows}, ...], got {got}; every part "
            "of a state, a counter too, has the batch as its first axis after the first step"
        )
    return [
        torch.as_tensor(x, dtype=dtype, device=x_t[0].device).expand(call.rows, *shape)
        for x, (dtype, shape) in zip(states, grown, strict=True)
    ]


def _packed_like(
    x: rnn.PackedSequence, outputs: Tensor, lengths: Tensor, batch_first: bool
) -> rnn.PackedSequence:
    if x.sorted_indices is not None:
        outputs = outputs.index_select(0 if batch_first else 1, x.sorted_indices)
        lengths = lengths[x.sorted_indices.cpu()]
    return x._replace(data=rnn.pack_padded_sequence(outputs, lengths, batch_first).data)
