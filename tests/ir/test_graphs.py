"""What tracing keeps symbolic, and the tools that work on any graph."""

import pytest

from netrt.devices.arrays import Step
from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.dims import divide, surely_at_least, symbol
from netrt.ir.graph import Node, fingerprint
from netrt.ir.printer import format_graph
from netrt.ir.verifier import InvalidGraph, verify
from tests.compiler.harness import normal, traced

X, H = normal(5, 3, 4), normal(3, 4)


def test_only_the_steps_stay_symbolic_with_what_depends_on_them():
    def function(xp, x, h, labels):
        history = xp.scan(lambda t, c, r: Step([c[0] + r[0]]), x.shape[0], [h], [x]).carried[0]
        return [history[1:].reshape((-1, 4)) * labels[:, None]]

    # The steps equal the width here, which must not tie them together.
    trace = traced(function, normal(4, 3, 4), H, normal(12))
    shapes = [x.shape for x in trace.program.inputs.values()]
    steps = shapes[0][0]
    assert shapes == [(steps, 3, 4), (3, 4), (3 * steps,)]
    assert trace.match([normal(9, 3, 4), H, normal(27)]) == {str(steps): 9}
    assert trace.match([normal(9, 3, 4), H, normal(12)]) is None
    assert trace.match([normal(1, 3, 4), H, normal(3)]) is None


def test_a_branch_on_a_dim_is_guarded():
    trace = traced(lambda xp, x: [x * 2 if x.shape[0] > 5 else x], normal(7), symbolic=True)
    assert [trace.match([normal(n)]) is not None for n in (5, 6, 90)] == [False, True, True]


def test_a_dim_that_is_used_as_a_number_is_pinned():
    trace = traced(lambda xp, x: [x * (1.0 / x.shape[0])], normal(7, 3), symbolic=True)
    assert [trace.match([normal(*s)]) is not None for s in ((7, 9), (8, 3))] == [True, False]


def test_dims_divide_and_compare():
    a, b = symbol("a"), symbol("b")
    assert divide((a + 1) * (4 * b + 2), 2 * b + 1) == 2 * a + 2
    assert divide(a * b + 1, a) is None
    assert surely_at_least(a * b + 1, a + b)
    assert surely_at_least(a * b, a + b, smallest=2)
    assert not surely_at_least(a, 3)


def test_fingerprints_tell_graphs_apart():
    def of(scale, reverse=False):
        def function(xp, x, h):
            return xp.scan(
                lambda t, c, r: Step([c[0] * scale]), x.shape[0], [h], [], reverse
            ).carried

        return fingerprint(traced(function, X, H).program.graph)

    assert of(2.0) == of(2.0)
    assert len({of(2.0), of(3.0), of(0.0), of(-0.0), of(2.0, reverse=True)}) == 5


def test_the_printer_shows_a_loop_as_a_block():
    def function(xp, x, h):
        return xp.scan(
            lambda t, c, r: Step([xp.tanh(c[0])], [c[0] * r[0]]), x.shape[0], [h], [x]
        ).stacked

    lines = format_graph(traced(function, X, H).program.graph).splitlines()
    indented = [line.split(" = ")[-1].split()[0] for line in lines if line.startswith("    ")]
    assert sorted(indented) == ["carry", "mul", "next", "row", "tanh"]


def test_the_verifier_refuses_a_wrong_graph():
    a, b = (build.input_(i, shape, p.FLOAT32) for i, shape in enumerate([(2, 3), (3, 2)]))
    wrong = [(p.add, a, b), (p.Reshape((5,)), a), (p.Matmul(p.FLOAT32), a, a), (p.Concat(0), a, b)]
    for op, *operands in [*wrong, (p.Slice((0, 2), (1, 1), (2, 2)), a)]:
        with pytest.raises(InvalidGraph):
            verify((Node(op, operands, a.type),))
