"""A program as an ONNX file.

`passes` reshapes its graph, `translation` turns each primitive into the ONNX operators of `values`,
with the help of `arithmetic`, `windows` and `control`, and `file` names and stores them.
"""

from collections.abc import Mapping
from pathlib import Path

from netrt.errors import Error
from netrt.ir.dims import Dim
from netrt.ir.program import Program
from netrt.onnx.writing.file import write_graph
from netrt.onnx.writing.passes import optimized
from netrt.onnx.writing.translation import Translation
from netrt.onnx.writing.values import Builder, OnnxValue, Port


def write_program(
    program: Program, path: Path, name: str = "", counts: Mapping[str, Dim] | None = None
) -> None:
    """The file makes none of the program's checks.

    `counts` has the inputs whose one integer is the value of a symbol.
    """
    if program.rests_on_assumptions:
        raise Error("what it does depends on its inputs' values, through xp.assume")
    inputs = {
        label: Port(OnnxValue("parameter", dtype), shape)
        for label, (shape, dtype) in program.inputs.items()
        if label not in program.weights
    }
    b = Builder([*inputs.values()], {n: inputs[label].value for label, n in (counts or {}).items()})
    sources = [
        inputs[label].value if label in inputs else b.constant(program.weights[label], dtype, label)
        for label, (_, dtype) in program.inputs.items()
    ]
    graph = optimized(tuple(program.outputs.values()))
    ports = map(Translation(graph, b, sources).port, graph)
    write_graph(name, inputs, dict(zip(program.outputs, ports, strict=True)), path)
