"""Reverse-mode differentiation of a list of operators, by each one's gradient rule."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from netrt.errors import Error, did_you_mean
from netrt.graph.rewrite import blobs_read, blobs_written, unused_name
from netrt.graph.tape import OperatorList, Slot
from netrt.operators.backward import Backward, Gradient, SparseGradient
from netrt.operators.registry import MANY, find_operator
from netrt.proto import CPU, DeviceOption, OperatorDef, TensorProto

# Inputs of gradient operators that are read only for their shape. Where the forward operator
# worked in place, the output's gradient has that shape and stands in for the lost value.
_SHAPE_ONLY: dict[str, Container[int]] = {
    "AddGradient": (1, 2),
    "SubGradient": (1, 2),
    "CopyOnDeviceLike": (1,),
    "DivGradient": (1,),
    "SparseToDense": (2,),
    "WeightedSumGradient": range(1, MANY, 2),
}


class _Rows(NamedTuple):
    indices: Slot
    values: Slot


_Term: TypeAlias = Slot | _Rows


def apply_rule(op: OperatorDef, output_gradients: Sequence[Gradient]) -> Backward:
    """Run one operator's gradient rule."""
    backward = Backward(op, output_gradients)
    if rule := find_operator(op.type).gradient:
        rule(backward)
    elif op.input:
        raise Error(f"{_describe(op)} has no gradient; StopGradient keeps gradients from it")
    return backward


