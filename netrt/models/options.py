"""The sequence options, as operators around any step: before its loop, inside it, and after it."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from netrt.errors import Error, did_you_mean
from netrt.formats.arguments import make_argument
from netrt.graph.blobs import Blob, BlobReference, scoped_blob
from netrt.graph.net import Net

_Blobs = Sequence[BlobReference]


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords that `scan`, `apply_over_sequence` and the layer functions share."""

    mask: Blob | None = None
    masked_output: Literal["keep", "zero"] = "keep"
    resets: Blob | None = None
    go_backwards: bool = False
    truncate_gradient: int | None = None
    carry_state: bool = False
    last_step_only: bool = False

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        for name in keywords:
            if name not in cls.names():
                raise Error(
                    f"unknown sequence option {name!r}{did_you_mean(name, cls.names())} "
                    f"(there are {', '.join(cls.names())})"
                )
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.masked_output not in ("keep", "zero"):
            raise Error(f"expected masked_output 'keep' or 'zero', got {self.masked_output!r}")
        if isinstance(self.truncate_gradient, numbers.Integral) and self.truncate_gradient == -1:
            object.__setattr__(self, "truncate_gradient", None)
        k: object = self.truncate_gradient
        if k is not None and (isinstance(k, bool) or not isinstance(k, numbers.Integral) or k < 1):
            raise Error(f"expected None, -1 or a positive number as truncate_gradient, got {k!r}")


