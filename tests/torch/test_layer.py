import copy
import io
import pickle
import random
import subprocess
import sys
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, rnn
from torch.utils.checkpoint import checkpoint

import netrt
from benchmarks.torch_cells import CELLS
from netrt.torch import Recurrent
from tests.torch.trial import Step, assert_close, assert_like_eager, eager, normal, with_gradients

both_engines = pytest.mark.parametrize("jit", ["never", "always"])


def states_for(cell, rows, dtype=torch.float64):
    count = getattr(cell, "states", 1 + isinstance(cell, nn.LSTMCell))
    shape = rows, cell.hidden_size
    states = tuple(torch.rand(shape, dtype=dtype, requires_grad=True) for _ in range(count))
    return states if count > 1 else states[0]


def plain(cell, x, h):
    return torch.tanh(x + h @ cell.w)


def gru(**options):
    return Recurrent(nn.GRUCell(3, 4).double(), **options)


@both_engines
@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, *CELLS], ids=lambda kind: kind.__name__)
def test_a_cell_trains_as_in_the_eager_loop(kind, jit):
    layer = Recurrent(kind(2, 3).double(), jit=jit)
    x, state = normal(4, 2, 2), states_for(layer.cell, 2)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
    for _ in range(3):
        assert_like_eager(layer, x, state)
        optimizer.zero_grad()
        layer(x, state)[0].square().sum().backward()
        optimizer.step()

    names, weights = zip(*layer.named_parameters(), strict=True)
    states = state if isinstance(state, tuple) else (state,)

    def function(x, *others):
        given = others[len(weights) :]
        arguments = x, given if len(given) > 1 else given[0]
        y, last = torch.func.functional_call(
            layer, dict(zip(names, others, strict=False)), arguments
        )
        return y, *(last if isinstance(last, tuple) else [last])

    assert torch.autograd.gradcheck(function, (x, *weights, *states), fast_mode=jit == "never")


def test_the_default_jit_mode_compiles_at_the_first_long_sequence():
    layer = Recurrent(CELLS[1](5, 8), jit="auto")
    x, state = normal(20, 3, 5, dtype=torch.float32), states_for(layer.cell, 3, torch.float32)
    for steps, compilations in [(3, 0), (20, 2), (18, 0)]:
        with netrt.profile() as profile:
            assert_like_eager(layer, x[:steps], state)
        assert sum(event.kind == "compile" for event in profile.events) == compilations


# Sequences


@both_engines
@pytest.mark.parametrize("go_backwards", [False, True])
def test_lengths_mask_and_resets(go_backwards, jit):
    cell = nn.LSTMCell(3, 4).double()
    layer = Recurrent(cell, batch_first=True, go_backwards=go_backwards, jit=jit)
    x, state = normal(5, 3, 3), states_for(cell, 3)
    lengths, mask, resets = [5, 0, 4], torch.rand(5, 3) < 0.8, (torch.rand(5, 3) < 0.3).float()
    poisoned = torch.where(mask[..., None], x, torch.nan).transpose(0, 1)
    y, last = layer(poisoned, state, lengths, mask.T, resets.T)
    expected, expected_last = eager(cell, x, state, lengths, mask, resets, go_backwards)
    valid = (mask & (torch.arange(5)[:, None] < torch.tensor(lengths)))[..., None]
    if go_backwards:  # the steps after a row's last one are padding
        y, expected = y * valid.transpose(0, 1), expected * valid
    sources = [x, state, list(cell.parameters())]
    assert_close(
        with_gradients((y.transpose(0, 1), last), sources),
        with_gradients((expected, expected_last), sources),
    )


def test_a_packed_sequence():
    stock, layer = nn.GRU(3, 4).double(), gru()
    layer.cell.load_state_dict({k.removesuffix("_l0"): v for k, v in stock.state_dict().items()})
    x = rnn.pack_sequence([normal(n, 3) for n in (2, 5, 2, 3)], enforce_sorted=False)
    (y, h), (expected, expected_h) = layer(x), stock(x)
    assert_close((*y, h), (*expected, expected_h[0]))


