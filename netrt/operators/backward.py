"""What a gradient rule works with. Rules emit operators, because stored nets hold them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from netrt.errors import Error
from netrt.formats.arguments import argument_value, find_argument, make_argument
from netrt.operators.definition import check_blob_counts
from netrt.operators.registry import find_operator
from netrt.proto import OperatorDef


class SparseGradient(NamedTuple):
    """The names of two blobs: some rows' indices, and those rows of a gradient."""

    indices: str
    values: str


Gradient: TypeAlias = str | SparseGradient | None


class Backward:
    """Collects the gradient operators of one operator, whose blobs are `x` (in) and `y` (out)."""

    def __init__(self, op: OperatorDef, output_gradients: Sequence[Gradient]) -> None:
        try:  # rules read blobs by position, and run before a workspace has checked the net
            check_blob_counts(op, find_operator(op.type))
        except Error as error:
            raise Error(f"the gradient of {op.type} -> {list(op.output)}: {error}") from None
        self.op = op
        self.x, self.y = list(op.input), list(op.output)
        self.output_gradients = list(output_gradients)
        self.input_gradients: list[Gradient] = [None] * len(self.x)
        self.emitted: list[OperatorDef] = []

    def argument(self, name: str, default: Any = None) -> Any:
        """The value of one of the operator's arguments; strings are bytes."""
        argument = find_argument(self.op, name)
        if argument is None:
            return default
        value = argument_value(argument)
        if isinstance(default, int | float) and not isinstance(value, int | float):
            raise Error(f"{self.op.type}: expected a number as {name!r}, got {value!r}")
        return value

    def dy(self, index: int = 0) -> str:
        """The blob with an output's gradient, made dense, or zero, if need be."""
        gradient = self.output_gradients[index]
        if isinstance(gradient, str):
            return gradient
        dense = self.output_gradients[index] = f"{self.y[index]}_grad_dense"
        if gradient is None:
            self.emit("ConstantFill", [self.y[index]], [dense], value=0.0)
        else:
            self.densify(gradient, self.y[index], dense)
        return dense

    def densify(self, gradient: SparseGradient, like: str, dense: str) -> None:
        """Emit the operators that write `dense`, the gradient of `like`."""
        # Caffe2's SparseToDense takes only a vector of indices, and as many rows.
        indices, rows = f"{dense}_indices", f"{dense}_rows"
        self.emit("FlattenToVec", [gradient.indices], [indices])
        self.emit("Gather", [like, indices], [f"{rows}_shape"])
        self.emit("ResizeLike", [gradient.values, f"{rows}_shape"], [rows])
        self.emit("SparseToDense", [indices, rows, like], [dense])

    def dx(self, index: int = 0) -> str:
        """The blob that an emitted operator is to write an input's gradient to."""
        name = self.x[index]
        repeats = self.x[:index].count(name)
        gradient = f"{name}_grad_{repeats}" if repeats else f"{name}_grad"
        self.input_gradients[index] = gradient
        return gradient

    def scratch(self, purpose: str) -> str:
        """A name for a blob that one emitted operator hands to the next."""
        return f"{self.y[0]}_grad_{purpose}"

    def set_dx(self, index: int, gradient: Gradient) -> None:
        """Declare that an input's gradient is some other blob, or a `SparseGradient`."""
        self.input_gradients[index] = gradient

    def emit(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], /, **arguments: object
    ) -> OperatorDef:
        """Add an operator with just these arguments, on the forward operator's device."""
        op = OperatorDef(type=op_type, input=inputs, output=outputs, is_gradient_op=True)
        op.arg.extend(make_argument(name, value) for name, value in arguments.items())
        if self.op.HasField("device_option"):
            op.device_option.CopyFrom(self.op.device_option)
        if self.op.HasField("engine"):
            op.engine = self.op.engine
        self.emitted.append(op)
        return op

    def emit_like(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], /, **arguments: object
    ) -> OperatorDef:
        """Add an operator with the forward operator's arguments, and these on top."""
        op = self.emit(op_type, inputs, outputs, **arguments)
        op.arg.extend(argument for argument in self.op.arg if argument.name not in arguments)
        return op


def refuse_gradients_of_statistics(g: Backward) -> None:
    """For a normalization, whose outputs after the first are statistics."""
    if any(g.output_gradients[1:]):
        raise Error(f"{g.op.type} has no gradient through its statistics {g.y[1:]}")
