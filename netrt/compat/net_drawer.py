"""`caffe2.python.net_drawer`: nets and plans as pydot graphs. Rendering them takes Graphviz."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from netrt.errors import Error
from netrt.proto import NetDef, OperatorDef
from netrt.proto.caffe2_pb2 import ExecutionStep, PlanDef

__all__ = [
    "BLOB_STYLE",
    "OP_STYLE",
    "GetBlobNodeProducer",
    "GetOpNodeProducer",
    "GetOperatorMapForPlan",
    "GetPlanGraph",
    "GetPydotGraph",
    "GetPydotGraphMinimal",
]

OP_STYLE = {"shape": "box", "style": "rounded,filled", "fillcolor": "lightblue"}
BLOB_STYLE = {"shape": "ellipse"}

_Producer = Callable[..., Any]  # of a pydot.Node


def GetOpNodeProducer(append_output: bool, **kwargs: Any) -> _Producer:
    """A function from an operator and its index to its node, with these Graphviz attributes."""

    def produce(op: OperatorDef, op_id: int) -> Any:
        title = f"{op.name}/{op.type}" if op.name else op.type
        lines = [f"{title} (op#{op_id})", *(op.output if append_output else ())]
        return _pydot().Node(f"op_{op_id}", **{**kwargs, "label": _quoted("\n".join(lines))})

    return produce


def GetBlobNodeProducer(**kwargs: Any) -> _Producer:
    """A function from a node's name and label to that node, with these Graphviz attributes."""
    return lambda node_name, label: _pydot().Node(node_name, **{**kwargs, "label": label})


def GetPydotGraph(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    op_node_producer: _Producer | None = None,
    blob_node_producer: _Producer | None = None,
) -> Any:
    """A node for each operator, and one for each value that a blob takes."""
    graph, ops = _start(operators_or_net, name, rankdir)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    blob_node = blob_node_producer or GetBlobNodeProducer(**BLOB_STYLE)
    latest: dict[str, Any] = {}
    numbers = itertools.count()

    def new_value(blob: str) -> Any:
        latest[blob] = blob_node(f"blob_{next(numbers)}", label=_quoted(blob))
        graph.add_node(latest[blob])
        return latest[blob]

    for index, op in enumerate(ops):
        graph.add_node(node := op_node(op, index))
        for blob in op.input:
            graph.add_edge(_pydot().Edge(latest[blob] if blob in latest else new_value(blob), node))
        for blob in op.output:
            graph.add_edge(_pydot().Edge(node, new_value(blob)))
    return graph


def GetPydotGraphMinimal(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
    op_node_producer: _Producer | None = None,
) -> Any:
    """Only the operators. `minimal_dependency` leaves out an edge that a longer path implies."""
    graph, ops = _start(operators_or_net, name, rankdir)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    nodes = [op_node(op, index) for index, op in enumerate(ops)]
    writers: dict[str, int] = {}
    ancestors: list[set[int]] = []
    for index, op in enumerate(ops):
        graph.add_node(nodes[index])
        parents = {writers[blob] for blob in op.input if blob in writers}
        implied = set[int]().union(*(ancestors[parent] for parent in parents))
        for parent in sorted(parents - implied if minimal_dependency else parents):
            graph.add_edge(_pydot().Edge(nodes[parent], nodes[index]))
        ancestors.append(parents | implied)
        writers.update(dict.fromkeys(op.output, index))
    return graph


def GetOperatorMapForPlan(plan_def: PlanDef) -> dict[str, Sequence[OperatorDef]]:
    """The operators of each net, under `<plan>_<net>`."""
    return {
        f"{plan_def.name}_{net.name or f'network_{index}'}": net.op
        for index, net in enumerate(plan_def.network)
    }


def GetPlanGraph(plan_def: PlanDef, name: str | None = None, rankdir: str = "TB") -> Any:
    """The tree of a plan's steps, with their nets as its leaves, numbered in order."""
    graph, _ = _start([], name or plan_def.name, rankdir)
    numbers = itertools.count()

    def add(text: str, parent: Any, position: object, style: dict[str, str]) -> Any:
        graph.add_node(node := _pydot().Node(f"n{next(numbers)}", label=_quoted(text), **style))
        if parent is not None:
            graph.add_edge(_pydot().Edge(parent, node, label=str(position)))
        return node

    def add_steps(steps: Iterable[ExecutionStep], parent: Any, concurrent: bool) -> None:
        for position, step in enumerate(steps, start=1):
            repeat = f"until {step.should_stop_blob}" if step.should_stop_blob else ""
            text = f"{step.name}\n{repeat or f'{step.num_iter} times'}"
            node = add(text, parent, "concurrent" if concurrent else position, OP_STYLE)
            for place, net in enumerate(step.network, start=1):
                add(net, node, place, BLOB_STYLE)
            add_steps(step.substep, node, step.concurrent_substeps)

    add_steps(plan_def.execution_step, add(plan_def.name, None, "", OP_STYLE), False)
    return graph


def _start(given: Any, name: str | None, rankdir: str) -> tuple[Any, list[OperatorDef]]:
    given = given.Proto() if hasattr(given, "Proto") else given
    own_name, ops = (given.name, given.op) if isinstance(given, NetDef) else ("", given)
    return _pydot().Dot(_quoted(name or own_name or "net"), rankdir=rankdir), list(ops)


def _quoted(text: str) -> str:
    """A string of DOT's, in which nothing is markup."""
    for character, escape in (("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n")):
        text = text.replace(character, escape)
    return '"' + "".join(c if c.isprintable() else "\ufffd" for c in text) + '"'


def _pydot() -> Any:
    """On first use, since many programs import this module and draw nothing."""
    try:
        import pydot
    except ImportError:
        raise Error("net_drawer needs pydot: pip install 'netrt[draw]'") from None
    return pydot