@both_engines
def test_one_trace_serves_all_sizes(jit):
    calls = []
    cell = Step(lambda *inputs: calls.append(0) or plain(*inputs), w=(3, 3)).double()
    layer = Recurrent(cell, jit=jit)
    for steps, rows in [(1, 1), (3, 2), (2, 0), (4, 3)]:
        layer(normal(steps, rows, 3), normal(rows, 3))
    assert len(calls) == 1
    for steps, rows in [(1, 1), (3, 2), (2, 0)]:
        assert_like_eager(layer, normal(steps, rows, 3), normal(rows, 3))
    h = normal(2, 3)
    y, last = layer(normal(0, 2, 3), h)
    assert y.shape == (0, 2, 3)
    assert last.data_ptr() != h.data_ptr()
    assert_close((last, *torch.autograd.grad(last.sum(), h)), (h, torch.ones_like(h)))


def test_compiled_code_serves_other_lengths_and_batch_sizes():
    cell = Step(lambda cell, x, h: plain(cell, nn.functional.dropout(x), h), w=(3, 3)).double()
    layer = Recurrent(cell, jit="always")

    def compilations(steps, rows):
        with netrt.profile() as profile:
            assert_like_eager(layer, normal(steps, rows, 3), normal(rows, 3), lengths=[2] * rows)
        return sum(event.kind == "compile" for event in profile.events)

    # The batch size becomes a symbol at its third value.
    sizes = [(6, 2), (7, 2), (8, 4), (9, 5), (3, 6), (11, 7)]
    assert [compilations(*size) for size in sizes] == [2, 0, 2, 2, 0, 0]


def test_a_cell_that_looks_at_the_batch_size_is_traced_again():
    layer = Recurrent(Step(lambda cell, x, h: x + h * (2 if len(x) > 3 else 0.5)))
    other = Recurrent(Step(lambda cell, x, h: x + h * (2 if x.shape[0] > 3 else 0.5)))
    for rows in (2, 5, 1, 3):
        assert_like_eager(layer, normal(2, rows, 3), normal(rows, 3))
        assert_like_eager(other, normal(2, rows, 3), normal(rows, 3))


# The initial state

Pair = namedtuple("Pair", "h c")


def learned_start(cell, x, state):
    h, c = state or (cell.h0.expand(x.size(0), -1), torch.ones_like(x))
    return Pair(plain(cell, x, h) * c, c + h)


def skipping_start(cell, x, h):
    return torch.tanh(x if h is None else x + h @ cell.w)


def test_cells_that_make_their_own_state():
    x = normal(4, 2, 3)
    assert_like_eager(Recurrent(nn.LSTMCell(3, 4).double()), x)
    assert_like_eager(Recurrent(Step(skipping_start, w=(3, 3)).double()), x)
    layer = Recurrent(Step(learned_start, h0=(3,), w=(3, 3)).double())
    assert_like_eager(layer, x)
    assert_like_eager(layer, normal(2, 1, 3))
    assert isinstance(layer(x)[1], Pair)


def test_zeros_by_hidden_size_or_state_size():
    x, zeros = normal(4, 2, 3), torch.zeros(2, 3, dtype=torch.float64)
    cell = CELLS[3](3, 3).double()
    assert_close(Recurrent(cell)(x), eager(cell, x, (zeros,) * 4))
    cell = Step(plain, w=(3, 3)).double()
    assert_close(Recurrent(cell, state_size=3)(x), eager(cell, x, zeros))
    with pytest.raises(netrt.Error, match="pass a state, or give Recurrent a state_size"):
        Recurrent(cell)(x)


def test_a_first_step_of_another_kind_is_refused():
    cell = Step(lambda cell, x, h: x if h is None else torch.tanh(x + h))
    with pytest.raises(netrt.Error, match="does something else with None"):
        Recurrent(cell)(normal(4, 2, 3))


