"""Starting real ranks on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DEADLINE = 120  # only a hang comes near it


def launch(ranks, *arguments, **variables):
    """Run Python with these arguments on each rank. A variable that is None is unset."""
    if os.name != "posix":
        pytest.skip("needs POSIX: the launcher of MPICH")
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=search)
    assert mpiexec, "these tests need the extra `mpi`"
    # The launcher's own limit ends the ranks too, which killing it from here might not.
    environment = {**os.environ, "MPIEXEC_TIMEOUT": str(DEADLINE), **variables}
    return subprocess.run(
        [mpiexec, "-n", str(ranks), sys.executable, *map(str, arguments)],
        env={name: value for name, value in environment.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * DEADLINE,
    )
