"""What each rank of test_parallel.py runs: `python rank_program.py FUNCTION [ARGUMENT]`."""

import os
import sys
import time
from pathlib import Path

import numpy as np

import netrt
from netrt import ModelHelper, brew, core, optimizer, rnn_cell
from netrt.models.initializers import Initializer
from netrt.runtime import Workspace

BATCH, STEPS = 8, 4


def mlp(model):
    hidden = brew.affine(model, "features", "hidden", 5, 7, activation="tanh")
    return brew.fc(model, hidden, "logits", 7, 3)


def lstm(model):
    _, last, _, _ = rnn_cell.LSTM(model, "sequence", "lengths", None, 5, 6, scope="lstm")
    return brew.fc(model, model.net.Squeeze(last, dims=[0]), "logits", 6, 3)


def embedding(model):
    """Two tables with one set of indices, of which the ranks have unequal numbers."""
    tables = [
        model.create_param(name, [9, 4], Initializer("XavierFill"), "WEIGHT") for name in "uv"
    ]
    words = model.net.Add([model.net.Gather([table, "words"]) for table in tables])
    return brew.fc(model, model.net.LengthsSum([words, "lengths"]), "logits", 4, 3)


def sgd(model):
    optimizer.build_sgd(model, 0.1, momentum=0.9)


def clipped_adam(model):
    optimizer.add_weight_decay(model, 0.01)
    optimizer.build_adam(model, 0.01, max_gradient_norm=0.1, epsilon=1e-3)


# The layers, the optimizer, whether that is added first, and whether the loss is a mean.
CASES = {
    "mlp": (mlp, sgd, False, True),
    "mlp_summed": (mlp, sgd, True, False),
    "lstm": (lstm, clipped_adam, False, True),
    "embedding": (embedding, sgd, False, True),
    "embedding_late": (embedding, clipped_adam, True, False),
}


def build(layers, optimize, optimizer_first=False, average=True):
    model = ModelHelper()
    _, loss = model.net.SoftmaxWithLoss([layers(model), "labels"], ["p", "mean"])
    if not average:
        count = model.net.Cast(model.net.Size("labels"), to=core.DataType.FLOAT)
        loss = model.net.Mul([loss, model.net.StopGradient(count)], "sum")
    model.AddGradientOperators([loss])
    if optimizer_first:
        optimize(model)
    world = netrt.data_parallel(model, average=average)
    if not optimizer_first:
        optimize(model)
    workspace = Workspace(seed=world.rank)  # so that only the broadcast makes them start alike
    workspace.run(model.param_init_net)
    return model, world, workspace


def feed(workspace, step, part):
    random = np.random.default_rng(step)
    lengths = random.integers(0, 5, BATCH, np.int32)
    sentences = [random.integers(0, 9, length) for length in lengths]
    workspace.feed("lengths", lengths[part])
    workspace.feed("words", np.concatenate(sentences[part]))
    workspace.feed("features", random.standard_normal((BATCH, 5), np.float32)[part])
    workspace.feed("sequence", random.standard_normal((4, BATCH, 5), np.float32)[:, part])
    workspace.feed("labels", random.integers(0, 3, BATCH, np.int32)[part])


def train(case, steps=STEPS):
    model, world, workspace = build(*CASES[case])
    for step in range(steps):
        feed(workspace, step, world.part(BATCH))
        workspace.run(model.net)
    return {f"{case}:{param}": workspace.fetch(param) for param in model.params}


def normalized(model):
    return brew.affine(model, "features", "logits", 5, 3, batch_norm=True)


def exchanged(rank):
    """Each operator on blobs of several types, in buckets so small that there are several."""
    workspace, net = Workspace(), core.Net("exchange")
    types = ["float32", "int64", "float16", "float32", "float32", "float64"]
    shapes = [(2, 3), (3,), (), (0, 2), (5,), (2, 2)]
    names = [f"x{index}" for index in range(len(types))]
    for name, dtype, shape in zip(names, types, shapes, strict=True):
        values = np.arange(1, np.prod(shape) + 1).reshape(shape) * (1 + 2 * rank)
        workspace.feed(name, values.astype(dtype))
    workspace.feed("indices", np.arange(3 * rank, dtype=np.int32))  # none on rank 0
    workspace.feed("values", np.ones((3 * rank, 1), np.float16))
    outputs = [
        *net.Broadcast(names, [f"{name}_broadcast" for name in names], root=1, bucket_bytes=32),
        *net.Allreduce(names, [f"{name}_sum" for name in names], bucket_bytes=32),
        *net.SparseAllreduce(["indices", "values"] * 2, list("ijkl"), average=True),
    ]
    workspace.run(net)
    return {str(name): workspace.fetch(name) for name in names + outputs}


def save_results(folder):
    from threadpoolctl import threadpool_info

    model, world, workspace = build(normalized, sgd)
    feed(workspace, 0, world.part(BATCH))
    results = {"features": workspace.fetch("features"), "weight": workspace.fetch("logits_w")}
    workspace.run(model.net)
    results["running_mean"] = workspace.fetch("logits_bn_rm")
    blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    results["threads"] = [int(os.environ["NETRT_NUM_THREADS"]), *blas]
    for case in CASES:
        results |= train(case)
    np.savez(Path(folder, f"{world.rank}.npz"), **results, **exchanged(world.rank))


def fail(how):
    """Rank 1 goes wrong, and rank 0 trains on."""
    faulty = os.environ["PMI_RANK"] == "1"
    if faulty and how == "raises_early":
        raise OSError("no data on this host")
    if how == "exits_early":
        os.environ["NETRT_MPI_TIMEOUT"] = "1"
        if faulty:
            sys.exit()
    model, world, workspace = build(embedding if faulty and how == "differs" else mlp, sgd)
    if how == "stalls":
        os.environ["NETRT_MPI_TIMEOUT"] = "1"
    for step in range(STEPS):
        feed(workspace, step, world.part(BATCH))
        if faulty and step == 2:
            if how == "bad_label":
                workspace.feed("labels", np.full(BATCH // 2, 99, np.int32))
            elif how == "exits":
                sys.exit("out of patience")
            elif how == "stops":
                return
            elif how == "stalls":
                time.sleep(600)
        workspace.run(model.net)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
