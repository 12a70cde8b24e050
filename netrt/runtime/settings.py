"""How nets are run, where the caller leaves that to the environment."""

import os
from typing import Literal, TypeAlias, get_args

from netrt.errors import Error

JitMode: TypeAlias = Literal["never", "auto", "always", "all"]


def jit_mode(choice: str | None) -> str:
    mode = choice or os.environ.get("NETRT_JIT") or "auto"
    if mode not in get_args(JitMode):
        raise Error(f"expected NETRT_JIT or jit as one of {get_args(JitMode)}, got {mode!r}")
    return mode


def checks_finite(choice: bool | None) -> bool:
    if choice is not None:
        return choice
    setting = os.environ.get("NETRT_CHECK_FINITE") or "0"
    if setting not in ("0", "1"):
        raise Error(f"expected NETRT_CHECK_FINITE as 0 or 1, got {setting!r}")
    return setting == "1"
