"""A compiled model among PyTorch's other machinery."""

import copy
import gc
import inspect
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import netrt.torch
from netrt.torch.backend import backend
from tests.torch.replay.twins import Model, Twins, observed, plain, sequence


@netrt.torch.compile(fullgraph=True)
def decayed(x, rate=0.5):
    total = x[0]
    for row in x:
        total = total * rate + row
    return total


def test_it_has_the_modules_own_parameters_and_attributes():
    compiled = netrt.torch.compile(model := nn.GRU(4, 3))
    assert isinstance(compiled, nn.GRU) and compiled.hidden_size == 3
    assert [*compiled.state_dict()] == [*model.state_dict()]
    assert compiled.weight_hh_l0 is model.weight_hh_l0
    assert inspect.signature(compiled.forward) == inspect.signature(model.forward)
    assert not compiled.eval().training and not model.training


def test_an_optimizer_takes_the_same_steps(native):
    twins, x = Twins(Model(plain)), sequence()
    for model in twins.eager, twins.compiled:
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(5):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
    assert_close(twins.compiled.state_dict(), twins.eager.state_dict())
    assert twins(x)


@pytest.mark.parametrize("copier", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_compiled_and_has_its_own_weights(copier):
    compiled, x = netrt.torch.compile(Model(plain)), sequence()
    expected = compiled(x)
    twin = copier(compiled)
    nn.init.zeros_(compiled.w)
    assert_close([twin(x), twin(x)], [expected] * 2)
    assert "_Differentiable" in twin(x).grad_fn.name()
    assert copier(decayed) is decayed


def test_a_function_a_method_and_keywords():
    class Filter:
        rate = 0.25
        apply = netrt.torch.compile(lambda self, x: decayed(x, rate=self.rate), fullgraph=True)

    x = sequence()
    for _ in range(3):
        assert_close(Filter().apply(x), decayed.__wrapped__(x, 0.25))
        assert_close(decayed(x=x), decayed.__wrapped__(x))


def test_only_the_parameters_of_used_outputs_get_gradients():
    compiled = netrt.torch.compile(
        model := Model(lambda self, x: (plain(self, x), self.other(x)), other=nn.Linear(4, 1))
    )
    for used in 0, 0, 1, 1, 0:
        x = sequence()
        both = (
            torch.autograd.grad(each(x)[used].sum(), [*model.parameters()], allow_unused=True)
            for each in (compiled, model)
        )
        assert_close(*both)


def test_second_derivatives_and_transforms():
    model = Model(lambda self, x: plain(self, nn.functional.dropout(x, 0.5, self.training)))
    compiled, x = netrt.torch.compile(model), sequence()

    def penalty(each):
        torch.manual_seed(1)
        (slope,) = torch.autograd.grad(each(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), model.w), torch.rand(1)

    assert_close([penalty(compiled) for _ in range(3)], [penalty(model)] * 3)
    with pytest.warns(UserWarning, match="torch.func"):
        assert_close(
            *(torch.func.grad(lambda x, f=f: f.eval()(x).sum())(x) for f in (compiled, model))
        )


def test_autocast_and_inference_mode():
    twins = Twins(Model(plain), fullgraph=True)
    with torch.inference_mode():
        assert [twins(sequence(grad=False)) for _ in range(3)][-1]
    for _ in range(3):
        with torch.autocast("cpu"):
            x = sequence()
            actual, expected = twins.compiled(x), twins.eager(x)
    assert "_Differentiable" in actual.grad_fn.name()
    assert_close(actual, expected, rtol=0, atol=2**-6)  # four of bfloat16's steps below 1


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    model = Model(lambda self, x: nn.functional.dropout(plain(self, x)))
    compiled, x = netrt.torch.compile(model), sequence()

    def gradients(each):
        torch.manual_seed(0)
        model.zero_grad()
        checkpoint(lambda x: each(each(x)).exp(), x, use_reentrant=reentrant).sum().backward()
        return model.w.grad

    assert_close([gradients(compiled) for _ in range(3)], [gradients(model)] * 3)


def test_a_call_keeps_no_tensor_alive():
    compiled = netrt.torch.compile(Model(plain))
    for _ in range(3):
        y = compiled(x := sequence())
        held = [weakref.ref(x), weakref.ref(y)]
        del x, y
        gc.collect()
        assert [each() for each in held] == [None, None]


def test_threads(native):
    compiled, xs = netrt.torch.compile(model := Model(plain)), [sequence() for _ in range(12)]
    with ThreadPoolExecutor(3) as pool:
        assert_close([*pool.map(compiled, xs)], [*map(model, xs)])


def test_explain(capsys):
    def forward(self, x):
        self.last = y = plain(self, x)
        return torch.special.i0(y) if x.max() < 99 else None

    netrt.torch.explain(model := Model(forward, last=None), sequence(30))
    printed = capsys.readouterr().out
    for part in "30 steps of 4 operations, native", "twins.py, lines", "lacks aten.i0", "last":
        assert part in printed
    assert "another answer from a tensor at" in printed and model.last is None


@pytest.mark.skipif(torch.__version__ < "2.7", reason="Dynamo fails on it with any backend")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # within PyTorch's own scan
def test_as_a_backend_with_pytorchs_control_flow():
    scan = pytest.importorskip("torch._higher_order_ops.scan").scan

    def forward(self, x):
        h, y = scan(lambda h, row: ((h := self.step(row, h)), h.clone()), torch.zeros(2, 4), x)
        y = torch.cond(y.abs().max() < 2, torch.sin, torch.cos, (y,))
        _, h = torch.while_loop(
            lambda i, h: i < 8, lambda i, h: (i + 1, h.tanh()), (torch.tensor(0), h)
        )
        return y, h

    def expected(self, x):
        y = h = plain(self, x)
        for _ in range(8):
            h = h.tanh()
        return y.sin(), h[-1]

    compiled, x = torch.compile(Model(forward), backend=backend, fullgraph=True), sequence(20)
    for seed in range(3):
        assert_close(actual := observed(compiled, [x], seed), observed(Model(expected), [x], seed))
    assert "_Differentiable" in actual[0][0].grad_fn.name()


RANK = """
import sys, torch, netrt.torch
from tests.torch.replay.twins import Model, plain, sequence
rank = int(sys.argv[2])
store = torch.distributed.FileStore(sys.argv[1], 2)
torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
model, eager = Model(plain), Model(plain)
parallel = torch.nn.parallel.DistributedDataParallel(netrt.torch.compile(model, fullgraph=True))
for _ in range(3):
    xs = sequence(), sequence(12)
    model.zero_grad(), eager.zero_grad()
    parallel(xs[rank]).sum().backward()
    (sum(eager(x).sum() for x in xs) / 2).backward()
    torch.testing.assert_close(model.w.grad, eager.w.grad)
torch.distributed.destroy_process_group()
"""


@pytest.mark.posix("gloo on the loopback device")
def test_distributed_data_parallel(tmp_path):
    command, root = [sys.executable, "-c", RANK, tmp_path / "store"], Path(__file__).parents[3]
    ranks = [subprocess.Popen([*command, rank], cwd=root) for rank in "01"]
    assert [each.wait(120) for each in ranks] == [0, 0]