def test_a_dictionary_in_another_order_is_not_taken_for_the_state():
    cell = Step(lambda cell, x, state: {"b": state["b"] + x, "a": state["a"]})
    with pytest.raises(netrt.Error, match=r"its new state as \{'a': Tensor, 'b': Tensor\}"):
        Recurrent(cell)(normal(4, 2, 3), {"a": normal(2, 3), "b": normal(2, 3)})


# Cells that return (output, state)


def stack(cell, x, states):
    first = cell.first(x, states[0])
    second = cell.second(first[0], states[1])
    return cell.out(second), [first, second]


@both_engines
def test_an_output_beside_the_state(jit):
    parts = {"first": nn.LSTMCell(3, 4), "second": nn.GRUCell(4, 2), "out": nn.Linear(2, 5)}
    layer = Recurrent(Step(stack, has_output=True, **parts).double(), jit=jit)
    x, states = normal(4, 3, 3), [(normal(3, 4), normal(3, 4)), normal(3, 2)]
    assert_like_eager(layer, x, states, lengths=[4, 0, 2], resets=torch.rand(4, 3) < 0.3)


def test_an_output_of_integers():
    cell = Step(lambda cell, x, h: ((x + h).argmax(1), x * h), has_output=True)
    assert_like_eager(Recurrent(cell), normal(3, 2, 3), normal(2, 3), lengths=[1, 3])


def test_a_stock_layer_that_takes_one_step():
    def step(cell, x, state):
        y, state = cell.lstm(x[None], tuple(each.transpose(0, 1) for each in state))
        return y[0], tuple(each.transpose(0, 1) for each in state)

    x, h, c = (normal(3, 3, 2, dtype=torch.float32) for _ in range(3))
    assert_like_eager(Recurrent(Step(step, lstm=nn.LSTM(2, 2, 3), has_output=True)), x, (h, c))
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"proj_size": 2, "batch_first": True}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {"nonlinearity": "relu", "bias": False}),
    ],
)
def test_a_stock_layer_in_a_cell_drops_out_between_its_layers(kind, options):
    def step(cell, x, h):
        if cell.rnn.batch_first:
            return cell.rnn(x + h)[0][..., :2]
        return cell.rnn((x + h).transpose(0, 1))[0].transpose(0, 1)[..., :2]

    layer = Recurrent(Step(step, rnn=kind(2, 3, 2, dropout=0.5, **options).double()))
    for rows in (3, 1):
        assert_like_eager(layer, normal(2, rows, 2, 2), normal(rows, 2, 2))


def test_an_output_beside_a_state_that_is_not_given():
    def own(cell, x, h):
        h = cell.inner(x, h)
        return h.sum(1), h

    def unpacking(cell, x, state):
        h, c = state
        return x * h, (x + c, x - h)

    x, zeros = normal(4, 2, 3), torch.zeros(2, 3, dtype=torch.float64)
    cell = Step(own, inner=nn.GRUCell(3, 4), has_output=True).double()
    assert_like_eager(Recurrent(cell), x)
    backwards = Recurrent(cell, go_backwards=True, batch_first=True)
    assert_close(backwards(x.transpose(0, 1))[0].T, eager(cell, x.flip(0))[0].flip(0))
    cell = Step(unpacking, hidden_size=3, has_output=True)
    assert_close(Recurrent(cell)(x), eager(cell, x, (zeros, zeros)))


# Python's part in a cell


