"""A PyTorch whose private parts have changed is refused, not trusted."""

import ast
import contextlib
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import netrt
from netrt.torch import Recurrent, import_rnn, internals, kinks, layer, probes
from tests.torch.trial import Step, assert_close, eager, normal, with_gradients


@pytest.fixture
def first_use():
    for function in (layer._check_pytorch, probes.require, kinks.slope):
        function.cache_clear()


def gone(*_):
    raise AttributeError("gone")


@pytest.mark.parametrize(
    ("name", "broken", "reason"),
    [
        ("intercepting_functions", contextlib.nullcontext, "intercept autograd functions"),
        ("dispatch_functionalize", lambda function, mode: function, "trace without data"),
        ("set_stack_trace", lambda _: None, "trace without data"),
        ("was_written", lambda _: False, "trace without data"),
        ("is_view", lambda _: False, "trace without data"),
        ("is_under_func_transform", lambda: False, "notice function transforms"),
        ("tensor_tables", lambda _: [], "swap the tensors of a module"),
        ("caches_parametrizations", lambda: False, "keep fake tensors out"),
        ("forward_hooks", lambda _: {}, "find the hooks"),
        ("has_backward_hooks", gone, r"find the hooks of a module \(AttributeError: gone"),
    ],
)
def test_what_no_longer_works_is_refused(name, broken, reason, monkeypatch, first_use):
    monkeypatch.setattr(internals, name, broken)
    with pytest.raises(netrt.Error, match=f"does not work with PyTorch .*: it cannot {reason}"):
        Recurrent(nn.GRUCell(3, 4))(torch.zeros(2, 2, 3))


@pytest.mark.parametrize(
    ("name", "broken", "reason"),
    [
        ("written_arguments", lambda _: [], "record operations"),
        ("is_composite", lambda _: False, "record operations"),
        ("with_data", contextlib.nullcontext, "record operations"),
        ("version_of", lambda _: 0, "notice writes"),
        ("address_of", id, "notice writes and shared memory"),
        ("transforming_mode", lambda: None, "notice other modes"),
        ("has_saved_tensor_hooks", lambda: False, "notice other modes"),
        ("intercepting_functions", contextlib.nullcontext, "intercept autograd functions"),
    ],
)
def test_compile_probes_what_it_leans_on(name, broken, reason, monkeypatch, first_use):
    monkeypatch.setattr(internals, name, broken)
    with pytest.raises(netrt.Error, match=f"does not work with PyTorch .*: it cannot {reason}"):
        netrt.torch.compile(torch.sin)(torch.zeros(2))


def test_export_and_import_rnn_probe_too(monkeypatch, first_use, tmp_path):
    monkeypatch.setattr(internals, "forward_hooks", lambda _: {})
    with pytest.raises(netrt.Error, match="cannot find the hooks"):
        import_rnn(netrt.ModelHelper(), nn.GRU(3, 4), "x")
    with pytest.raises(netrt.Error, match="cannot find the hooks"):
        netrt.export(Recurrent(nn.GRUCell(3, 4)), tmp_path / "cell.safetensors", ["x"])


def test_a_private_name_that_has_moved_is_named(monkeypatch):
    monkeypatch.delattr("torch._decomp.get_decompositions")
    with pytest.raises(netrt.Error, match=r"does not work with PyTorch .*get_decompositions"):
        runpy.run_path(internals.__file__)


def test_the_probes_leave_the_callers_modes_and_generator_alone(first_use):
    cell, x, h = Step(lambda cell, x, h: (x * h).clamp(min=0)), normal(3, 2, 3), normal(2, 3)
    before = torch.get_rng_state()
    actual = checkpoint(Recurrent(cell), x, h, use_reentrant=False)
    assert torch.equal(torch.get_rng_state(), before)
    assert_close(with_gradients(actual, x), with_gradients(eager(cell, x, h), x))


def private_names(path):
    """Other than the file's own, Python's, and ATen's operations, whose absence fails loudly."""
    text = path.read_text(encoding="utf-8")
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("sys", "aten"):
            is_own = f"self.{node.attr}" in text or f"def {node.attr}(" in text
            names = [] if is_own else [node.attr]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = ast.unparse(node).replace(".", " ").split()
        else:
            continue
        for name in names:
            if name == "experimental" or (name.startswith("_") and not name.endswith("__")):
                yield name


def test_only_one_module_uses_private_names():
    paths = Path(internals.__file__).parent.rglob("*.py")
    users = {path.name for path in paths if set(private_names(path)) - {"_replace"}}
    assert users == {"internals.py"}
