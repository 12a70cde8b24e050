import pydot
import pytest

from netrt import core
from netrt.compat import net_drawer


def chain():
    net = core.Net('a "net"')
    net.Add(["x", net.Relu(net.Exp("x", 'y"; evil\\'), "z")], "x")
    net.Sum(['y"; evil\\', "x"], "sum")
    return net


@pytest.mark.filterwarnings("ignore:.* deprecated - use")  # in pydot's parser
def test_each_version_of_a_blob_is_a_node_and_names_stay_text():
    (graph,) = pydot.graph_from_dot_data(net_drawer.GetPydotGraph(chain()).to_string())
    assert (len(graph.get_nodes()), len(graph.get_edges())) == (4 + 5, 10)


def test_a_minimal_graph_leaves_out_implied_edges():
    graphs = (net_drawer.GetPydotGraphMinimal(chain(), minimal_dependency=x) for x in (False, True))
    assert [len(graph.get_edges()) for graph in graphs] == [4, 3]


def test_a_plan_is_a_tree():
    plan = core.Plan(core.execution_step("step", [chain(), chain()], num_iter=2))
    assert len(net_drawer.GetPlanGraph(plan.Proto()).get_edges()) == 3


def test_single_assignment_form():
    ssa, versions = core.get_ssa(chain())
    assert ssa[2] == ([("x", 0), ("z", 1)], [("x", 1)]) and versions["x"] == 1