def test_a_changed_attribute_is_noticed():
    def step(cell, x, h):
        cell.rows = x.size(0)
        return cell.activation(x * cell.gains[1] + h / cell.config.heat) + cell.config.bias

    config = SimpleNamespace(heat=1.0, bias=normal(3))
    cell = Step(step, activation=torch.tanh, gains=[0, 1], config=config)
    layer, x, h = Recurrent(cell), normal(3, 2, 3), normal(2, 3)
    for change in (
        lambda: None,
        lambda: setattr(cell, "activation", torch.sigmoid),
        lambda: cell.gains.reverse(),
        lambda: setattr(config, "heat", 0.3),
        lambda: setattr(config, "bias", normal(3)),
    ):
        change()
        assert_like_eager(layer, x, h)


def test_an_attribute_that_keeps_changing_is_named():
    cell = Step(lambda cell, x, h: h * cell.heat)
    layer = Recurrent(cell)
    with pytest.warns(UserWarning, match="again for each value of heat: keep"):
        for cell.heat in range(10):
            assert layer(torch.ones(1, 2), torch.ones(2))[1][0] == cell.heat


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_random_numbers_from_elsewhere_get_a_warning(draw):
    with pytest.warns(UserWarning, match="all steps get the same numbers"):
        Recurrent(Step(lambda cell, x, h: h + draw()))(normal(3, 2, 3), normal(2, 3))


# The parameters stay the cell's


@both_engines
def test_weights_are_read_at_every_call(jit):
    layer, x = gru(jit=jit), normal(3, 2, 3)
    assert list(layer.state_dict()) == [f"cell.{name}" for name in layer.cell.state_dict()]
    assert_like_eager(layer, x)
    layer.load_state_dict(gru().state_dict())
    assert_like_eager(layer, x)
    layer.cell.weight_hh.data.mul_(2)
    assert_like_eager(layer, x)
    layer.cell.weight_ih = nn.Parameter(normal(3, 12).T)
    assert_like_eager(layer, x)


def test_types_modules_and_copies():
    layer, x = Recurrent(nn.RNNCell(3, 4).double()), normal(3, 2, 3)
    expected = layer(x)
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    clones = (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        torch.load(file, weights_only=False),
    )
    assert_like_eager(layer.float(), x.float())
    for clone in clones:
        assert_close(clone(x), expected)
    layer.cell = nn.RNNCell(3, 2, nonlinearity="relu")
    assert_like_eager(layer, x.float())


def test_frozen_shared_and_unused_weights_buffers_and_attributes():
    def step(cell, x, h):
        mixed = (
            cell.first(x)
            + cell.second(cell.rotation(h)) * cell.frozen
            + cell.normed(h) * outside.exp()
        )
        return torch.tanh(cell.statistics(mixed) * cell.scale + cell.masks[1])

    outside = normal(3)
    linears = {name: nn.Linear(3, 3) for name in ("first", "second", "normed", "rotation")}
    cell = Step(step, frozen=(3,), unused=(2,), statistics=nn.BatchNorm1d(3), **linears).double()
    parametrizations.weight_norm(cell.normed)
    parametrizations.orthogonal(cell.rotation, orthogonal_map="matrix_exp")
    cell.second.weight = cell.first.weight
    cell.frozen.requires_grad_(False)
    layer, x, h = Recurrent(cell).eval(), normal(3, 2, 3), normal(2, 3)
    for _ in range(2):
        cell.scale = torch.rand(2, 3, dtype=torch.float64)
        cell.masks = None, normal(2, 3)
        cell.statistics.running_mean += 1
        assert_like_eager(layer, x, h)
    assert_close(*(with_gradients(y, outside) for y in (layer(x, h), eager(cell, x, h))))
    layer(x, h)[0].sum().backward()
    assert cell.frozen.grad is None
    assert cell.unused.grad is None
    with pytest.raises(netrt.Error, match="changes its own 'statistics"):
        layer.train()(x, h)
    assert type(cell.statistics.running_mean) is torch.Tensor


def test_a_weight_that_a_hook_makes():
    with pytest.warns(FutureWarning):
        cell = nn.utils.weight_norm(nn.GRUCell(3, 4).double(), "weight_hh")
    assert_like_eager(Recurrent(cell), normal(3, 2, 3))


