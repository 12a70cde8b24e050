"""What `netrt show` prints of an ONNX model."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from netrt.cli.report import counts_of, joined, weights_of
from netrt.cli.text import table
from netrt.deploy.onnx.model import OnnxModel
from netrt.deploy.onnx.states import likely_states, output_types


def onnx_report(model: OnnxModel, examples: Mapping[str, Any]) -> list[str]:
    file, lacking = model.file, model.file.lacking_operators
    graphs = [file.graph, *(body for node in file.graph.walk() for body in node.bodies)]
    outputs = output_types(model, examples)
    flags = [f"--state {output}={name}" for output, name in likely_states(model, outputs).items()]
    sections = {
        "Graph": table([("format", f"ONNX, opset {file.opset}")]),
        "Inputs": table((name, str(model.declared[name])) for name in model.inputs) or ["  none"],
        "Outputs": table((name, str(kind)) for name, kind in outputs.items()),
        "Weights": weights_of({name: x for each in graphs for name, x in each.constants.items()}),
        "Operators": counts_of(Counter(x.type for x in file.graph.walk()), len(file.graph.nodes)),
        "Operators that netrt lacks": table([name] for name in lacking),
        "States, if the shapes are any guide": table([flag] for flag in flags),
    }
    return joined(sections)
