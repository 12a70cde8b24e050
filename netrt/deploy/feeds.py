"""What passes between a caller and a deployed net: neither may change the other's memory."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netrt.deploy.model import Model, TensorType
from netrt.devices.device import HOST, Device, device_of, gpu_arrays
from netrt.errors import Error, did_you_mean
from netrt.ir.pytree import is_array
from netrt.runtime.blobs import (
    DLPACK_GPUS,
    KIND_OF_ARRAY,
    as_array,
    blob_name,
    check_room,
    checked_copy,
)

_SMALL_BYTES = 1 << 14  # copying these is quicker than finding out whether it is needed


class Feeder:
    """Turns a caller's inputs into blobs of the types, and on the devices, that a model expects."""

    def __init__(
        self,
        inputs: Mapping[str, Device],
        dtypes: Mapping[str, np.dtype[Any]] | None = None,
        precision: np.dtype[Any] | None = None,
        devices: Iterable[Device] = (),
        check_shape: Callable[[str, Any], None] | None = None,
    ) -> None:
        """`precision` is that of the weights, for the inputs whose types are not known."""
        self._inputs, self._dtypes, self._precision = inputs, dtypes or {}, precision
        self._gpus = {device.gpu for device in (*devices, *inputs.values()) if device != HOST}
        self._check_shape = check_shape
        self._ready = {
            name: dtype
            for name, dtype in self._dtypes.items()
            if self._inputs.get(name) == HOST and not dtype.hasobject
        }

    def check(self, blobs: Mapping[str, Any], needed: Iterable[str], shapes: bool = True) -> None:
        """That these inputs are among the blobs, in the shapes that the model declares."""
        if missing := [repr(name) for name in needed if name not in blobs and name in self._inputs]:
            raise Error(f"no value was given for the input {', '.join(missing)}")
        for name, x in blobs.items():
            if not is_array(x) or x.dtype.hasobject:
                raise Error(f"expected numbers as the input {name!r}, got a string")
            if shapes and self._check_shape:
                self._check_shape(name, x)

    def blobs(self, feeds: Mapping[Any, object]) -> dict[str, Any]:
        try:
            items = feeds.items()
        except AttributeError:
            kind = type(feeds).__name__
            raise Error(f"expected a dict of the inputs {self._listed()}, got a {kind}") from None
        blobs = {}
        for name, value in items:
            if (
                type(value) is np.ndarray
                and value.dtype is self._ready.get(name)
                and value.nbytes < _SMALL_BYTES
            ):
                blobs[name] = value.copy()
            else:
                blobs[blob_name(name)] = self._blob(blob_name(name), value)
        return blobs

    def copies(self, feeds: Mapping[Any, object]) -> dict[str, Any]:
        """Blobs that outlive the call."""
        blobs = self.blobs(feeds).items()
        copies = {name: frozen(name, _copied(name, x), self._inputs[name]) for name, x in blobs}
        self._wait()
        return copies

    def outputs(
        self, names: Sequence[str], values: Sequence[Any], feeds: Mapping[Any, object]
    ) -> dict[str, Any]:
        """They stay on a GPU only if some input came from one."""
        if self._gpus and any(map(_is_on_gpu, feeds.values())):
            self._wait()
        elif self._gpus:
            values = [as_array(*pair, HOST) for pair in zip(names, values, strict=False)]
        return dict(zip(names, values))  # noqa: B905 (a keyword slows zip down)

    def _wait(self) -> None:
        """The caller may write to an input, or free it, at once and on another stream."""
        for gpu in self._gpus:
            gpu_arrays(gpu).wait()

    def _blob(self, name: str, value: object) -> Any:
        if name not in self._inputs:
            raise Error(
                f"the model has no input {name!r}{did_you_mean(name, self._inputs)} "
                f"(its inputs are {self._listed()})"
            )
        if type(value) is np.ndarray and name in self._ready and self._ready[name].kind == "u":
            return self._converted(name, checked_copy(name, value))  # wider than a blob may be
        array = as_array(name, value, self._inputs[name])
        if not is_array(array):
            return array
        if 0 in array.strides:  # it repeats its elements, which the first operator will not
            check_room(name, array.shape, array.dtype)
        with self._inputs[name].current():
            return frozen(name, self._converted(name, array), self._inputs[name])

    def _converted(self, name: str, array: Any) -> Any:
        dtype = self._dtypes.get(name)
        if dtype is None and array.dtype.kind == "f" and self._precision is not None:
            # A net with float16 weights may well take float32, and cast it.
            dtype = self._precision if np.float64 in (array.dtype, self._precision) else None
        if dtype is None or dtype == array.dtype:
            return array
        if not (dtype.hasobject or array.dtype.hasobject):
            check_room(name, array.shape, dtype)
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            if dtype.kind == "f" or (converted == array).all():
                return converted
        raise Error(
            f"expected the input {name!r} as {dtype}, got {array.dtype} values that it cannot hold"
        )

    def _listed(self) -> str:
        return ", ".join(map(repr, self._inputs)) or "none"


def feeder_for(model: Model, devices: Mapping[str, Device]) -> Feeder:
    """`devices` has where each blob is first needed, if not on the host."""
    floats = [x.dtype for x in model.weights.values() if is_array(x) and x.dtype.kind == "f"]
    return Feeder(
        {name: devices.get(name, HOST) for name in model.inputs},
        {name: kind.dtype for name, kind in model.input_types.items()},
        max(floats, key=lambda dtype: dtype.itemsize, default=None),
        devices.values(),
    )


def kind_of(feeds: Mapping[Any, Any]) -> Hashable:
    """Their names, in order, and their types and shapes. None unless they are all arrays."""
    try:
        return *feeds, *map(KIND_OF_ARRAY, feeds.values())
    except (AttributeError, TypeError):
        return None


def frozen(name: str, value: Any, device: Device) -> Any:
    """A read-only view, so that no result that is a view of it gets to the caller uncopied."""
    if not is_array(value):
        return value
    array = as_array(name, value, device)
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def unshared(names: Sequence[str], values: Sequence[Any]) -> list[Any]:
    """Results that share no memory with each other, nor with read-only weights and inputs."""
    results: list[Any] = []
    owners = set()
    for value in values:
        if type(value) is not np.ndarray:
            value = _copied(names[len(results)], value)
        elif value.nbytes < _SMALL_BYTES:
            value = value.copy()
        elif not value.flags.carray or _owner(value) in owners:
            value = checked_copy(names[len(results)], value)
        else:
            owners.add(_owner(value))
        results.append(value)
    return results


def _is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in DLPACK_GPUS


def _owner(array: Any) -> int:
    return id(array if array.base is None else array.base)


def _copied(name: str, value: Any) -> Any:
    if isinstance(value, bytes):
        return value
    if not is_array(value):
        raise Error(f"the blob {name!r} is no tensor, and cannot be an output")
    if type(value) is np.ndarray:
        return checked_copy(name, value)
    with device_of(value).current():
        return value.copy()


def chunks_among(given: Mapping[str, Any], types: Mapping[str, TensorType]) -> list[dict[str, Any]]:
    """The rows of the inputs that have an axis more than their types; or one empty chunk."""
    stacked = {
        name: x
        for name, x in given.items()
        if name in types and np.ndim(x) == len(types[name].shape) + 1
    }
    count, *others = {len(x) for x in stacked.values()} or {1}
    if others or not count:
        raise Error(f"expected equally many chunks, not 0, in {', '.join(map(repr, stacked))}")
    return [{name: x[i, ...] for name, x in stacked.items()} for i in range(count)]
