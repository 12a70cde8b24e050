"""The operator that calls a Python function.

A net holds only a token, under which this process has registered the function. Nothing in a net can
make netrt import or unpickle code.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netrt.devices.device import HOST, device_of
from netrt.errors import Error
from netrt.formats.tensors import BLOB_DTYPES, dtype_of
from netrt.ir.pytree import is_array
from netrt.operators.backward import Backward
from netrt.operators.context import Context
from netrt.operators.io.turns import letting_others_run
from netrt.operators.registry import MANY, gradient, operator


class Tensor:
    """An input or output of the function. `data` is a NumPy array that no blob shares."""

    def __init__(self, value: Any = None) -> None:
        self.data: Any = device_of(value).arrays.to_host(value) if is_array(value) else value

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.data))

    def fetch(self) -> NDArray[Any]:
        return np.array(self.data)

    def feed(self, value: ArrayLike) -> None:
        array = np.asarray(value)
        dtype = np.dtype(object) if array.dtype.kind == "S" else array.dtype.newbyteorder("=")
        if dtype not in BLOB_DTYPES:
            raise Error(f"a blob cannot have the type {array.dtype}")
        self.data = array.astype(dtype)

    def init(self, shape: Sequence[int], data_type: int) -> None:
        """Make `data` zeros of this shape and `TensorProto.DataType`."""
        self.data = np.zeros(tuple(shape), dtype_of(data_type))

    def reshape(self, shape: Sequence[int]) -> None:
        """Give `data` this shape. Unless it has as many elements already, they are zeros."""
        if is_array(self.data) and self.data.size == np.prod(shape):
            self.data = self.data.reshape(tuple(shape))
        else:
            self.data = np.zeros(tuple(shape), getattr(self.data, "dtype", np.float32))


class _Surroundings(Mapping[str, Tensor]):
    """The third argument with `pass_workspace`: the blobs, by the methods of Caffe2's workspace."""

    def __init__(self, blobs: MutableMapping[str, Any]) -> None:
        self._blobs = blobs
        self.opened: dict[str, Tensor] = {}

    @property
    def blobs(self) -> Mapping[str, Tensor]:
        return self

    def create_blob(self, name: object) -> Tensor:
        return self[name] if name in self else self.opened.setdefault(str(name), Tensor())

    def has_blob(self, name: object) -> bool:
        return name in self

    def fetch_blob(self, name: object) -> NDArray[Any]:
        return self[name].fetch()

    def feed_blob(self, name: object, value: ArrayLike) -> None:
        self.create_blob(name).feed(value)

    def __getitem__(self, name: object) -> Tensor:
        if str(name) not in self.opened:
            self.opened[str(name)] = Tensor(self._blobs[str(name)])
        return self.opened[str(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._blobs, *self.opened]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Functions(NamedTuple):
    forward: Callable[..., object]
    backward: Callable[..., object] | None
    pass_workspace: bool


_REGISTERED: dict[str, _Functions] = {}
_LOCK = threading.Lock()


def register(f: object, grad_f: object, pass_workspace: bool) -> str:
    """The token for these functions: the first one's name, numbered if that is taken."""
    if not callable(f) or not (grad_f is None or callable(grad_f)):
        raise Error(f"Python: expected functions, got {f!r} and {grad_f!r}")
    functions, name = _Functions(f, grad_f, pass_workspace), getattr(f, "__name__", "function")
    with _LOCK:
        token, number = name, 0
        while _REGISTERED.setdefault(token, functions) != functions:
            number += 1
            token = f"{name}:{number}"
    return token


def _registered(token: str) -> _Functions:
    if token not in _REGISTERED:
        raise Error(
            f"this process has no function with the token {token!r}: "
            "add the operator with net.Python(f); functions are never loaded from a net"
        )
    return _REGISTERED[token]


def _register_caller(name: str, backward: bool) -> None:
    def call(xp: Any, *values: Any, token: str = "", context: Context) -> tuple[Any, ...]:
        functions = _registered(token)
        function = functions.backward if backward else functions.forward
        if function is None:
            raise Error(f"the function {token!r} was added without grad_f")
        inputs = list(map(Tensor, values))
        in_place = dict(zip(context.op.input, inputs, strict=True))
        outputs = [in_place.get(blob) or Tensor() for blob in context.op.output]
        around = _Surroundings(context.blobs)
        with letting_others_run():
            function(inputs, outputs, *([around] if functions.pass_workspace else []))
        for blob, tensor in around.opened.items():
            home = device_of(context.blobs[blob]).arrays if blob in context.blobs else xp
            context.blobs[blob] = _stored(home, tensor)
        return tuple(_stored(xp, tensor) for tensor in outputs)

    call.__doc__ = (
        "Call grad_f with Python's inputs, outputs and their gradients, for the inputs' gradients."
        if backward
        else "Call `f(inputs, outputs)`, which reads `inputs[i].data` and calls `outputs[i].feed`."
    )
    operator(
        name,
        outputs=(0, MANY),
        ignores=("grad_input_indices", "grad_output_indices", "pass_workspace", "pickled_builder"),
        traceable=False,
        effectful=True,
        mixed_floats=True,
        any_device=range(MANY),
    )(call)


def _stored(xp: Any, tensor: Tensor) -> Any:
    """A copy, since the function may keep its array. Strings stay on the host."""
    if not is_array(tensor.data):
        return tensor.data
    return (HOST.arrays if tensor.data.dtype.hasobject else xp).from_host(tensor.data)


_register_caller("Python", backward=False)
_register_caller("PythonGradient", backward=True)


@gradient("Python")
def _(g: Backward) -> None:
    def chosen(argument: str, count: int) -> Sequence[int]:
        indices = g.argument(argument) or range(count)
        if not all(0 <= index < count for index in indices):
            raise Error(f"expected {argument} below {count}, got {list(indices)}")
        return indices

    dys = [g.dy(index) for index in chosen("grad_output_indices", len(g.y))]
    dxs = [g.dx(index) for index in chosen("grad_input_indices", len(g.x))]
    g.emit_like("PythonGradient", [*g.x, *g.y, *dys], dxs)
