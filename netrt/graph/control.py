"""Building If and While operators, and their gradients.

Each branch or body is wrapped in a Do, which keeps its blobs apart and saves them run by run. So
the gradient of all three operators is one thing: a walk back through the runs of each Do.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from netrt.errors import Error
from netrt.formats.arguments import nested_nets
from netrt.graph import rewrite
from netrt.graph.autodiff import BackwardPass
from netrt.graph.blobs import Blob, BlobReference, scoped_blob
from netrt.graph.net import Net
from netrt.graph.operator_def import CreateOperator, DataType
from netrt.operators.backward import Backward
from netrt.operators.control.blocks import ARRIVING, BEFORE, Block
from netrt.operators.control.loops import WhileNets
from netrt.operators.definition import read_arguments
from netrt.operators.registry import gradient
from netrt.proto import NetDef, OperatorDef

__all__ = ["add_if_op", "add_while_op"]


def add_if_op(
    if_net: Net,
    cond_blob: Blob,
    lexical_scope: Iterable[Blob],
    then_net: Net,
    else_net: Net | None = None,
) -> None:
    """Add to `if_net` an If that runs `then_net` when `cond_blob` is true, or else `else_net`.

    The branches may read any outer blob. What they write stays their own, unless it is in
    `lexical_scope` or they read it first.
    """
    shared = _names(lexical_scope)
    nets = {"then_net": _wrap(if_net, then_net, shared, "if_then")}
    if else_net is not None:
        nets["else_net"] = _wrap(if_net, else_net, shared, "if_else")
    _add(if_net, "If", scoped_blob(cond_blob), nets)


def add_while_op(
    while_net: Net,
    cond_blob: Blob,
    lexical_scope: Iterable[Blob],
    loop_body_net: Net,
    condition_body_net: Net | None = None,
) -> None:
    """Add to `while_net` a While that runs `loop_body_net` as long as `cond_blob` is true.

    `condition_body_net` computes `cond_blob` before each iteration; without it, the body must.
    `lexical_scope` is as for `add_if_op`.
    """
    condition = scoped_blob(cond_blob)
    shared = {*_names(lexical_scope), str(condition)}
    nets = {"loop_net": _wrap(while_net, loop_body_net, shared, "loop_body")}
    if condition_body_net is not None:
        nets["cond_net"] = test = _wrap(while_net, condition_body_net, shared, "loop_cond")
        if str(condition) in set(test.external_output) - set(test.external_input):
            while_net.ConstantFill([], condition, dtype=DataType.BOOL, value=False)
    _add(while_net, "While", condition, nets)


def _names(blobs: Iterable[Blob]) -> set[str]:
    return {name for blob in blobs for name in (str(blob), str(scoped_blob(blob)))}


def _references(names: Iterable[str]) -> list[BlobReference]:
    return [BlobReference(name) for name in dict.fromkeys(names)]


def _wrap(outer: Net, inner: Net, shared: Collection[str], role: str) -> NetDef:
    """A net of one Do around `inner`. Its scope is created in `outer`."""
    ops = inner.Proto().op
    reads = rewrite.free_blobs(ops)
    written = dict.fromkeys(name for op in ops for name in sorted(rewrite.blobs_written(op)))
    writes = [name for name in written if name in shared or name in reads]
    bound = list(dict.fromkeys([*reads, *writes]))
    scope = str(outer.CreateScope([], outer.NextScopedBlob(f"{outer.Name()}/workspace_{role}")))
    do = CreateOperator(
        "Do",
        _references([*reads, scope]),
        _references([*writes, scope]),
        net=inner.Proto(),
        inner_blobs=bound,
        outer_blobs_idx=[[*reads, *writes].index(name) for name in bound],
        copy_external_blobs=role == "loop_body" or None,
    )
    name = f"do_{inner.Name()}"
    return NetDef(name=name, op=[do], external_input=do.input, external_output=do.output)


def _add(net: Net, op_type: str, condition: BlobReference, nets: dict[str, NetDef]) -> None:
    reads = [name for held in nets.values() for name in held.external_input]
    writes = [name for held in nets.values() for name in held.external_output]
    # A blob keeps its value if its writer does not run, and a gradient must reach that value.
    kept = [name for name in writes if net.BlobIsDefined(name)]
    inputs = _references([str(condition), *reads, *kept])
    getattr(net, op_type)(inputs, _references(writes), **nets)


@gradient("Do")
def _(g: Backward) -> None:
    _differentiate(g, [g.op])


@gradient("If")
def _(g: Backward) -> None:
    # A branch that was not taken has no run to walk back through.
    _differentiate(g, [_only_do(g.op, net) for net in nested_nets(g.op)])


@gradient("While")
def _(g: Backward) -> None:
    nets: WhileNets = read_arguments(g.op)["nets"]
    graded = _differentiate(g, [_only_do(g.op, nets.loop_net)], every_run=True)
    tests = nets.cond_net.op if nets.cond_net else ()
    if changed := sorted(graded & set().union(*map(rewrite.blobs_written, tests))):
        raise Error(
            f"the gradient of While over {g.x[0]!r} depends on {changed[0]!r}, which its "
            "condition net writes: compute that blob in the body"
        )


def _only_do(op: OperatorDef, net: NetDef) -> OperatorDef:
    if [inner.type for inner in net.op] != ["Do"]:
        raise Error(
            f"{op.type} over {op.input[0]!r} has a gradient only if each of its nets is one Do, "
            "as brew.cond and brew.loop build them"
        )
    return net.op[0]


def _differentiate(g: Backward, dos: Sequence[OperatorDef], every_run: bool = False) -> set[str]:
    """Emit a DoGradient for each Do, and return the blobs that have a gradient."""
    given = zip(g.y, g.output_gradients, strict=True)
    current = {name: g.dy(i) for i, (name, dy) in enumerate(given) if dy is not None}
    arriving = set(current)
    inputs = {name.removesuffix(BEFORE): name for name in g.x}
    for do in dos:
        body = _Body.of(do)
        net, results = body.backward(arriving, every_run)
        for name in results:
            if name not in current:
                current[name] = g.scratch(f"zeros_{name}")
                like = name if name in g.y else inputs.get(name, name)
                g.emit("ConstantFill", [like], [current[name]], value=0.0)
        if results:
            g.emit(
                "DoGradient",
                [do.output[-1], *(current[name] for name in results)],
                [f"{name}_grad" for name in results],
                net=net,
                blobs=[body.names[name] for name in results],
                results=list(results.values()),
                written=[name in body.written for name in results],
                every_run=every_run,
            )
        current.update({name: f"{name}_grad" for name in results})
    for name, shown_as in inputs.items():
        g.set_dx(g.x.index(shown_as), current.get(name))
    return set(current)


class _Body(NamedTuple):
    """A Do's net, in which the value that a `written` blob came in with has a name of its own."""

    net: NetDef
    names: dict[str, str]  # from outer to inner
    written: list[str]  # outer names

    @classmethod
    def of(cls, do: OperatorDef) -> "_Body":
        block: Block = read_arguments(do)["block"]
        names = {name.removesuffix(BEFORE): inner for name, inner in block.inner_names(do).items()}
        net = rewrite.clone(block.net)
        outputs = {name for op in net.op for name in op.output}
        written = [name for name in names if names[name] in outputs]
        unchanged = {names[name] for name in written}
        for op in net.op:
            if op.type in ("If", "While"):  # which may leave an output as it was
                op.input.extend([n for n in op.output if n in unchanged and n not in op.input])
            # A loop finds all its sequences but the first by their names.
            fixed = _further_sequences(op)
            op.input[:] = [n + BEFORE if n in unchanged - fixed else n for n in op.input]
            unchanged -= set(op.output)
        return cls(net, names, written)

    def backward(self, arriving: Collection[str], repeated: bool) -> tuple[NetDef, dict[str, str]]:
        """The backward net, and in it the gradient of each outer blob involved; "" for zero."""
        seeds = [name for name in self.written if name in arriving]
        backward = BackwardPass(self.net.op, in_place=False)
        for name in seeds:
            backward.seed(self.names[name], self.names[name] + ARRIVING)
        backward.run()
        entries = {
            name: inner + BEFORE if name in self.written else inner
            for name, inner in self.names.items()
        }
        for entry in entries.values():
            backward.make_dense(entry)
        ops, gradients = backward.finish()
        results = {
            name: str(gradients.get(entry, ""))
            for name, entry in entries.items()
            if entry in gradients or name in seeds
        }
        # What one run reads of a blob that it writes, the run before wrote.
        if repeated and any(name in self.written and name not in seeds for name in results):
            return self.backward(results, repeated)
        net = NetDef(name=f"{self.net.name}_grad", op=ops)
        if self.net.HasField("device_option"):
            net.device_option.CopyFrom(self.net.device_option)
        return net, results


def _further_sequences(op: OperatorDef) -> set[str]:
    if op.type != "RecurrentNetwork":
        return set()
    return set(read_arguments(op)["loop"].link_external) - {op.input[0]}