# Autograd


@both_engines
def test_several_calls_and_layers_before_one_backward(jit):
    layer = gru(jit=jit)
    other, xs = Recurrent(layer.cell, jit=jit), normal(3, 4, 2, 3)

    def chained(*runs):
        h, outputs = torch.zeros_like(xs[0, 0, :, :1]).expand(2, 4).requires_grad_(), []
        for run, x in zip(runs, xs, strict=True):
            y, h = run(x, h)
            outputs.append(y)
        return with_gradients((outputs[0], h), [xs, list(layer.parameters())])

    assert_close(chained(layer, layer, other), chained(*[lambda *a: eager(layer.cell, *a)] * 3))


@both_engines
def test_results_and_gradients_may_be_edited(jit):
    layer, x = Recurrent(nn.LSTMCell(3, 4).double(), jit=jit), normal(3, 2, 3)
    weights = list(layer.parameters())
    y, (h, c) = eager(layer.cell, x)
    expected = torch.autograd.grad((2 * y.relu()).sum() + (3 * h).sum() + c.sum(), weights)
    y, (h, c) = layer(x)
    (y.mul_(2).relu_().sum() + h.mul_(3).sum() + c.sum()).backward()
    assert_close([w.grad.mul_(2) for w in weights], [2 * each for each in expected])
    with torch.no_grad():
        y, (h, c) = layer(x)
        assert y.zero_() is y and h.abs().min() > 0


def test_an_edit_between_forward_and_backward_raises():
    layer, x = gru(), torch.randn(3, 2, 3, dtype=torch.float64)
    for tensor in (x, layer.cell.weight_hh):
        loss = layer(x)[0].sum()
        with torch.no_grad():
            tensor += 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_graph_is_freed_unless_it_is_retained():
    layer, x = gru(), normal(3, 2, 3)
    y = layer(x)[0]
    kept = weakref.ref(y.grad_fn.saved_tensors[-1].untyped_storage())
    first = torch.autograd.grad(y.sum(), x, retain_graph=True)
    assert_close(torch.autograd.grad(y.sum(), x), first)
    assert kept() is None
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()
    with pytest.raises(netrt.Error, match="no second derivatives"):
        torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)


def test_pytorchs_modes():
    layer, x = Recurrent(nn.GRUCell(3, 4)), normal(3, 2, 3, dtype=torch.float32)
    expected = eager(layer.cell, x)
    for mode in (torch.inference_mode, torch.no_grad):
        with mode():
            y, h = layer(x)
        assert not y.requires_grad
        assert_close((y, h), expected)
    assert_like_eager(layer, x)
    checkpointed = checkpoint(layer, x, use_reentrant=False)
    assert_close(with_gradients(checkpointed, x), with_gradients(expected, x))

    short = x.bfloat16()
    with torch.autocast("cpu"):
        y = Recurrent(layer.cell)(short)
    assert_close(
        with_gradients(y, layer.cell.bias_hh),
        with_gradients(layer(short.float()), layer.cell.bias_hh),
    )
    y, h = layer.bfloat16()(short)
    assert y.dtype == h.dtype == torch.bfloat16
    torch.testing.assert_close(y.float(), expected[0], rtol=0, atol=0.02)


# Errors


def assigning(cell, x, h):
    cell.previous = x
    return h


def counting(cell, x, h):
    cell.w.add_(1)
    return h + cell.w


def counting_in_python(cell, x, h):
    cell.count += 1
    return h / cell.count