class BackwardPass:
    """The gradients of all that some operators read and write: `seed`, `run`, then `finish`.

    A blob's gradient is that of the first of its values that is read. The pass writes only to blobs
    that it has made, and to none that also holds another gradient or a term of one.
    """

    def __init__(self, ops: Sequence[OperatorDef], *, in_place: bool = True) -> None:
        """With `in_place`, the gradient of an operator that works in place may do so too."""
        self._ops = ops
        self._in_place = in_place
        self._tape = OperatorList()
        self._taken = {name for op in ops for name in (*blobs_read(op), *op.output)}
        # The walk goes from the last operator to the first. These describe its present position:
        # each blob's gradient so far, an operator that uses it, and the next one to overwrite it.
        self._terms: dict[str, list[_Term]] = {}
        self._user = {name: op for op in ops for name in (*op.input, *op.output)}
        self._overwriter: dict[str, OperatorDef] = {}
        self._results: dict[str, _Term] = {}
        self._claimed: set[Slot] = set()
        self._outside: list[str] = []

    def seed(self, blob: str, gradient: Gradient) -> None:
        """Start from this gradient of the blob's last value; None stands for all ones."""
        if blob not in self._user:
            hint = did_you_mean(blob, self._user)
            raise Error(f"cannot differentiate {blob!r}: no operator reads or writes it{hint}")
        if gradient is None:
            self._add(blob, self._fill(blob, f"{blob}_autogen_grad", 1.0))
        elif isinstance(gradient, str):
            self._add(blob, self._given(gradient))
        else:
            self._add(blob, _Rows(*map(self._given, gradient)))

    def run(self) -> None:
        for op in reversed(self._ops):
            written = blobs_written(op)
            if any(name in self._terms for name in written):
                self._differentiate(op)
            for name in op.input:  # an earlier value, whether or not a gradient reaches it
                self._results.pop(name, None)
            self._overwriter.update(dict.fromkeys(written, op))
        self._outside = list(self._terms)
        for blob in self._outside:
            self._results[blob] = self._unshared(blob, self._total(blob))

    def make_dense(self, blob: str, *, or_zero: bool = False) -> None:
        """Make the gradient of a blob from outside dense, and if it has none, maybe zero."""
        gradient = self._results.get(blob)
        if isinstance(gradient, _Rows):
            self._results[blob] = self._dense(blob, [gradient], self._forward_value(blob))
        elif gradient is None and or_zero:
            self._results[blob] = self._fill(blob, f"{blob}_grad", 0.0)

    def accumulate(self, earlier: Mapping[str, Gradient]) -> None:
        """Add each gradient of a blob from outside to what its blob holds, maybe from `earlier`."""
        for blob in self._outside:
            self.make_dense(blob)
            held = earlier.get(blob)
            if isinstance(held, SparseGradient):
                raise Error(f"cannot add to the sparse gradient of {blob!r} from an earlier pass")
            total = Slot(f"{blob}_grad") if held is None else self._given(held)
            self._results[blob] = self._emit(
                "Accumulate", _slots(self._results[blob]), [total], blob
            )

    def finish(
        self, taken: Iterable[str] = (), prefix: str = ""
    ) -> tuple[list[OperatorDef], dict[str, str | SparseGradient]]:
        """The gradient operators, which write to no name in `taken`, and each blob's gradient."""
        wanted = [slot for term in self._results.values() for slot in _slots(term)]
        ops = self._tape.finish(wanted, self._taken.union(taken), prefix)
        return ops, {blob: _names(term) for blob, term in self._results.items()}

    # One operator

    def _differentiate(self, op: OperatorDef) -> None:
        totals = {name: self._total(name) for name in op.output if name in self._terms}
        self._results.update(totals)

        # A rule tells blobs apart by name, so no gradient is shown to it under one that it may use.
        slots: dict[str, Slot] = {}
        taken = {*op.input, *op.output, *map(Backward(op, []).dx, range(len(op.input)))}

        def show(slot: Slot) -> str:
            name = unused_name(slot.name, taken.union(slots))
            slots[name] = slot
            return name

        def show_term(term: _Term) -> Gradient:
            return show(term) if isinstance(term, Slot) else SparseGradient(*map(show, term))

        gradients = [show_term(totals[name]) if name in totals else None for name in op.output]
        backward = apply_rule(op, gradients)
        replaced = {name: totals.get(name) for name in op.output if name in op.input}
        if replaced and not find_operator(op.type).control_flow:  # which saves what it overwrites
            _check_in_place(backward, gradients)

        def read(name: str, shape_only: bool = False) -> Slot:
            if name in slots:
                return slots[name]
            if shape_only and isinstance(like := replaced.get(name), Slot):
                return like
            return self._forward_value(name, op)

        for emitted in backward.emitted:
            shape_only = _SHAPE_ONLY.get(emitted.type, ())
            inputs = [read(name, i in shape_only) for i, name in enumerate(emitted.input)]
            outputs = [Slot(name) for name in emitted.output]
            if self._in_place and len(backward.emitted) == 1:
                _reuse_slots(backward, replaced, inputs, outputs)
            slots.update(zip(emitted.output, outputs, strict=True))
            self._tape.record(emitted, inputs, outputs)

        for name, gradient in zip(op.input, backward.input_gradients, strict=True):
            if gradient is not None:
                self._user[name] = op
                if isinstance(gradient, str):
                    self._add(name, read(gradient))
                else:
                    self._add(name, _Rows(*map(read, gradient)))

    def _forward_value(self, blob: str, needed_by: OperatorDef | None = None) -> Slot:
        if blob in self._overwriter:
            raise _overwritten(blob, needed_by or self._user[blob], self._overwriter[blob])
        return Slot(blob, given=True)

    def _given(self, name: str) -> Slot:
        self._taken.add(name)
        return Slot(name, given=True)

    # Sums of gradients

    def _add(self, blob: str, term: _Term) -> None:
        for slot in _slots(term):
            slot.holders += 1
        self._terms.setdefault(blob, []).append(term)

    def _total(self, blob: str) -> _Term:
        """The sum of the blob's terms. It is sparse if all of them are."""
        terms = self._terms.pop(blob)
        if len(terms) == 1:
            return terms[0]
        dense = [term for term in terms if isinstance(term, Slot)]
        sparse = [term for term in terms if isinstance(term, _Rows)]
        if not dense:
            return self._joined(blob, sparse, self._forward_value(blob))
        if sparse:
            dense.append(self._dense(blob, sparse, dense[0]))
        # Caffe2's Sum may write to its first input, and to no other.
        dense.sort(key=lambda slot: (not slot.reusable, not self._tape.keeps_its_name(slot)))
        total = dense[0] if dense[0].reusable else Slot("", holders=1)
        total.name = f"{blob}_grad"
        return self._emit("Sum", dense, [total], blob)

    def _joined(self, blob: str, terms: list[_Rows], like: Slot) -> _Rows:
        """All these rows in one sparse gradient, whose indices are a vector."""
        indices, values = [], []
        for term in terms:
            flat = self._emit("FlattenToVec", [term.indices], [f"{blob}_grad_indices"], blob)
            flat = self._emit("Cast", [flat], [flat.name], blob, to=TensorProto.INT64)
            rows = self._emit("Gather", [like, flat], [f"{blob}_grad_shape"], blob)
            indices.append(flat)
            values.append(
                self._emit("ResizeLike", [term.values, rows], [f"{blob}_grad_values"], blob)
            )

        def concat(parts: list[Slot], name: str) -> Slot:
            if len(parts) == 1:
                return parts[0]
            return self._emit("Concat", parts, [name, f"{name}_split"], blob, axis=0)

        return _Rows(
            concat(indices, f"{blob}_grad_indices_concat"),
            concat(values, f"{blob}_grad_values_concat"),
        )

    def _dense(self, blob: str, terms: list[_Rows], like: Slot) -> Slot:
        rows = self._joined(blob, terms, like)
        return self._emit("SparseToDense", [*rows, like], [f"{blob}_grad"], blob)

    def _unshared(self, blob: str, gradient: _Term) -> _Term:
        """The gradient in a blob that no other input's is in: optimizers update it in place."""
        if isinstance(gradient, _Rows):
            values = self._own(gradient.values, f"{blob}_grad_values", blob)
            return _Rows(gradient.indices, values)
        return self._own(gradient, f"{blob}_grad", blob)

    def _own(self, slot: Slot, name: str, blob: str) -> Slot:
        if slot.given or slot in self._claimed:
            return self._emit("Copy", [slot], [name], blob)
        self._claimed.add(slot)
        return slot

    def _fill(self, blob: str, name: str, value: float) -> Slot:
        like = [Slot(blob, given=True)]
        return self._tape.emit("ConstantFill", like, [name], self._user.get(blob), value=value)

    def _emit(
        self,
        op_type: str,
        inputs: Sequence[Slot],
        outputs: Sequence[Slot | str],
        blob: str,
        **arguments: object,
    ) -> Slot:
        """Add an operator that works on the gradient of `blob`, on the device that uses `blob`."""
        result = self._tape.emit(op_type, inputs, outputs, self._beside(blob), **arguments)
        result.holders = 1
        return result

    def _beside(self, blob: str) -> OperatorDef:
        """An operator on the blob's device. One that copies it across devices may not be."""
        user = self._user[blob]
        if not _crosses_devices(user, blob):
            return user
        users = (op for op in self._ops if blob in op.input or blob in op.output)
        if other := next((op for op in users if not _crosses_devices(op, blob)), None):
            return other
        return (
            user
            if user.type == "Copy"
            else OperatorDef(device_option=DeviceOption(device_type=CPU))
        )


