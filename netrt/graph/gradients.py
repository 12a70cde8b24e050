"""Differentiation as programs call it: with blob references, in place of plain names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from netrt.errors import Error
from netrt.graph.autodiff import BackwardPass, apply_rule
from netrt.graph.blobs import Blob, BlobReference, GradientSlice, Maker
from netrt.graph.scope import EmptyNameScope
from netrt.operators.backward import Backward, Gradient, SparseGradient
from netrt.operators.registry import gradient
from netrt.proto import OperatorDef

BlobGradient: TypeAlias = Blob | GradientSlice | None
Losses: TypeAlias = Blob | Iterable[Blob] | Mapping[Any, BlobGradient]
GradientMap: TypeAlias = dict[Blob, BlobReference | GradientSlice]
_Maker: TypeAlias = Callable[
    [OperatorDef, list[BlobGradient]],
    tuple[OperatorDef | Sequence[OperatorDef], Sequence[BlobGradient]],
]


def backward_pass(
    ops: Sequence[OperatorDef],
    ys: Losses,
    net: Maker = None,
    add_to: GradientMap | None = None,
) -> tuple[list[OperatorDef], GradientMap]:
    """The gradient operators for `ops`, which overwrite no blob of `net`, and the gradients.

    With `add_to`, they accumulate: in its blobs, where it has one, and otherwise in new ones.
    """
    backward = BackwardPass(ops)
    losses: Any = [ys] if isinstance(ys, str | BlobReference) else ys
    for blob in losses:
        backward.seed(str(blob), _as_names(ys[blob]) if isinstance(ys, Mapping) else None)
    backward.run()
    if add_to is not None:
        backward.accumulate({str(blob): _as_names(held) for blob, held in add_to.items()})
    gradient_ops, gradients = backward.finish(net.UsedBlobNames() if net else ())
    return gradient_ops, {
        BlobReference(blob, net): _as_references(names, net) for blob, names in gradients.items()
    }


class GradientRegistry:
    """Gradients of operators that are in no `Net`."""

    @staticmethod
    def GetBackwardPass(
        operators: Sequence[OperatorDef], ys: Losses
    ) -> tuple[list[OperatorDef], GradientMap]:
        """What `Net.AddGradientOperators` would append, and what it would return."""
        return backward_pass(operators, ys)

    @staticmethod
    def GetGradientForOp(
        op: OperatorDef, g_output: Sequence[BlobGradient]
    ) -> tuple[list[OperatorDef], list[BlobGradient]]:
        """What the operator's rule emits for these gradients of its outputs, and its inputs' ones.

        Nothing is summed, and nothing is checked for having been overwritten.
        """
        if len(g_output) != len(op.output):
            raise Error(f"{op.type}: expected {len(op.output)} gradients, got {len(g_output)}")
        backward = apply_rule(op, [_as_names(given) for given in g_output])
        return backward.emitted, [_as_slice(names) for names in backward.input_gradients]

    @staticmethod
    def RegisterGradient(op_type: str) -> Callable[[_Maker], _Maker]:
        """Make `maker(op, g_output) -> (operators, g_input)` the operator's gradient rule."""

        def register(maker: _Maker) -> _Maker:
            @gradient(op_type)
            def rule(g: Backward) -> None:
                with EmptyNameScope():
                    ops, g_input = maker(g.op, [_as_slice(names) for names in g.output_gradients])
                g.emitted.extend([ops] if isinstance(ops, OperatorDef) else ops)
                for op in g.emitted:
                    op.is_gradient_op = True
                for index, given in enumerate(g_input):
                    g.set_dx(index, _as_names(given))

            return maker

        return register


def _as_names(given: BlobGradient) -> Gradient:
    if isinstance(given, tuple):
        return SparseGradient(*map(str, given))
    return None if given is None else str(given)


def _as_references(names: str | SparseGradient, net: Maker) -> BlobReference | GradientSlice:
    if isinstance(names, str):
        return BlobReference(names, net)
    return GradientSlice(BlobReference(names.indices, net), BlobReference(names.values, net))


def _as_slice(names: Gradient) -> BlobGradient:
    """A sparse gradient as a `GradientSlice`; any other as it is."""
    return _as_references(names, None) if isinstance(names, SparseGradient) else names
