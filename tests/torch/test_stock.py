import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune, rnn

import netrt
from netrt.torch import import_rnn

MODULES = {
    "lstm": lambda: nn.LSTM(3, 4),
    "deep lstm": lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True, dropout=0.5).eval(),
    "projected lstm": lambda: nn.LSTM(3, 4, 2, bias=False, bidirectional=True, proj_size=2),
    "gru": lambda: nn.GRU(3, 4, 3, bidirectional=True),
    "gru without bias": lambda: nn.GRU(3, 4, bias=False, batch_first=True),
    "tanh": lambda: nn.RNN(3, 4, 2),
    "relu": lambda: nn.RNN(3, 4, 2, nonlinearity="relu", bidirectional=True),
}

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")


def as_tuple(state):
    return state if isinstance(state, tuple) else (state,)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("kind", MODULES)
def test_results_and_gradients_equal_pytorchs(kind, ragged):
    module, x, lengths = MODULES[kind](), torch.randn(5, 5, 3), torch.tensor([2, 5, 1, 4, 5])
    y, last = module(x)
    feeds = {"x": x}
    if ragged:
        initial = tuple(map(torch.randn_like, as_tuple(last)))
        feeds |= {"lengths": lengths} | dict(zip(("h_0", "c_0"), initial, strict=False))
        packed = rnn.pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=False)
        y, last = module(packed, initial if initial[1:] else initial[0])
        y, _ = rnn.pad_packed_sequence(y, module.batch_first)
    expected = [y, *as_tuple(last)]
    sum(each.square().sum() for each in expected).backward()

    model, workspace = netrt.ModelHelper(), netrt.Workspace()
    given = ("lengths", list(feeds)[2:]) if ragged else ()
    output, states = import_rnn(model, module, "x", *given)
    gradients = model.AddGradientOperators([model.net.Sqr(y) for y in (output, *states)])
    for name, tensor in feeds.items():
        workspace.feed(name, tensor.numpy())
    workspace.run(model.param_init_net)
    workspace.run(model.net)
    for blob, tensor in zip((output, *states), expected, strict=True):
        assert_close(workspace.fetch(blob), tensor)
    assert list(map(str, model.params)) == [f"rnn/{name}" for name, _ in module.named_parameters()]
    for blob, weight in zip(model.params, module.parameters(), strict=True):
        assert_close(workspace.fetch(gradients[blob]), weight.grad)


def test_it_exports_and_streams_without_its_dropout(tmp_path):
    module, x = nn.LSTM(3, 4, 2, dropout=0.5), torch.randn(6, 2, 3)
    model, workspace = netrt.ModelHelper(), netrt.Workspace()
    output, _ = import_rnn(model, module, "x")
    assert "Dropout" in [op.type for op in model.Proto().op]
    workspace.run(model.param_init_net)
    netrt.export(model, tmp_path / "lstm.safetensors", {"x": x}, [output], workspace=workspace)
    stream = netrt.Predictor.load(tmp_path / "lstm.safetensors", jit="always").stream()
    chunks = [stream.run({"x": chunk})["rnn/output"] for chunk in x.split(3)]
    assert_close(np.concatenate(chunks), module.eval()(x)[0])


def test_errors():
    model = netrt.ModelHelper()
    with pytest.raises(netrt.Error, match=r"nn\.GRU or nn\.RNN, got LSTMCell"):
        import_rnn(model, nn.LSTMCell(3, 4), "x")
    with pytest.raises(netrt.Error, match="expected 2 initial states, got 1"):
        import_rnn(model, nn.LSTM(3, 4), "x", None, "h_0")
    import_rnn(model, nn.GRU(3, 4), "x")
    with pytest.raises(netrt.Error, match="another name"):
        import_rnn(model, nn.GRU(3, 4), "x")


REPARAMETRIZATIONS = {
    "prune": lambda module, name: prune.l1_unstructured(module, name, 0.5),
    "weight_norm": nn.utils.weight_norm,
    "spectral_norm": nn.utils.spectral_norm,
    "parametrization": parametrizations.spectral_norm,
}


@pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated")
@pytest.mark.parametrize("kind", REPARAMETRIZATIONS)
def test_a_weight_that_is_computed_is_up_to_date(kind):
    trained, module = (REPARAMETRIZATIONS[kind](nn.GRU(3, 4), "weight_hh_l0") for _ in range(2))
    module.load_state_dict(trained.state_dict())
    model, workspace, x = netrt.ModelHelper(), netrt.Workspace(), torch.randn(5, 2, 3)
    output, _ = import_rnn(model, module, "x")
    assert module.training
    torch.testing.assert_close(module.state_dict(), trained.state_dict(), rtol=0, atol=0)
    workspace.feed("x", x.numpy())
    workspace.run(model.param_init_net)
    workspace.run(model.net)
    assert_close(workspace.fetch(output), trained.eval()(x)[0])


class Residual(nn.GRU):
    def forward(self, x):
        return x + super().forward(x)[0]


class Zeroed(nn.GRU):
    def reset_parameters(self):
        for weight in self.parameters():
            nn.init.zeros_(weight)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda module: setattr(module, "__class__", Residual), "Residual overrides forward"),
        (lambda module: setattr(module, "forward", print), "Zeroed overrides forward"),
        (lambda module: module.register_forward_pre_hook(print), "forward hook print of Zeroed"),
        (lambda module: module.register_forward_hook(print), "forward hook print of Zeroed"),
        (lambda module: module.register_full_backward_hook(print), "backward hooks of Zeroed"),
    ],
)
def test_a_module_that_does_more_than_the_stock_layer_is_refused(change, message):
    module = Zeroed(3, 3)
    import_rnn(netrt.ModelHelper(), module, "x")
    change(module)
    with pytest.raises(netrt.Error, match=message):
        import_rnn(netrt.ModelHelper(), module, "x")


def test_a_hook_on_all_modules_is_refused():
    with (
        nn.modules.module.register_module_forward_hook(lambda *_: None),
        pytest.raises(netrt.Error, match="registered for all modules"),
    ):
        import_rnn(netrt.ModelHelper(), nn.GRU(3, 4), "x")