def _crosses_devices(op: OperatorDef, blob: str) -> bool:
    if op.type == "CopyGPUToCPU":
        return blob in op.output
    copies_to_gpu = op.type in ("Copy", "CopyFromCPUInput") and op.device_option.device_type != CPU
    return blob in op.input and (copies_to_gpu or op.type == "CopyCPUToGPU")


def _check_in_place(backward: Backward, gradients: Sequence[Gradient]) -> None:
    """Raise if a rule reads an input that its operator overwrites, and takes no notice of that."""
    op, apart = backward.op, OperatorDef()
    if op.type == "Python":  # its author knows that grad_f gets the output in the input's place
        return
    apart.CopyFrom(op)
    apart.output[:] = [unused_name(name, op.input) for name in op.output]
    usual = apply_rule(apart, gradients).emitted
    if [emitted.type for emitted in usual] == [emitted.type for emitted in backward.emitted]:
        for emitted in usual:
            for index, name in enumerate(emitted.input):
                overwritten = name in op.input and name in op.output
                if overwritten and index not in _SHAPE_ONLY.get(emitted.type, ()):
                    raise _overwritten(name, op, op)


def _reuse_slots(
    backward: Backward, replaced: dict[str, _Term | None], inputs: list[Slot], outputs: list[Slot]
) -> None:
    """Let a blob's gradient before an in-place operator replace its gradient after it."""
    for name, after in replaced.items():
        before = backward.input_gradients[backward.x.index(name)]
        if isinstance(after, Slot) and after.reusable and inputs.count(after) == 1:
            for index, slot in enumerate(outputs):
                if slot.name == before and after.name == before:
                    after.holders = 0
                    outputs[index] = after


def _slots(term: _Term) -> Sequence[Slot]:
    return [term] if isinstance(term, Slot) else term


def _names(term: _Term) -> str | SparseGradient:
    if isinstance(term, Slot):
        return term.name
    return SparseGradient(term.indices.name, term.values.name)


def _describe(op: OperatorDef) -> str:
    return f"{op.type}({', '.join(op.input)}) -> {', '.join(op.output)}"


def _overwritten(blob: str, needed_by: OperatorDef, overwriter: OperatorDef) -> Error:
    culprit = "that operator itself" if overwriter is needed_by else _describe(overwriter)
    return Error(
        f"the gradient of {_describe(needed_by)} needs the blob {blob!r}, which {culprit} "
        "overwrites: give that output another name"
    )
