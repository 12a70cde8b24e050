"""The blobs that operators see while they are traced."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netrt.devices.device import HOST, Device, device_of
from netrt.errors import Error
from netrt.ir.pytree import flatten, unflatten
from netrt.ir.tracing.trace import NewInput
from netrt.operators.definition import free_blobs
from netrt.runtime.blobs import device_of_blob
from netrt.runtime.calls import Call


class TracedBlobs(dict[Any, Any]):
    """A blob becomes an input of the graph when it is first read."""

    get = Mapping.get  # type: ignore[assignment]  # dict's own does not ask `__missing__`

    def __init__(
        self, values: Mapping[str | int, Any], new_input: NewInput, device: Device
    ) -> None:
        self._values, self._new_input, self._device = values, new_input, device
        self.read: list[str | int] = []
        self._written: set[str] = set()

    def check_devices(self, call: Call) -> None:
        """A traced array is nowhere, so this stands in for the interpreter's check of each call."""
        for name in free_blobs([call.op]) if self._device != HOST else ():
            outer = None if name in self._written else self._values.get(name)
            if device_of_blob(outer) == HOST and not call.takes_from_elsewhere(name):
                raise Error(f"it runs on {self._device}, but {name!r} is on {HOST}")
        self._written.update(call.written)

    def __missing__(self, name: str | int) -> Any:
        value = self._values[name]
        arrays: list[Any] = flatten([value])
        for array in (array for array in arrays if type(array) is not np.ndarray):
            if self._device == HOST or device_of(array) != self._device:
                raise Error(f"the blob {name!r} is not in the memory of {self._device}")
        inputs: list[Any] = [self._new_input((name, i), array) for i, array in enumerate(arrays)]
        # Code may not depend on what an opaque blob holds, so it does not get to see that.
        self[name] = unflatten([value], iter(inputs))[0] if arrays or value is None else object()
        self.read.append(name)
        return self[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._values

    def __iter__(self) -> Iterator[str]:
        return (
            name for name in dict.fromkeys([*self.keys(), *self._values]) if isinstance(name, str)
        )
