import numpy as np
import pytest
from google.protobuf import text_format

from netrt import core, proto, recurrent
from netrt.formats.arguments import find_argument, make_argument
from netrt.graph import rewrite
from tests.graph.numeric import normal, run

FEEDS = {"x": normal(3, 2, 2, seed=0), "h0": normal(1, 2, 2, seed=1), "v": normal(2, seed=2)}


@pytest.fixture(params=["message", "text"])
def looping(request):
    """A net whose loop reads `w` without having it as an input."""
    cell, net = core.Net("cell"), core.Net("net")
    cell.Tanh(cell.Add([cell.Mul(["h_prev", "w"], "scaled"), "x_t"], "sum"), "h")
    net.Tanh("v", "w")
    net.Tanh("v", "unrelated")
    recurrent.recurrent_net(net, cell, [("x_t", "x")], [("h_prev", "h0")], {"h_prev": "h"})
    loop = net.Proto().op[-1]
    loop.input.remove("w")
    for name in ("param", "param_grads"):
        find_argument(loop, name).CopyFrom(make_argument(name, []))
    if request.param == "text":
        for name in ("step_net", "backward_step_net"):
            argument = find_argument(loop, name)
            argument.CopyFrom(make_argument(name, text_format.MessageToString(argument.n)))
    return net.Proto()


def test_pruning_keeps_what_a_step_net_reads(looping):
    pruned = rewrite.prune(looping, ["x"], ["h_last"])
    assert [op.output[0] for op in pruned.op] == ["w", "h_all"]
    assert pruned.external_input == ["x", "v", "h0"]


@pytest.mark.parametrize(
    "names",
    [
        {"x": "input", "w": "weight", "h_all": "output", "h0": "start"},
        {"x": "h0", "h0": "x"},
        {"x": "x_t", "w": "sum", "h_all": "h", "h0": "timestep"},  # names in use within the loop
        {"timestep": "t", "h_prev": "p", "h": "n"},
    ],
)
def test_renaming_changes_no_result(looping, names):
    def results(netdef, names):
        net = core.Net(netdef)
        output, sequence = (names.get(name, name) for name in ("h_all", "x"))
        gradients = net.AddGradientOperators([output])
        workspace = run(net, {names.get(name, name): value for name, value in FEEDS.items()})
        return workspace.fetch(output), workspace.fetch(gradients[sequence])

    before = looping.SerializeToString()
    np.testing.assert_allclose(results(rewrite.rename(looping, names), names), results(looping, {}))
    assert looping.SerializeToString() == before


def test_an_input_stands_for_its_first_value():
    net = core.Net("net")
    net.Split("raw", ["x", "other"], axis=0)
    net.Scale("x", "x", scale=2.0)
    net.Add(["x", "other"], "y")
    pruned = rewrite.prune(net.Proto(), ["x"], ["y"])
    workspace = run(pruned, {"x": np.array([10.0]), "raw": np.array([1.0, 2.0])})
    assert workspace.fetch("y") == 22


def test_a_value_that_is_overwritten_unread_is_pruned():
    net = core.Net("net")
    net.Relu("unread", "y")
    net.Tanh("x", "y")
    assert [op.type for op in rewrite.prune(net.Proto(), [], ["y"]).op] == ["Tanh"]


def test_a_branch_is_seen_to_read_and_write():
    branch = core.Net("branch")
    branch.Tanh("hidden", "y")
    net = core.Net("net")
    net.Relu("x", "hidden")
    net.Relu("x", "y")
    arguments = [make_argument("then_net", branch.Proto())]
    net.extend_ops([proto.OperatorDef(type="If", input=["condition"], arg=arguments)])
    assert rewrite.prune(net.Proto(), [], ["y"]).op == net.Proto().op
    assert rewrite.rename(net.Proto(), {"hidden": "h"}).op[-1].arg[0].n.op[0].input == ["h"]
