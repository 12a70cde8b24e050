"""What the environment tells of the program that started this process."""

import os

from netrt.errors import Error

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


def mpi_size() -> int | None:
    """How many ranks an MPI launcher says that it started."""
    return next(filter(None, map(_count, _SIZE_VARIABLES)), None)


def speaks_pmix() -> bool:
    return "PMIX_RANK" in os.environ and not _count("PMI_SIZE")


def may_have_started_ranks() -> bool:
    """It raises if several processes were started in a way that MPI knows nothing of."""
    processes = _count("WORLD_SIZE") if "RANK" in os.environ else 0
    if processes > 1 and "TORCHELASTIC_RUN_ID" in os.environ:  # even within an MPI job
        raise _each_alone("torchrun", processes)
    if size := mpi_size():
        return size > 1
    if speaks_pmix():  # which leaves it to MPI to tell the size
        return True
    if processes > 1:
        raise _each_alone("a launcher that sets RANK and WORLD_SIZE", processes)
    # Not SLURM_NTASKS, which the one process of a batch script has too.
    if (tasks := _count("SLURM_STEP_NUM_TASKS")) > 1:
        raise _each_alone("srun", tasks, "`srun --mpi=pmi2 python ...` or ")
    return False


def check_library(vendor: str, description: str) -> None:
    """Refuse an MPI library that would abort the process as it starts under PMIx."""
    if vendor == "MPICH" and "pmix" not in description.lower():
        is_open_mpi = _count("OMPI_COMM_WORLD_SIZE")
        launcher = "Open MPI's launcher" if is_open_mpi else "a launcher that speaks PMIx"
        raise Error(
            f"this program was started by {launcher}, but mpi4py loads an MPICH without PMIx: "
            "start it with MPICH's mpiexec (the extra 'mpi' puts one beside python) or "
            "`srun --mpi=pmi2`, or `pip uninstall mpich` so that mpi4py loads the launcher's MPI"
        )


def _each_alone(launcher: str, count: int, other_way: str = "") -> Error:
    return Error(
        f"{launcher} started {count} processes without MPI, so each would train alone as rank 0: "
        f"start the job with {other_way}`mpiexec -n {count} python ...`"
    )


def _count(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
