"""Net: a NetDef under construction."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netrt import proto
from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import make_argument
from netrt.formats.tensors import data_type_of
from netrt.graph import rewrite
from netrt.graph.blobs import (
    Blob,
    BlobReference,
    Blobs,
    GradientSlice,
    ScopedBlobReference,
    ScopedName,
    check_operator_method,
    scoped_blobs,
)
from netrt.graph.gradients import GradientMap, Losses, backward_pass
from netrt.graph.operator_def import CreateOperator, DeviceOption
from netrt.graph.python import Function, python_arguments
from netrt.operators.registry import OPERATORS
from netrt.proto import NetDef, OperatorDef

_CONSTANT_FILLS = {
    "bool": "GivenTensorBoolFill",
    "float32": "GivenTensorFill",
    "float64": "GivenTensorDoubleFill",
    "int32": "GivenTensorIntFill",
    "int64": "GivenTensorInt64Fill",
    "string": "GivenTensorStringFill",
}


class _NetNames:
    """A workspace knows nets by name, so no two Nets of a process get the same one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._repeats: Counter[str] = Counter()
        self._taken: set[str] = set()

    def claim(self, name: str) -> str:
        with self._lock:
            if name in self._taken:
                self._repeats[name] += 1
                name = rewrite.numbered_name(f"{name}_", self._taken, self._repeats[name])
            self._taken.add(name)
            return name


_net_names = _NetNames()