class Traversal:
    """One pass of a step over sequences. Without options, it adds no operator.

    Call `arrange` on each sequence and `start`; build the step between `enter` and `leave`; repeat
    it over the sequences and the `controls`; and hand the results to `finish`.

    Args:
        like: one of the sequences.
        lengths: of the rows. Keeping the states beyond them is left to the step.
        scope: the prefix of the new blobs' names.
    """

    def __init__(
        self,
        net: Net,
        like: BlobReference,
        lengths: BlobReference | None,
        options: Options,
        scope: str | None,
    ) -> None:
        self._net, self._options = net, options
        self._prefix = prefix = f"{scope or 'loop'}/"
        self._initial: _Blobs = []
        self._carried: _Blobs = []
        self._kept: _Blobs = []
        # Masks in the order in which the steps run, and the step's blob for a row of each.
        self._masks: dict[str, BlobReference] = {}
        self.controls: dict[BlobReference, BlobReference] = {}

        self._mask: BlobReference | None = None
        if options.mask is not None:
            self._mask, _ = valid_steps(net, like, None, options.mask, prefix)
        limited = self._mask is not None or lengths is not None
        self._lengths, self._is_limited = lengths, limited
        zeroes = options.masked_output == "zero" and limited
        if zeroes or options.go_backwards or options.resets is not None:
            self._valid, self._ends = valid_steps(net, like, lengths, self._mask, prefix)
        if self._mask is not None:
            self._masks["running"] = self._in_order(self._mask)
        if zeroes:
            self._masks["valid"] = self._in_order(self._valid)
        if options.resets is not None:
            resets, _ = valid_steps(net, like, None, options.resets, prefix)
            self._masks["reset"] = self._in_order(self._add("And", [self._valid, resets], "resets"))
        if options.truncate_gradient is not None:
            inputs = [like, self._ends] if options.go_backwards else [like]
            count = options.truncate_gradient
            self._masks["trained"] = self._add("LastSteps", inputs, "last_steps", count=count)

    # Before the loop

    def arrange(self, sequence: BlobReference, forward_only: bool) -> BlobReference:
        """The sequence in the order in which the steps run, with harmless values at masked ones."""
        sequence = self._zeroed(self._mask, sequence)
        if self._mask is not None and not forward_only:
            sequence = self._add("FillPadding", [sequence, self._mask], "filled")
        # A step need not mask by the lengths, so it still gets any finite value.
        if self._lengths is not None and not forward_only:
            name = self._net.NextBlob(sequence + "_cleaned")
            sequence = self._net.CleanPadding([sequence, self._lengths], name)
        return self._in_order(sequence)

    def start(self, initial: _Blobs, init_net: Net | None) -> _Blobs:
        """The states with which the first step starts."""
        self._initial = initial
        if not self._options.carry_state:
            return initial
        if init_net is None:
            raise Error("carry_state needs a ModelHelper, whose param_init_net makes its blobs")
        # Nets for training and for validation share their scopes, but must not share these blobs.
        name = f"{self._prefix}carried_by_{self._net.Name()}"
        self._carried = [
            init_net.ConstantFill([], init_net.NextScopedBlob(name), shape=[0]) for _ in initial
        ]
        pairs = zip(initial, self._carried, strict=True)
        return [self._add("CarriedState", pair, "start") for pair in pairs]

    # Inside the step, where a state is [1, N, ...]

    def enter(self, step: Net, states: _Blobs) -> _Blobs:
        """The states that the step is to work on."""
        if "reset" in self._masks:
            pairs = zip(self._initial, states, strict=True)
            states = [self._select(step, "reset", pair, pair[1] + "_or_initial") for pair in pairs]
        if "running" in self._masks:  # the step may overwrite its own
            self._kept = [step.Alias(state, step.NextBlob(state + "_kept")) for state in states]
        return states

    def leave(self, step: Net, states: _Blobs, output_index: int) -> _Blobs:
        """The states that go to the next step."""
        results = []
        for index, state in enumerate(states):
            if "valid" in self._masks and index == output_index:
                state = self._select(step, "valid", [state], state + "_or_zero")
            elif "running" in self._masks:
                both = [state, self._kept[index]]
                state = self._select(step, "running", both, state + "_or_kept")
            if "trained" in self._masks:
                both = [state, step.StopGradient(state, step.NextBlob(state + "_frozen"))]
                state = self._select(step, "trained", both, state + "_truncated")
            results.append(state)
        return results

    # After the loop

    def annotate(self, result: BlobReference, **arguments: object) -> None:
        """Tell the loop that makes a result what only netrt can use."""
        options = self._options
        # Going backwards, rows of different lengths have their last steps at different places.
        if not (options.go_backwards and self._is_limited):
            arguments["gradient_steps"] = options.truncate_gradient
        for op in self._net.Proto().op:
            if op.type == "RecurrentNetwork" and str(result) in op.output:
                op.arg.extend(
                    make_argument(key, x) for key, x in arguments.items() if x is not None
                )

    def finish(self, results: _Blobs) -> tuple[BlobReference, ...]:
        """From each state's pair of all steps and last step, what the caller gets."""
        every, last = results[::2], results[1::2]
        for state, carried in zip(last, self._carried, strict=False):
            self._net.Copy(state, carried)
        if self._options.last_step_only:
            return tuple(last)
        pairs = zip(map(self._in_order, every), last, strict=True)
        return tuple(blob for pair in pairs for blob in pair)

    def finish_output(self, output: BlobReference) -> BlobReference:
        """What a step gives besides its states. There is nothing to keep: masked steps are zero."""
        if "trained" in self._masks:
            frozen = self._add("StopGradient", [output], "frozen")
            output = self._add("SelectRows", [self._masks["trained"], output, frozen], "truncated")
        return self._zeroed(self._mask, self._in_order(output))

    def zero_masked(self, output: BlobReference) -> BlobReference:
        """Apply `masked_output` to a sequence that was made of several states."""
        return self._zeroed(self._valid if "valid" in self._masks else None, output)

    def _zeroed(self, mask: BlobReference | None, sequence: BlobReference) -> BlobReference:
        return sequence if mask is None else self._add("SelectRows", [mask, sequence], "masked")

    def _in_order(self, sequence: BlobReference) -> BlobReference:
        """From the inputs' order of steps to the loop's, or back."""
        if not self._options.go_backwards:
            return sequence
        return self._add("ReversePackedSegs", [sequence, self._ends], "reversed")

    def _select(self, step: Net, mask: str, choices: _Blobs, name: Blob) -> BlobReference:
        row = scoped_blob(f"{self._prefix}is_{mask}_t")
        self.controls[row] = self._masks[mask]
        chosen: BlobReference = step.SelectRows([row, *choices], step.NextBlob(name))
        return chosen

    def _add(self, op_type: str, inputs: _Blobs, name: str, **arguments: object) -> BlobReference:
        output = self._net.NextScopedBlob(self._prefix + name)
        result: BlobReference = getattr(self._net, op_type)(inputs, output, **arguments)
        return result


def valid_steps(
    net: Net, like: BlobReference, lengths: Blob | None, mask: Blob | None, prefix: str
) -> tuple[BlobReference, BlobReference]:
    """A boolean mask of the steps that both allow, and where each row's last one ends."""
    inputs = [like, *(blob for blob in (lengths, mask) if blob is not None)]
    outputs = [net.NextScopedBlob(prefix + name) for name in ("valid_steps", "valid_lengths")]
    valid, ends = net.ValidSteps(inputs, outputs, sequence_lengths=lengths is not None)
    return valid, ends
