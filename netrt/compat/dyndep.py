"""`caffe2.python.dyndep`. A library of operators links against Caffe2, so netrt cannot load one."""

import warnings
from pathlib import Path

from netrt.formats.atomic import PathLike

__all__ = ["GetImportedOpsLibraries", "InitOpsLibrary"]


def InitOpsLibrary(name: PathLike, trigger_lazy: bool = True) -> None:
    """Warn if the library exists. Most names are targets of a build system, which Caffe2 skips."""
    if Path(name).is_file():
        warnings.warn(
            f"netrt cannot load the operators in {str(name)!r}; "
            "write those that it lacks with netrt.operators.operator",
            stacklevel=2,
        )


def GetImportedOpsLibraries() -> set[str]:
    return set()
