"""What `netrt show` prints."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netrt.cli.analysis import Survey, lacking_in
from netrt.cli.diagram import nets_run_by
from netrt.cli.text import byte_size, counted, printable, table, type_of
from netrt.errors import did_you_mean
from netrt.graph import rewrite
from netrt.operators.definition import held_nets
from netrt.operators.registry import OPERATORS
from netrt.proto import CUDA, NetDef, OperatorDef

_MOST_WEIGHTS = 10
_WIDTH = 100


def report(analysis: Survey) -> list[str]:
    outline, model = analysis.outline, analysis.model
    every = [*rewrite.all_operators(model.net.op), *rewrite.all_operators(outline.init_ops)]
    effects = [op.type for op in every if op.type in OPERATORS and OPERATORS[op.type].effectful]
    lacking = lacking_in(every)
    sections = {
        f"Net {model.net.name!r}": table([("format", outline.format), *_devices(model.net)]),
        "Inputs": _typed(model.inputs, analysis.inputs, "? (--input gives an example)"),
        "Outputs": _typed(model.outputs, analysis.outputs, "?"),
        "Weights": weights_of(model.weights, outline.is_lone),
        "Operators": counts_of(Counter(op.type for op in _run_by(model.net.op)), len(model.net.op)),
        "Operators that netrt lacks": table(
            (name, did_you_mean(name, OPERATORS).removeprefix("; ")) for name in lacking
        ),
        "Operators that need --allow-effects": table([name] for name in dict.fromkeys(effects)),
        "Problems": table([problem] for problem in analysis.problems),
        "Compiling": _compiling(analysis),
        "Streaming": [f"  {analysis.streaming}"],
    }
    return joined(sections)


def joined(sections: Mapping[str, list[str]]) -> list[str]:
    return [line for title, body in sections.items() if body for line in ("", title, *body)][1:]


def _devices(net: NetDef) -> list[tuple[str, str]]:
    ops = list(rewrite.all_operators(net.op))
    nets = [net, *(held for op in ops for held in held_nets(op))]
    options = [op.device_option for op in ops] + [each.device_option for each in nets]
    tags = {
        f"cuda:{x.device_id}" if x.device_type == CUDA else f"device type {x.device_type}"
        for x in options
        if x.device_type
    }
    return [("device", f"{', '.join(sorted(tags))} (what follows is for --device cpu)")] * bool(
        tags
    )


def _typed(names: Sequence[str], types: Mapping[str, Any], unknown: str) -> list[str]:
    return table((name, type_of(types.get(name)) or unknown) for name in names) or ["  none"]


def weights_of(weights: Mapping[str, Any], is_lone: bool = False) -> list[str]:
    sizes = {name: _bytes_of(x) for name, x in weights.items() if x is not None}
    largest = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_WEIGHTS]
    lines = []
    if sizes:
        values = sum(np.size(weights[name]) for name in sizes)
        total = f"{counted(len(sizes), 'blob')}, {counted(values, 'value')}"
        which = "; the largest" if len(sizes) > len(largest) else ""
        lines += [f"  {total}, {byte_size(sum(sizes.values()))}{which}:"]
        lines += table((name, type_of(weights[name]), byte_size(sizes[name])) for name in largest)
    if unknown := [name for name in weights if name not in sizes]:
        why = "weights or further inputs" if is_lone else "from operators that were not run"
        listed = unknown[:_MOST_WEIGHTS] + ["..."] * (len(unknown) > _MOST_WEIGHTS)
        lines += [f"  {counted(len(unknown), 'blob')} without a value, {why}:", *_wrapped(listed)]
    return lines or ["  none"]


def _bytes_of(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return sum(map(len, value.flat)) if value.dtype.hasobject else value.nbytes
    return len(value) if isinstance(value, bytes) else 0


def counts_of(counts: Counter[str], outermost: int) -> list[str]:
    nested = counts.total() - outermost
    total = f"  {outermost:,}" + (f", and {nested:,} in nested nets:" if nested else ":")
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return [total, *_wrapped(f"{counts[name]} {name}" for name in ranked)] if counts else ["  none"]


def _run_by(ops: Iterable[OperatorDef]) -> Iterable[OperatorDef]:
    for op in ops:
        yield op
        for _, net in nets_run_by(op):
            yield from _run_by(net.op)


def _compiling(analysis: Survey) -> list[str]:
    return table(analysis.compiling) or ["  no operator is in the way"]


def _wrapped(items: Iterable[str]) -> list[str]:
    """Separated by commas, with no item cut in two."""
    lines: list[str] = []
    for item in map(printable, items):
        if lines and len(lines[-1]) + len(item) + 3 <= _WIDTH:
            lines[-1] += f" {item},"
        else:
            lines.append(f"  {item},")
    return [*lines[:-1], lines[-1].removesuffix(",")]