def logging(cell, x, h):
    cell.log.append(h)
    return h


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda cell, x, h: torch.lgamma(x + h), "lacks the operation aten.lgamma, from lgamma at"),
        (lambda cell, x, h: h if x.sum() > 0 else x, "depends on a tensor's values at"),
        (lambda cell, x, h: h * x.max().item(), "depends on a tensor's values at"),
        (lambda cell, x, h: h + x[x > 0].sum(), "lacks the operation aten.index, from .* at"),
        (lambda cell, x, h: setattr(h, "data", x), "an assignment to .data at"),
        (lambda cell, x, h: h + x.data.clamp_(0, 1) * x, "clamp_ after .data, .* at"),
        (lambda cell, x, h: x.detach()[:, 0].zero_(), "zero_ after .data, .* at"),
        (lambda cell, x, h: (x * h).detach_(), "detach in place, at"),
        (lambda cell, x, h: h.requires_grad and h.register_hook(print), "gradient hook at"),
        (lambda cell, x, h: torch.no_grad()(h.__setitem__)(0, 1), "no_grad at"),
        (lambda cell, x, h: h @ x, "RuntimeError at"),
    ],
)
def test_an_error_names_the_line(step, message):
    line = f" {__file__}, line {step.__code__.co_firstlineno}"
    with pytest.raises(netrt.Error, match=message + line):
        Recurrent(Step(step))(normal(3, 2, 3), normal(2, 3))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (assigning, "changes its own 'previous'"),
        (counting, "changes its own 'w'"),
        (counting_in_python, "changes its own 'count'"),
        (logging, "changes its own 'log.0'"),
        (lambda cell, x, h: (x, x, h), r"new state as Tensor, .* got \(Tensor, Tensor, Tensor\)"),
        (lambda cell, x, h: (x.sum(0), h), "the batch as the first axis of the cell's output"),
        (lambda cell, x, h: h[:, 1:], r"state 0 as float64\[N, 3\], got float64\[N, 2\]"),
        (lambda cell, x, h: None, "a tensor or a tuple of them, got NoneType"),
    ],
)
def test_a_cell_that_is_no_step_is_refused(step, message):
    cell = Step(step, w=(3,), count=0, log=[]).double()
    before = dict(vars(cell)), cell.w.clone()
    with pytest.raises(netrt.Error, match=message):
        Recurrent(cell)(normal(3, 2, 3), normal(2, 3))
    assert vars(cell).keys() == before[0].keys()
    assert (cell.count, cell.log) == (0, [])
    assert torch.equal(cell.w, before[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": torch.zeros(3)}, r"x as a tensor of shape \[T, N, ...\], got \[3\]"),
        (
            {"x": torch.zeros(5, 2, 3)},
            "operands of one type in gru_cell .* torch.float32 and torch.float64",
        ),
        ({"state": torch.zeros(1, 2, 4)}, r"state 0 of shape \[2, ...\], got \[1, 2, 4\]"),
        ({"lengths": [1]}, r"lengths of shape \[2\], got \[1\]"),
        ({"lengths": [1.5, 2]}, "integers as lengths"),
        ({"lengths": [-1, 2]}, "length"),
        ({"mask": torch.ones(2, 5)}, r"mask of shape \[5, 2\], got \[2, 5\]"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(netrt.Error, match=message):
        gru()(**{"x": normal(5, 2, 3), **arguments})


def test_what_autograd_would_do_besides_is_refused():
    layer, x = gru(), normal(3, 2, 3)
    with pytest.raises(netrt.Error, match=r"transform of torch\.func"):
        torch.func.grad(lambda x: layer(x)[0].sum())(x)
    with pytest.raises(netrt.Error, match="cannot trace or export a Recurrent"):
        torch.export.export(layer, (x,), strict=False)
    layer.cell.register_full_backward_hook(lambda *_: None)
    with pytest.raises(netrt.Error, match="backward hooks of GRUCell"):
        layer(x)


def test_threads_may_make_the_first_call_at_once():
    layer, x, h = gru(), normal(3, 2, 3), normal(2, 4)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(layer, [x] * 3, [h] * 3))
    assert_close(results, [eager(layer.cell, x, h)] * 3)


def test_without_pytorch_the_error_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import netrt; import netrt.torch"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: netrt.torch needs PyTorch: pip install 'netrt[torch]'" in done.stderr
