"""ONNX Runtime, inference only: its LSTM and GRU operators, else the loop unrolled."""

import cells
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from workloads import Workload

GATE_ORDER = {"lstm": [0, 2, 1, 3], "gru": [1, 0, 2]}


class Value:
    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def __add__(self, other):
        return self.graph.node("Add", self, other)

    def __mul__(self, other):
        return self.graph.node("Mul", self, other)


class Graph:
    """Records the calls of `cells` as ONNX nodes."""

    def __init__(self) -> None:
        self.nodes, self.constants, self.operand_names = [], [], {}

    def name_of(self, operand) -> str:
        if isinstance(operand, Value):
            return operand.name
        operand = np.asarray(operand)
        key = operand.shape, operand.tobytes()
        if key not in self.operand_names:
            self.operand_names[key] = f"constant{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(operand, self.operand_names[key]))
        return self.operand_names[key]

    def node(self, kind, *operands, outputs=1, **attributes):
        names = [f"value{len(self.nodes)}_{k}" for k in range(outputs)]
        operand_names = [self.name_of(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, operand_names, names, **attributes))
        return Value(self, names[0]) if outputs == 1 else [Value(self, name) for name in names]

    def linear(self, x, w, b):
        return self.node("MatMul", x, self.node("Transpose", w)) + b

    def sigmoid(self, x):
        return self.node("Sigmoid", x)

    def tanh(self, x):
        return self.node("Tanh", x)

    def softmax(self, x, axis):
        return self.node("Softmax", x, axis=axis)

    def sum(self, x, axis, keep):
        return self.node("ReduceSum", x, [axis], keepdims=int(keep))

    def split(self, x, parts):
        return self.node("Split", x, outputs=parts, axis=-1, num_outputs=parts)

    def concat(self, *xs):
        return self.node("Concat", *xs, axis=-1)

    def layer_norm(self, x, scale, bias):
        return self.node("LayerNormalization", x, scale, bias, epsilon=1e-4)


def stock(graph: Graph, work: Workload, x: Value, states: list[Value]) -> Value:
    kind, per_layer = work.stock_cell, len(states) // work.layers
    options = {"linear_before_reset": 1} if kind == "gru" else {}
    lengths = work.lengths() if work.cell == "ragged" else Value(graph, "")
    for k, p in enumerate(cells.by_layer(work, cells.parameters(work))):
        w, r, wb, rb = cells.stock_weights(kind, p, GATE_ORDER[kind])
        x = graph.node("Squeeze", x, [1]) if k else x
        start = states[k * per_layer : (k + 1) * per_layer]
        operands = x, w[None], r[None], np.concatenate([wb, rb])[None], lengths, *start
        x = graph.node(kind.upper(), *operands, hidden_size=work.width, **options)
    return x


def unrolled(graph: Graph, work: Workload, inputs: dict, states: list[Value]) -> Value:
    p = {name: Value(graph, graph.name_of(value)) for name, value in cells.parameters(work).items()}
    projected, p = cells.prepare(graph, p, inputs)
    states, outputs = [graph.node("Squeeze", state, [0]) for state in states], []
    for t in range(work.steps):
        states = cells.STEPS[work.cell](graph, p, graph.node("Gather", projected, t), *states)
        outputs.append(states[0])
    return graph.node("Concat", *outputs, axis=0)


def variants(work: Workload, threads: int):
    if work.mode != "infer":
        return
    graph, feeds = Graph(), {**work.inputs(), **work.states()}
    inputs = {name: Value(graph, name) for name in work.inputs()}
    states = [Value(graph, name) for name in work.states()]
    if work.stock_cell:
        label, result = "op", stock(graph, work, inputs["x"], states)
    else:
        label, result = "unrolled", unrolled(graph, work, inputs, states)
    declared = [
        helper.make_tensor_value_info(k, TensorProto.FLOAT, v.shape) for k, v in feeds.items()
    ]
    output = helper.make_tensor_value_info(result.name, TensorProto.FLOAT, None)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "bench", declared, [output], graph.constants),
        opset_imports=[helper.make_opsetid("", 18)],
        ir_version=9,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    yield label, lambda: session.run(None, feeds)[0]
