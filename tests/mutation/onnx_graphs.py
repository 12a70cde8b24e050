"""Sound ONNX graphs, and seeded damage to them."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from netrt.onnx.reading.evaluation import RULES
from tests.deploy.streaming.sequence_models import MODELS, WEIGHTS, graph_of
from tests.onnx.built import DETECTOR, detector_feeds, model_proto, noise

GRAPHS = ["detector"] * 4 + [*MODELS]


@dataclass
class OnnxSubject:
    name: str
    data: bytes
    inputs: dict


def subject(name):
    if name == "detector":
        model, inputs = model_proto(DETECTOR[0], **DETECTOR[1]), detector_feeds()
    else:
        text, inputs = graph_of(MODELS[name][0]), {"x": noise(2, 3, 8)}
        model = model_proto(text, **{key: x for key, x in WEIGHTS.items() if key in text})
    return OnnxSubject(name, model.SerializeToString(), inputs)


def damage_graph(data, mutator):
    model, random = onnx.ModelProto.FromString(data), mutator.random
    for turn in range(random.choice([1, 1, 2])):
        graph = random.choice([model.graph, *_graphs(model.graph)])
        names = sorted({name for node in graph.node for name in (*node.input, *node.output)}) or [
            ""
        ]
        how = random.choice(["attribute"] * 4 + ["weight"] * 4 + ["node"] * 3 + ["type", "any"])
        node = random.choice(graph.node) if graph.node else None
        mutator.log.append(f"{node and node.op_type}: {how}")
        if how == "any" or node is None:
            mutator.message(model, names)
        elif how == "weight" and not turn and model.graph.initializer:
            _damage_tensor(random.choice(model.graph.initializer), mutator)
        elif how == "attribute" and onnx.defs.has(node.op_type):
            _set_attribute(node, mutator)
        elif how == "type":
            node.op_type = random.choice(sorted(RULES))
            mutator.log.append(node.op_type)
        else:
            mutator.message(node, names)
    return model.SerializeToString()


def _graphs(graph):
    yield graph
    for attribute in (x for node in graph.node for x in node.attribute if x.HasField("g")):
        yield from _graphs(attribute.g)


def _damage_tensor(tensor, mutator):
    x = mutator.blobs({tensor.name: numpy_helper.to_array(tensor)}).get(tensor.name)
    if isinstance(x, np.ndarray) and x.size < 10**6 and x.dtype.kind in "biuf":
        tensor.CopyFrom(numpy_helper.from_array(x.astype(x.dtype.name), tensor.name))


def _set_attribute(node, mutator):
    random, kinds = mutator.random, onnx.defs.get_schema(node.op_type).attributes
    values = {
        "INT": mutator.integer,
        "INTS": lambda: [mutator.integer(1) for _ in range(random.choice([1, 1, 2, 3, 4]))],
        "FLOAT": mutator.real,
        "STRING": lambda: random.choice(["SAME_LOWER", "VALID", "reverse", "reflect", "edge", ""]),
    }
    if names := sorted(name for name, kind in kinds.items() if kind.type.name in values):
        name = random.choice(names)
        kept = [x for x in node.attribute if x.name != name]
        del node.attribute[:]
        value = values[kinds[name].type.name]()
        node.attribute.extend([*kept, helper.make_attribute(name, value)])
        mutator.log.append(f"{name} = {value!r}")
