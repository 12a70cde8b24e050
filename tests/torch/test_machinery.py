"""PyTorch's own machinery works with a layer, or is refused with the true cause."""

import contextlib
import copy

import pytest
import torch
from torch import distributions, nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, parametrize

import netrt
from netrt.torch import Recurrent
from tests.torch.trial import Step, assert_close, assert_like_eager, eager, normal, with_gradients


def rnn_cell():
    return nn.RNNCell(3, 4).double()


# parametrize.cached()


@pytest.mark.parametrize("read_first", [False, True])
@pytest.mark.parametrize("kind", [parametrizations.weight_norm, parametrizations.orthogonal])
def test_a_cached_parametrization_trains(kind, read_first):
    cell, x = copy.deepcopy(kind(rnn_cell(), "weight_hh")), normal(3, 2, 3)
    layer, optimizer = Recurrent(cell), torch.optim.SGD(cell.parameters(), 0.1)
    for _ in range(2):
        results = []
        for run in (layer, lambda x: eager(cell, x)):
            with parametrize.cached():
                penalty = cell.weight_hh.abs().mean() if read_first else 0
                results.append(with_gradients(run(x)[0] + penalty, list(cell.parameters())))
                assert type(cell.weight_hh) is torch.Tensor
        assert_close(*results)
        assert_like_eager(layer, x)
        layer(x)[0].sum().backward()
        optimizer.step()


def test_weight_dropout_has_one_mask_only_while_it_is_cached():
    cell, x, h = rnn_cell(), normal(3, 2, 3), normal(2, 4)
    parametrize.register_parametrization(cell, "weight_hh", nn.Dropout(0.5))
    layer = Recurrent(cell)
    assert_like_eager(layer, x, h)
    with parametrize.cached():
        assert_close(layer(x, h), eager(cell, x, h))
    assert_like_eager(layer, x, h)


@pytest.mark.parametrize("around", [parametrize.cached, contextlib.nullcontext])
def test_spectral_norm_makes_one_power_iteration_in_each_call(around):
    cell, x = parametrizations.spectral_norm(rnn_cell(), "weight_hh"), normal(3, 2, 3)
    twin = copy.deepcopy(cell)
    with around():
        actual = with_gradients(Recurrent(cell)(x), list(cell.parameters()))
    with parametrize.cached():
        expected = with_gradients(eager(twin, x), list(twin.parameters()))
    assert_close(actual, expected)
    assert_close(list(cell.buffers()), list(twin.buffers()))


def test_a_cached_parametrization_outside_the_cell_is_refused():
    outside = parametrizations.weight_norm(nn.Linear(3, 3).double())
    with parametrize.cached():
        weight = outside.weight
        with pytest.raises(netrt.Error, match="module that is not part of it"):
            Recurrent(Step(lambda cell, x, h: outside(h)))(normal(3, 2, 3), normal(2, 3))
        assert outside.weight is weight


# Forward-mode derivatives


def dual(x):
    return forward_ad.make_dual(x, torch.ones_like(x))


# PyTorch's first dual tensor loads TorchScript, which it has deprecated.
uses_duals = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


@uses_duals
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # PyTorch hides it, unless it is an error
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("which", ["x", "h", "attribute", "derived", "captured"])
def test_a_tangent_is_refused(which, mode):
    given = {name: normal(2, 3) for name in ("h", "attribute", "derived", "captured")}
    given["x"] = normal(3, 2, 3)
    with forward_ad.dual_level(), mode():
        given[which] = dual(given[which])
        cell = Step(
            lambda cell, x, h: x * cell.attribute + h * cell.derived.exp() + given["captured"],
            attribute=given["attribute"],
            derived=given["derived"],
        )
        with pytest.raises(netrt.Error, match="no forward-mode derivatives"):
            Recurrent(cell)(given["x"], given["h"])


@uses_duals
def test_a_tangent_that_arrives_in_the_backward_pass_is_refused():
    x = normal(3, 2, 3)
    with forward_ad.dual_level():
        y, _ = Recurrent(rnn_cell())(x)
        with pytest.raises(netrt.Error, match="'output_grad' has a tangent"):
            torch.autograd.grad(y, x, dual(torch.ones_like(y)))


# Layouts


@pytest.mark.filterwarnings("ignore:.*(prototype stage|beta state)")
@pytest.mark.parametrize("which", ["x", "state", "mask", "w"])
@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (torch.Tensor.to_sparse, "layout torch.sparse_coo"),
        (torch.Tensor.to_sparse_csr, "layout torch.sparse_csr"),
        (lambda x: torch.nested.nested_tensor(list(x)), "nested tensor"),
        (lambda x: torch.nested.nested_tensor(list(x), layout=torch.jagged), "nested tensor"),
    ],
)
def test_other_layouts_are_refused(convert, cause, which):
    given = {name: torch.ones(2, 2) for name in ("state", "mask", "w")} | {"x": torch.ones(2, 2, 2)}
    given[which] = convert(given[which])
    layer = Recurrent(Step(lambda cell, x, h: x + h @ cell.w, w=given.pop("w")))
    with pytest.raises(netrt.Error, match=f"cannot read '(cell.)?{which}.*{cause}"):
        layer(**given)


def test_a_sparse_gradient_may_arrive():
    cell, x, ids = rnn_cell(), normal(3, 2, 3), torch.tensor([1])
    actual = nn.functional.embedding(ids, Recurrent(cell)(x)[1], sparse=True)
    assert_close(with_gradients(actual, x), with_gradients(eager(cell, x)[1][ids], x))


# Distributions


def test_a_distribution_that_validates_its_arguments():
    def step(cell, x, h):
        normal = distributions.Normal(x, h.sigmoid(), validate_args=True)
        return normal.rsample() + normal.log_prob(h).tanh()

    assert_like_eager(Recurrent(Step(step)), normal(3, 2, 3), normal(2, 3))


def test_a_distribution_that_reads_values_is_named():
    def step(validate):
        return lambda cell, x, h: distributions.Geometric(x.sigmoid(), validate_args=validate).mean

    x, h = normal(3, 2, 3), normal(2, 3)
    with pytest.raises(netrt.Error, match=r"distributions\.geometric reads .* validate_args=False"):
        Recurrent(Step(step(True)))(x, h)
    assert_like_eager(Recurrent(Step(step(False))), x, h)


# Hooks on all modules


def test_hooks_on_all_modules():
    layer, x, h = Recurrent(rnn_cell()), normal(3, 2, 3), normal(2, 4)
    layer(x, h)
    hooks = nn.modules.module
    with hooks.register_module_forward_hook(lambda m, _, y: 2 * y if m is layer.cell else y):
        assert_like_eager(layer, x, h)
    assert_like_eager(layer, x, h)
    with (
        hooks.register_module_full_backward_pre_hook(lambda *_: None),
        pytest.raises(netrt.Error, match="backward hooks of all modules"),
    ):
        layer.forward(x, h)


def test_a_backward_hook_that_is_added_after_the_first_call_is_refused():
    layer, x = Recurrent(rnn_cell()), normal(3, 2, 3)
    layer(x)
    layer.cell.register_full_backward_pre_hook(lambda *_: None)
    with pytest.raises(netrt.Error, match="backward hooks of RNNCell"):
        layer(x)
