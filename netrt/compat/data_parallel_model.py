"""`caffe2.python.data_parallel_model`, for programs that import it and then train on one device."""

from collections.abc import Callable
from typing import NoReturn

from netrt.errors import Error

__all__: list[str] = []


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if not name[:1].isupper():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise Error(
            f"netrt has no data_parallel_model.{name}: build the model for one device, call "
            "netrt.data_parallel(model), and start one process for each device"
        )

    return refuse
