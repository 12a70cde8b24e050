"""A resumed run equals an unbroken one, bit for bit."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netrt import Error, ModelHelper, Workspace, brew, core, optimizer, rnn_cell
from tests.formats.values import assert_same, every_type

STEPS, BREAK = 6, 3


def build():
    model = ModelHelper("train")
    noise = model.net.GaussianFill([], "x", shape=[3, 2, 4])
    seeded = core.DeviceOption(0, random_seed=5)
    x = model.net.Add([noise, model.net.UniformFill(noise, "jitter", device_option=seeded)], "sum")
    cell = rnn_cell.DropoutCell(
        rnn_cell.BasicRNNCell(4, 4, 0.0, False, name="rnn", activation="tanh"), 0.3, is_test=False
    )
    state = model.param_init_net.ConstantFill([], "state", shape=[1, 2, 4])
    output, _ = cell.apply_over_sequence(model, model.net.StopGradient(x, x), None, [state])
    y = brew.fc(model, brew.dropout(model, output, "dropped", is_test=False), "y", 4, 1, axis=2)
    model.AddGradientOperators([model.net.AveragedLoss(model.net.Sqr(y, "squares"), "loss")])
    optimizer.build_adam(model, 0.1, policy="step", stepsize=2, gamma=0.5)
    return model


def started(model, **options):
    ws = Workspace(**options)
    ws.run(model.param_init_net)
    ws.create_net(model.net)
    return ws


def train(ws, model, steps):
    for _ in range(steps):
        ws.nets[model.net.Name()].run()
    return {str(name): ws.fetch(name) for name in [*model.params, "loss", "jitter", "dropped"]}


def file_operator(op_type, inputs, path, **arguments):
    where = {"db": str(path), "db_type": "minidb", "absolute_path": 1}
    return core.CreateOperator(op_type, inputs, [], **where, **arguments)


def state_of(model):
    return list(dict.fromkeys(name for op in model.param_init_net.Proto().op for name in op.output))


ROUTES = {
    "methods": (lambda ws, model, path: ws.save(path), lambda ws, path: ws.load(path)),
    "operators": (
        lambda ws, model, path: ws.run(file_operator("Save", state_of(model), path)),
        lambda ws, path: ws.run(file_operator("Load", [], path, load_all=1)),
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("order", ["load last", "load first", "same workspace", "cleared"])
def test_a_resumed_run_equals_an_unbroken_one(route, order, tmp_path):
    save, load = ROUTES[route]
    ws = started(model := build(), jit="never", seed=7)
    halfway = train(ws, model, BREAK)
    save(ws, model, tmp_path / "saved")
    expected = train(ws, model, STEPS - BREAK)
    assert not np.array_equal(halfway["jitter"], expected["jitter"])

    if order != "same workspace":
        model = build()  # its net has another name now
    if order == "cleared":
        ws.clear()
    elif order != "same workspace":
        ws = started(model, jit="never") if order == "load last" else Workspace(jit="never")
    load(ws, tmp_path / "saved")
    if not ws.nets:
        ws.create_net(model.net)
    assert_same(train(ws, model, STEPS - BREAK), expected)


@pytest.mark.parametrize("first_steps", [BREAK, 40])
def test_a_resumed_net_compiles_at_the_same_run(first_steps, tmp_path, monkeypatch):
    """In the default mode, with a price that is paid between the two breaks."""
    monkeypatch.setattr("netrt.runtime.effort._COMPILE_PER_CALL", 0)
    monkeypatch.setattr("netrt.runtime.effort._COMPILE_BASE", 50_000)
    ws = started(model := build(), jit="auto")
    train(ws, model, first_steps)
    ws.save(tmp_path / "saved")
    assert (b"[null]" in (tmp_path / "saved").read_bytes()) == (first_steps > BREAK)
    expected = [train(ws, model, 1) for _ in range(40)]
    for resumed in (started(model, jit="auto"), ws):
        resumed.load(tmp_path / "saved")
        for step in expected:
            assert_same(train(resumed, model, 1), step)


def resume_in_this_process():
    ws = started(model := build())
    ws.load("saved")
    np.savez("result.npz", **train(ws, model, STEPS - BREAK))


@pytest.mark.parametrize("jit", ["never", "always"])
def test_in_a_new_process(jit, tmp_path):
    ws = started(model := build(), jit=jit)
    train(ws, model, BREAK)
    ws.save(tmp_path / "saved")
    code = "from tests.runtime.test_checkpoints import *; resume_in_this_process()"
    env = {**os.environ, "NETRT_JIT": jit, "PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)
    with np.load(tmp_path / "result.npz") as result:
        assert_same(dict(result), train(ws, model, STEPS - BREAK))


def test_the_checkpoint_operator_at_the_end_of_a_net(tmp_path):
    model = build()
    blobs = sorted(state_of(model), key=lambda name: name != "optimizer_iteration")
    model.net.Proto().op.append(file_operator("Checkpoint", blobs, tmp_path / "%d", every=BREAK))
    expected = train(started(model, jit="never"), model, STEPS)
    ws = started(model, jit="never")
    ws.run(file_operator("Load", [], tmp_path / str(BREAK), load_all=1))
    assert_same(train(ws, model, STEPS - BREAK), expected)


def draw(ws):
    ws.run(core.CreateOperator("UniformFill", [], ["drawn"], shape=[1]))
    return ws.fetch("drawn").item()


@pytest.fixture
def saved(tmp_path):
    ws = Workspace()
    ws.feed("other", [1])
    draw(ws)
    ws.save(tmp_path / "saved")
    return tmp_path / "saved"


def test_a_file_that_is_loaded_at_every_step_does_not_freeze_the_numbers(saved):
    ws, drawn = Workspace(), set()
    for _ in range(4):
        ws.run(file_operator("Load", [], saved, load_all=1))
        drawn.add(draw(ws))
    assert len(drawn) == 4


def test_loading_a_part_leaves_the_random_state(saved):
    ws, load = Workspace(), file_operator("Load", [], saved)
    load.output.append("other")
    ws.run(load)
    assert draw(ws) == draw(Workspace())


def test_workspaces_with_seeds_of_their_own_stay_apart(saved):
    members = [Workspace(seed=seed) for seed in range(3)]
    for ws in members:
        ws.load(saved)
    assert len(set(map(draw, members))) == 3


def test_all_that_can_be_saved_is(tmp_path):
    ws, fresh = Workspace(), Workspace()
    for name, value in every_type().items():
        ws.feed(name, value)
    ws.create_blob("no value")
    ws.run(core.CreateOperator("CreateScope", [], ["scope"]))
    ws.save(tmp_path / "saved")
    fresh.load(tmp_path / "saved")
    assert_same({name: fresh.fetch(name) for name in fresh.blobs}, every_type())
    for blobs, said in ((["scope"], "cannot be saved"), (["bol"], "'bool'"), ("bool", "a list")):
        with pytest.raises(Error, match=said):
            ws.save(tmp_path / "saved", blobs)


def test_a_corrupt_random_state_changes_nothing(saved):
    saved.write_bytes(saved.read_bytes().replace(b'"drawn": 1', b'"drawn":-1'))
    ws = Workspace()
    for _, load in ROUTES.values():
        with pytest.raises(Error, match=r"random state .* corrupt"):
            load(ws, saved)
    assert not ws.blobs