class Net:
    """A list of operators. Every registered operator is a method that appends one:

        y = net.FC(["x", "w", "b"], "y", axis=2)

    The outputs are names, a number of blobs to name automatically, or left out for one such blob.
    The method returns a `BlobReference`, a tuple of them, or None. An input that no operator has
    written becomes an external input.
    """

    def __init__(self, name_or_proto: str | NetDef | None, inplace: bool = False) -> None:
        """An empty net, or one that starts as a copy of a NetDef or, `inplace`, as that itself."""
        if isinstance(name_or_proto, NetDef):
            self._proto = name_or_proto if inplace else rewrite.clone(name_or_proto)
        elif isinstance(name_or_proto, str | None):
            self._proto = NetDef(name="net" if name_or_proto is None else name_or_proto)
        else:
            raise Error(f"Net: expected a name or a NetDef, got {type(name_or_proto).__name__}")
        self._proto.name = _net_names.claim(self._proto.name)
        self._defined: set[str] = set()
        self._defined_at_size: tuple[int, int] | None = None
        self._reserved: set[str] = set()
        self._attributes: dict[str, list[Any]] = {}
        self._gradients: GradientMap = {}  # of all backward passes so far

    def Proto(self) -> NetDef:
        """The net's message itself: editing it edits the net."""
        self._defined_at_size = None
        return self._proto

    @property
    def _net(self) -> NetDef:
        return self.Proto()

    def Name(self) -> str:
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    # Operators

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        check_operator_method(self, op_type)
        return functools.partial(self._add_operator, op_type)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *OPERATORS})

    def _add_operator(
        self, op_type: str, /, inputs: Blobs, outputs: Blobs | int | None = None, **kwargs: Any
    ) -> BlobReference | tuple[BlobReference, ...] | None:
        if outputs is None:
            outputs = self.NextName(op_type)
        elif isinstance(outputs, int):
            outputs = [self.NextName(op_type, index) for index in range(outputs)]
        op = CreateOperator(op_type, inputs, outputs, **kwargs)
        self.AddExternalInput(*(name for name in op.input if not self.BlobIsDefined(name)))
        self.extend_ops([op])
        results = tuple(BlobReference(name, self) for name in op.output)
        return results[0] if len(results) == 1 else results or None

    def extend_ops(self, new_ops: Iterable[OperatorDef]) -> None:
        """Append copies of these operators, as they are."""
        defined = self._defined_blobs()
        for op in list(new_ops):
            self._proto.op.append(op)
            defined.update(op.output)
        self._defined_at_size = self._size()

    def Const(
        self, array: ArrayLike, blob_out: Blob | None = None, dtype: DTypeLike | None = None
    ) -> BlobReference:
        """A blob with these values. Floats are float32 unless `dtype` says otherwise."""
        values = np.asarray(array, dtype)
        if dtype is None and values.dtype == np.float64:
            values = values.astype(np.float32)
        type_name = "string" if values.dtype.kind in "OSU" else values.dtype.name
        if type_name in _CONSTANT_FILLS:
            fill = getattr(self, _CONSTANT_FILLS[type_name])
            blob: BlobReference = fill([], blob_out or 1, shape=values.shape, values=values.ravel())
            return blob
        # Caffe2 converts neither in place nor, with Cast, to float16.
        cast = functools.partial(self.Cast, to=data_type_of(values.dtype))
        convert = self.FloatToHalf if values.dtype == np.float16 else cast
        wide = self.Const(values, self.NextScopedBlob(f"{self.Name()}/wide"), np.float32)
        narrow: BlobReference = convert(wide, blob_out or 1)
        return narrow

    def Python(
        self,
        f: Function,
        grad_f: Function | None = None,
        python_func_type: Callable[..., Any] | None = None,
        pass_workspace: bool = False,
        grad_output_indices: Sequence[int] | None = None,
        grad_input_indices: Sequence[int] | None = None,
    ) -> Callable[..., Any]:
        """A method that adds an operator which calls `f(inputs, outputs)`, in this process only.

        `grad_f` gets f's inputs, its outputs and the gradients of those at `grad_output_indices`,
        and writes the gradients of the inputs at `grad_input_indices`; by default, of all.
        """
        arguments = python_arguments(
            f, grad_f, python_func_type, pass_workspace, grad_output_indices, grad_input_indices
        )
        return functools.partial(self._add_operator, "Python", **arguments)

    def LogInfo(self, *msg_or_blobs: Blob) -> None:
        """Print these blobs, and these strings as text, whenever the net runs."""
        for each in msg_or_blobs:
            self.Print(each if isinstance(each, BlobReference) else self.Const(each), [])

    def AddArgument(self, arg_name: str, arg_value: object) -> None:
        self._proto.arg.append(make_argument(arg_name, arg_value))

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """Run the operators that have no device of their own on this GPU."""

        def move(net: NetDef) -> None:
            net.device_option.CopyFrom(DeviceOption(proto.CUDA, gpu_id))
            for op in net.op:
                if use_cudnn:
                    op.engine = "CUDNN"
                rewrite.edit_held_nets(op, move)

        move(self._proto)

    def set_rand_seed(
        self, seed: int = 100, sequence_seed: bool = True, seed_on_op_def: bool = False
    ) -> None:
        """Seed the operators so far: with `seed` plus their index, or all with `seed`.

        The seed always goes to the operator's device option, whatever `seed_on_op_def` says.
        """
        for index, op in enumerate(self._proto.op):
            if not op.HasField("device_option"):
                op.device_option.CopyFrom(self._proto.device_option)
            op.device_option.random_seed = (seed + index * sequence_seed) % 2**32

    # Blobs

    def BlobIsDefined(self, blob: Blob) -> bool:
        """Whether the blob is an external input or some operator's output."""
        return str(blob) in self._defined_blobs()

    def UsesBlob(self, blob: Blob) -> bool:
        """Whether the blob is an external input or some operator reads it."""
        return self.is_external_input(blob) or any(
            str(blob) in rewrite.blobs_read(op) for op in self._proto.op
        )

    def UsedBlobNames(self) -> set[str]:
        net = self._proto
        names = {name for op in net.op for name in (*op.input, *op.output)}
        return names.union(net.external_input, net.external_output)

    def GetBlobRef(self, blob_name: Blob) -> BlobReference:
        self._check_defined(blob_name)
        return BlobReference(blob_name, self)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """A name that, within the current name scope, is not yet defined."""
        if not prefix:
            return str(self._reserve(f"{self.Name()}_blob_0", f"{self.Name()}_blob_", first=1))
        suffix = "" if output_id is None else f":{output_id}"
        name, number = f"{self.Name()}/{prefix}{suffix}", 2
        while self.BlobIsDefined(ScopedName(name)):
            name, number = f"{self.Name()}/{prefix}_{number}{suffix}", number + 1
        return name

    def NextBlob(self, prefix: Blob = "unnamed") -> BlobReference:
        """A blob that is not defined and that no earlier call has returned."""
        return self._reserve(str(prefix), f"{prefix}_auto_", first=0)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        """`NextBlob` within the current name scope."""
        return self.NextBlob(ScopedName(prefix))

    def _reserve(self, name: str, stem: str, first: int) -> BlobReference:
        number = first
        while name in self._reserved or self.BlobIsDefined(name):
            name, number = f"{stem}{number}", number + 1
        self._reserved.add(name)
        return BlobReference(name, self)

    def _defined_blobs(self) -> set[str]:
        # Kept between calls, so that building a long net is not quadratic.
        if self._defined_at_size != self._size():
            outputs = (op.output for op in self._proto.op)
            self._defined = set(self._proto.external_input).union(*outputs)
            self._defined_at_size = self._size()
        return self._defined

    def _size(self) -> tuple[int, int]:
        return len(self._proto.op), len(self._proto.external_input)

    def _check_defined(self, blob: Blob) -> None:
        if not self.BlobIsDefined(blob):
            hint = did_you_mean(str(blob), sorted(self._defined_blobs()))
            raise Error(f"the net {self.Name()!r} has no blob {str(blob)!r}{hint}")

    # External inputs and outputs

    @property
    def external_inputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._proto.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._proto.external_output]

    def is_external_input(self, blob: Blob) -> bool:
        return str(blob) in self._proto.external_input

    def AddExternalInput(self, *inputs: Blob) -> Any:
        """Declare blobs that come from outside. Returns one reference, or a list of several."""
        defined = self._defined_blobs()
        for name in map(str, inputs):
            if name not in defined or not self.is_external_input(name):
                self._proto.external_input.append(name)
                defined.add(name)
        self._defined_at_size = self._size()
        blobs = [BlobReference(blob, self) for blob in inputs]
        return blobs[0] if len(blobs) == 1 else blobs

    def AddExternalOutput(self, *outputs: Blob) -> None:
        """Declare the net's results."""
        for blob in outputs:
            self._check_defined(blob)
        self._proto.external_output.extend(map(str, outputs))

    AddExternalInputs = AddExternalInput
    AddExternalOutputs = AddExternalOutput

    def AddScopedExternalInputs(self, *inputs: str) -> list[BlobReference]:
        return [self.AddExternalInput(ScopedBlobReference(name)) for name in inputs]

    def AddScopedExternalOutputs(self, *outputs: str) -> None:
        self.AddExternalOutput(*scoped_blobs(outputs))

    # Whole nets

    def AppendNet(self, net: "Net", device_option: proto.DeviceOption | None = None) -> "Net":
        """Append another net's operators, on `device_option` if given, and its external blobs."""
        other = rewrite.clone(net.Proto())

        def place(part: NetDef) -> None:
            for op in part.op:
                if device_option is not None:
                    op.device_option.CopyFrom(device_option)
                    rewrite.edit_held_nets(op, place)
                elif part.HasField("device_option") and not op.HasField("device_option"):
                    op.device_option.CopyFrom(part.device_option)

        place(other)
        self.AddExternalInput(*(b for b in other.external_input if not self.BlobIsDefined(b)))
        self.extend_ops(other.op)
        outputs = self._proto.external_output
        outputs.extend([name for name in other.external_output if name not in outputs])
        return self

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Blob] | None = None,
        op_id_mask: Sequence[int] | None = None,
        *,
        update_external_list: bool = False,
    ) -> "Net":
        """A copy with blobs renamed, and with only the operators at the indices `op_id_mask`.

        With `update_external_list` its external blobs are those that these operators need or make.
        """
        ops = None if op_id_mask is None else [self._proto.op[index] for index in op_id_mask]
        names = {str(old): str(new) for old, new in (blob_remap or {}).items()}
        copy = rewrite.rename(rewrite.clone(self._proto, ops), names)
        copy.name = name
        if update_external_list:
            written = {blob for op in copy.op for blob in op.output}
            copy.external_input[:] = rewrite.free_blobs(copy.op)
            copy.external_output[:] = [blob for blob in copy.external_output if blob in written]
        return Net(copy, inplace=True)

    def ClonePartial(
        self, name: str, inputs: Sequence[Blob] | Mapping[Any, Blob], outputs: Sequence[Blob]
    ) -> tuple["Net", list[BlobReference]]:
        """The part from `inputs` to `outputs` as a new net, and the outputs' new names.

        The blobs that it writes get the prefix `name/`. A mapping renames the inputs.
        """
        for blob in outputs:
            self._check_defined(blob)
        pairs = inputs.items() if isinstance(inputs, Mapping) else zip(inputs, inputs, strict=True)
        given = {str(old): str(new) for old, new in pairs}
        part = rewrite.prune(self._proto, given, [str(blob) for blob in outputs])
        part.name = name
        written = {blob for op in part.op for blob in op.output} - set(part.external_input)
        names = {blob: f"{name}/{blob}" for blob in written} | given
        net = Net(rewrite.rename(part, names), inplace=True)
        return net, net.external_outputs

    def add_attribute(self, name: str, obj: object) -> None:
        """Keep an object with the net. It is not part of the NetDef."""
        self._attributes.setdefault(name, []).append(obj)

    def get_attributes(self, name: str) -> list[Any]:
        return self._attributes.get(name, [])

    # Gradients

    def AddGradientOperators(
        self, ys: Losses, skip: int = 0, *, accumulate: bool = False
    ) -> GradientMap:
        """Append the backward pass, and return each blob's gradient.

        Args:
            ys: losses, whose elements are all summed; or blobs mapped to their gradients.
            skip: how many operators at the start of the net to leave out.
            accumulate: for parameters and other blobs from outside, add to what the gradient's blob
                holds. A blob that is missing, or of another shape, counts as zero.
        """
        add_to = self._gradients if accumulate else None
        ops, gradients = backward_pass(self._proto.op[skip:], ys, self, add_to)
        self._gradients.update(gradients)
        self.AddExternalInput(*(b for b in rewrite.free_blobs(ops) if not self.BlobIsDefined(b)))
        self.extend_ops(ops)
        return gradients

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        """The same sparse gradient with each row once: the "sum" or "mean" of its repeats."""
        if aggregator.lower() not in ("sum", "mean"):
            raise Error(f"expected the aggregator 'sum' or 'mean', got {aggregator!r}")
        rows, positions = self.Unique([g.indices], 2)
        reduce = getattr(self, f"UnsortedSegment{aggregator.capitalize()}")
        return GradientSlice(rows, reduce([g.values, positions], 1))
