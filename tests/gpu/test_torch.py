"""`netrt.torch.compile` on a GPU.

Without one, tensors on the CPU pass for the fake's: all runs but PyTorch's side of DLPack.
"""

import copy
from types import SimpleNamespace

import pytest

from netrt.devices.device import Device
from tests.gpu.fake import traffic
from tests.gpu.fake.array import adopt

torch = pytest.importorskip("torch")

import netrt.torch  # noqa: E402
from netrt.torch import tensors  # noqa: E402
from netrt.torch.decompositions import DECOMPOSITIONS  # noqa: E402
from netrt.torch.replay import replays, segments  # noqa: E402

STREAM = 0x5000


@pytest.fixture
def device(cupy, hardware, monkeypatch):
    if hardware:
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch is not built for CUDA")
        return "cuda"

    def to_array(x):
        assert cupy.cuda.get_current_stream().ptr == STREAM
        return adopt(x.numpy(force=True))

    def to_tensor(x, copy):
        assert cupy.cuda.get_current_stream().ptr == STREAM
        return torch.from_numpy((x.copy() if copy else x)._host)

    monkeypatch.setattr(replays, "device_named", lambda device: Device(0))
    monkeypatch.setattr(segments, "to_array", to_array)
    monkeypatch.setattr(tensors, "_to_tensor", to_tensor)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=STREAM))
    monkeypatch.setattr(torch.cuda, "default_generators", (torch.default_generator,))
    return "cpu"


class Tagger(torch.nn.Module):
    def __init__(self, cell, dropout=0.0):
        super().__init__()
        self.cell, self.dropout = cell(3, 8), torch.nn.Dropout(dropout)

    def forward(self, x):
        state, rows = None, []
        for row in self.dropout(x):
            state = self.cell(row, state)
            rows.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(rows)


def step(model, x):
    torch.manual_seed(1)
    y = model(x)
    return [y, *torch.autograd.grad(y.square().sum(), [*model.parameters()])]


def assert_as_eager(model, device, **options):
    compiled = netrt.torch.compile(copy.deepcopy(model.to(device)), **options)
    for steps in 12, 12, 15, 15:
        x = torch.randn(steps, 2, 3, device=device)
        torch.testing.assert_close(step(compiled, x), step(model, x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cell", [torch.nn.LSTMCell, torch.nn.GRUCell])
def test_training_gives_eagers_results(device, cell):
    assert_as_eager(Tagger(cell), device, fullgraph=True)


def test_pytorch_draws_the_random_numbers(device):
    assert_as_eager(Tagger(torch.nn.GRUCell, dropout=0.5), device)
    model = netrt.torch.compile(Tagger(torch.nn.GRUCell, 0.5).to(device), fullgraph=True)
    with pytest.raises(netrt.Error, match="only PyTorch can draw"):
        model(torch.ones(12, 2, 3, device=device))


def test_the_host_waits_only_for_a_check(fake_cupy, device):
    def total(x, checked):
        h = x[0]
        for row in x:
            h = torch.tanh(h + row)
            assert not checked or h.max() <= 1
        return h

    compiled, x = netrt.torch.compile(total, fullgraph=True), torch.ones(9, 4, requires_grad=True)
    for checked in False, True:
        for _ in range(3):
            with traffic() as during:
                compiled(x, checked).sum().backward()
        assert (during["sync"], during["download"]) == (checked, checked)


def test_tensors_on_two_devices_leave_the_call_eager(device, monkeypatch):
    def twice(x):
        return (x * 2).to(other)

    other = "cpu" if device == "cuda" else "meta"
    if other == "meta":
        monkeypatch.setattr(replays, "device_named", lambda x: Device(x.type == "cpu" or None))
    with pytest.raises(netrt.Error, match="it has tensors on cpu and cuda"):
        netrt.torch.compile(twice, fullgraph=True)(torch.ones(2, device=device))


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_the_fused_cells_of_cuda_are_the_cells(name):
    cell = getattr(torch.nn, f"{name.upper()}Cell")(3, 4)
    x, h, c = torch.randn(2, 3), torch.randn(2, 4), torch.randn(2, 4)
    fused = getattr(torch.ops.aten, f"_thnn_fused_{name}_cell").default
    state, expected = (c, cell(x, (h, c))) if name == "lstm" else (h, (cell(x, h),))
    arguments = x @ cell.weight_ih.T, h @ cell.weight_hh.T, state, cell.bias_ih, cell.bias_hh
    torch.testing.assert_close(DECOMPOSITIONS[fused](*arguments)[:-1], expected)
