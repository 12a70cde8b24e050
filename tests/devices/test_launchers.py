import os

import pytest

from netrt import Error
from netrt.devices import launchers

TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": "0", "WORLD_SIZE": "2"}
BATCH_SCRIPT = {"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}
SRUN = BATCH_SCRIPT | {"SLURM_STEP_NUM_TASKS": "2"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, False),
        ({"WORLD_SIZE": "2"}, False),
        (BATCH_SCRIPT, False),
        (TORCHRUN | {"WORLD_SIZE": "1"}, False),
        (SRUN | {"PMI_SIZE": "1"}, False),
        ({"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0"}, False),
        (SRUN | {"PMI_SIZE": "2"}, True),
        (SRUN | {"PMIX_RANK": "1"}, True),
        ({"PMI_SIZE": "2", "RANK": "0", "WORLD_SIZE": "2"}, True),
    ],
)
def test_whether_there_is_a_job_to_join(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    assert launchers.may_have_started_ranks() == expected


@pytest.mark.parametrize(
    ("environment", "said"),
    [
        (TORCHRUN, "torchrun started 2"),
        (TORCHRUN | {"PMI_SIZE": "1"}, "torchrun started 2"),
        ({"RANK": "1", "WORLD_SIZE": "2"}, "RANK and WORLD_SIZE"),
        (SRUN, "srun --mpi=pmi2"),
    ],
)
def test_processes_that_would_each_be_rank_0(environment, said, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    with pytest.raises(Error, match=f"{said}.*mpiexec -n 2"):
        launchers.may_have_started_ranks()


def test_only_an_mpich_without_pmix_is_refused():
    launchers.check_library("Open MPI", "Open MPI v5.0.8")
    launchers.check_library("MPICH", "MPICH configure: --with-pmix=/usr")
    with pytest.raises(Error, match="MPICH's mpiexec"):
        launchers.check_library("MPICH", "MPICH configure: --with-pm=hydra:gforker")
