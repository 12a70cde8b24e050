"""The processes that `mpiexec` started, and the exchange of arrays between them.

MPI waits for ever for a rank that never calls. So each exchange begins with a roll call, which a
rank that ends answers too, and every wait has a limit.
"""

import atexit
import faulthandler
import functools
import os
import signal
import sys
import time
import zlib
from types import TracebackType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netrt.devices import launchers
from netrt.devices.cores import allowance
from netrt.errors import Error

HostArray: TypeAlias = NDArray[Any]

_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_DEFAULT_TIMEOUT = 1800
_EAGER_SECONDS = 0.01  # after which a waiting rank sleeps between looks, and frees its core
_ENDED = -1


@functools.cache
def job() -> "Job | None":
    """This process's job, which the first call joins; None if it is the only rank."""
    return Job() if launchers.may_have_started_ranks() else None


class Job:
    """All ranks must call the same methods in the same order."""

    def __init__(self) -> None:
        self._mpi = _wait_for_all_ranks_to_start()
        self._comm = self._mpi.COMM_WORLD.Dup()  # apart from the program's own messages
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()
        if self.size < (launched := launchers.mpi_size() or 1):
            raise Error(
                f"mpiexec started {launched} ranks, but MPI sees {self.size}: "
                "use the mpiexec of the MPI library that mpi4py loads"
            )
        self._process = os.getpid()
        self._failure: str | None = None
        self._share_cores()
        end_job_on_uncaught_error()
        atexit.register(self._leave)

    def roll_call(self, purpose: str, count: int = 0) -> list[int]:
        """Check that all ranks have come for the same `purpose`, and return each one's `count`."""
        if self._failure is None:
            code = zlib.crc32(purpose.encode())
            codes, counts = self._answers(code, count).T.tolist()
            for rank, other in enumerate(codes):
                if other == _ENDED:
                    self._failure = f"rank {rank} has ended, but rank {self.rank} needs it here"
                elif other != code:
                    self._failure = (
                        f"rank {rank} came with another operator, or other shapes or types, "
                        f"than rank {self.rank}"
                    )
        if self._failure is not None:
            raise Error(self._failure)
        return list(counts)

    def broadcast(self, buffer: HostArray, root: int) -> None:
        self._comm.Bcast(buffer.view(np.uint8), root)

    def add_up(self, buffer: HostArray) -> None:
        self._comm.Allreduce(self._mpi.IN_PLACE, buffer, self._mpi.SUM)

    def gather(self, part: HostArray, sizes: list[int]) -> list[HostArray]:
        """Each rank's bytes, of which it has as many as `sizes` says."""
        whole = np.empty(sum(sizes), np.uint8)
        self._comm.Allgatherv(part, (whole, sizes))
        return np.split(whole, np.cumsum(sizes)[:-1])

    def _answers(self, code: int, count: int, patient: bool = False) -> HostArray:
        # Kept on the job: after a timeout MPI may still write to them.
        self._buffers = np.array([code, count], np.int64), np.empty((self.size, 2), np.int64)
        request, start = self._comm.Iallgather(*self._buffers), time.monotonic()
        while not request.Test():
            waited = time.monotonic() - start
            if waited < _EAGER_SECONDS:
                continue
            if waited > _timeout() and not patient:
                self._failure = (
                    f"rank {self.rank} has waited {_timeout():g} s for the others "
                    "(NETRT_MPI_TIMEOUT sets the limit)"
                )
                raise Error(self._failure)
            time.sleep(min(waited / 100, 0.01))
        return self._buffers[1]

    def _leave(self) -> None:
        """The last roll call. Another rank may take its time to come, say to save the model."""
        if os.getpid() != self._process or self._mpi.Is_finalized():
            return
        if self._failure is not None:  # the program caught the error
            _end_job(f"netrt: {self._failure}")
        if (self._answers(_ENDED, 0, patient=True)[:, 0] != _ENDED).any():
            _end_job(f"netrt: rank {self.rank} has ended, but others still need it")

    def _share_cores(self) -> None:
        """Give this rank its share of the cores that it may use, unless the user has chosen."""
        from threadpoolctl import threadpool_limits

        own, host = allowance(), self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        share = own.share(host.allgather(own))
        host.Free()
        if not os.environ.get("NETRT_NUM_THREADS"):
            os.environ["NETRT_NUM_THREADS"] = str(share)
        if not any(os.environ.get(name) for name in _BLAS_VARIABLES):
            threadpool_limits(share, "blas")


def _timeout() -> float:
    text = os.environ.get("NETRT_MPI_TIMEOUT") or str(_DEFAULT_TIMEOUT)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise Error(f"expected a positive number of seconds in NETRT_MPI_TIMEOUT, got {text!r}")
    return float(text)


def _wait_for_all_ranks_to_start() -> Any:
    # MPI starts with the GIL held, so only faulthandler's thread can end this wait. It prints the
    # stack, in which this function's name says what happened.
    faulthandler.dump_traceback_later(_timeout(), exit=True, file=2)
    try:
        import threadpoolctl  # noqa: F401

        return _started_mpi()
    except ImportError as error:
        raise Error(
            f"this program was started as one of several ranks, but: {error}; "
            "install netrt with its extra 'mpi'"
        ) from None
    finally:
        faulthandler.cancel_dump_traceback_later()


def _started_mpi() -> Any:
    import mpi4py

    must_check = launchers.speaks_pmix() and "mpi4py.MPI" not in sys.modules
    if must_check:
        mpi4py.rc(initialize=False, finalize=True)
    from mpi4py import MPI

    if must_check:
        launchers.check_library(MPI.get_vendor()[0], MPI.Get_library_version())
        MPI.Init_thread(getattr(MPI, f"THREAD_{mpi4py.rc.thread_level.upper()}"))
    return MPI


@functools.cache
def end_job_on_uncaught_error() -> None:
    """After an uncaught exception's report, end the other ranks too."""
    report = sys.excepthook

    def report_and_end(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        report(kind, error, traceback)
        rank = os.environ.get("PMI_RANK") or os.environ.get("PMIX_RANK", "?")
        _end_job(f"netrt: rank {rank} has failed, which ends the job")

    sys.excepthook = report_and_end


def _end_job(message: str) -> None:
    try:
        print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(0.2)  # for the launcher to pass on what the ranks have printed
    finally:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(1)
        # Before MPI has started, MPICH's launcher heeds a death by signal but not an exit status.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


# A rank can fail before it joins, while the others wait for it to.
if (launchers.mpi_size() or 1) > 1:
    end_job_on_uncaught_error()
