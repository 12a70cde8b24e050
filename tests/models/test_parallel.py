import os
import subprocess
import sys

import numpy as np
import pytest

import netrt
from netrt import Error, ModelHelper
from netrt.devices.cores import allowance
from netrt.devices.ranks import job
from netrt.models.parallel import World
from tests.models import rank_program
from tests.models.launch import launch

PROGRAM = rank_program.__file__


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each of two ranks saved."""
    folder = tmp_path_factory.mktemp("ranks")
    limits = ["NETRT_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"]
    finished = launch(2, PROGRAM, "save_results", folder, **dict.fromkeys(limits))
    assert finished.returncode == 0, finished.stderr
    results = []
    for rank in range(2):
        with np.load(folder / f"{rank}.npz") as saved:
            results.append(dict(saved))
    return results


@pytest.mark.parametrize("case", rank_program.CASES)
def test_two_ranks_on_half_batches_equal_one_on_the_whole(ranks, case):
    start = rank_program.train(case, steps=0)
    for name, expected in rank_program.train(case).items():
        assert np.abs(expected - start[name]).max() > 1e-4
        np.testing.assert_array_equal(ranks[0][name], ranks[1][name])
        np.testing.assert_allclose(ranks[0][name], expected, rtol=1e-5, atol=1e-6)


def test_running_statistics_are_those_of_all_ranks(ranks):
    products = np.concatenate([rank["features"] @ rank["weight"].T for rank in ranks])
    for rank in ranks:
        np.testing.assert_allclose(rank["running_mean"], 0.1 * products.mean(0), atol=1e-6)


def test_buckets_keep_each_blobs_shape_and_type(ranks):
    for rank in ranks:
        for name in (f"x{index}" for index in range(6)):
            first, second = (each[name] for each in ranks)
            np.testing.assert_array_equal(rank[f"{name}_broadcast"], second, strict=True)
            np.testing.assert_array_equal(rank[f"{name}_sum"], first + second, strict=True)
        for indices, values in ("ij", "kl"):
            np.testing.assert_array_equal(rank[indices], np.int32([0, 1, 2]), strict=True)
            np.testing.assert_array_equal(rank[values], np.float16([[0.5]] * 3), strict=True)


def test_ranks_on_one_host_share_its_cores(ranks):
    cores = min([len(allowance().cores), *allowance().quotas.values()])
    for rank in ranks:
        assert set(rank["threads"]) == {max(cores // 2, 1)}


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("bad_label", "SoftmaxWithLoss"),
        ("raises_early", "OSError: no data on this host"),
        ("exits", "out of patience"),
        ("stops", "rank 1 has ended"),
        ("differs", "other shapes or types"),
        ("stalls", "has waited 1 s"),
        ("exits_early", "_wait_for_all_ranks_to_start"),
    ],
)
def test_a_rank_that_fails_ends_the_job_with_its_message(how, message):
    finished = launch(2, PROGRAM, "fail", how)
    assert finished.returncode != 0
    assert message in finished.stderr
    assert "timed out" not in (finished.stdout + finished.stderr).lower()


WITHOUT_MPI4PY = (
    "import runpy, sys; sys.modules['mpi4py'] = None; "
    f"print(sorted(runpy.run_path({PROGRAM!r})['train']('mlp')))"
)


def test_one_rank_needs_no_mpi4py():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_MPI4PY], text=True)
    assert "mlp:hidden_w" in printed


def test_several_ranks_do():
    finished = launch(2, "-c", WITHOUT_MPI4PY)
    assert finished.returncode != 0
    assert "its extra 'mpi'" in finished.stderr


def test_a_launcher_that_speaks_pmix_is_refused_before_mpich_aborts():
    program = "from netrt.devices.ranks import job; job()"
    environment = os.environ | {"PMIX_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert "started by Open MPI's launcher" in done.stderr


def test_under_torchrun_no_process_trains_alone(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "none", "RANK": "1", "WORLD_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)
    job.cache_clear()
    with pytest.raises(Error, match=r"torchrun started 4 .* `mpiexec -n 4"):
        rank_program.build(rank_program.mlp, rank_program.sgd)


def test_all_gradients_travel_in_two_operators():
    model, world, _ = rank_program.build(rank_program.embedding, rank_program.sgd)
    exchanges = {op.type: op.input for op in model.Proto().op if "Allreduce" in op.type}
    assert world == (0, 1)
    assert exchanges["Allreduce"] == ["logits_w_grad", "logits_b_grad"]
    assert exchanges["SparseAllreduce"][::2] == ["words", "words"]
    assert [op.input for op in model.InitProto().op if op.type == "Broadcast"] == [model.params]


def test_the_parts_of_a_batch_cover_it():
    parts = [range(10)[World(rank, 3).part(10)] for rank in range(3)]
    assert parts == [range(3), range(3, 6), range(6, 10)]


def test_it_comes_once_and_after_the_gradients():
    with pytest.raises(Error, match="call AddGradientOperators first"):
        netrt.data_parallel(ModelHelper())
    with pytest.raises(Error, match="data-parallel already"):
        netrt.data_parallel(rank_program.build(rank_program.mlp, rank_program.sgd)[0])
