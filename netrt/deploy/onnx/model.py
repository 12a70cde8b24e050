"""An ONNX file as a model. With a full cache it is only hashed, and never parsed."""

import functools
import hashlib
import importlib.util
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netrt.deploy.model import TensorType
from netrt.devices import Arrays
from netrt.devices.memory import check_allocation
from netrt.errors import Error, did_you_mean
from netrt.formats.identify import reading
from netrt.ir.tracing.array_code import ArrayCode, Cut

if TYPE_CHECKING:
    from netrt.onnx.reading.file import OnnxFile
    from netrt.onnx.reading.parts import GraphPart

# The ModelProto without its initializers, and those.
Stored: TypeAlias = tuple[bytes, Mapping[str, NDArray[Any]]]


class Declared(NamedTuple):
    """The type of an input or an output, as far as the file tells. A free dim is a name, or "?"."""

    dtype: str | None
    shape: list[int | str] | None

    def __str__(self) -> str:
        dims = "" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.dtype or '?'}{dims}"

    def admits(self, shape: Sequence[int | str]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        fixed = all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in pairs)
        return fixed and len(shape) == len(self.shape)


def _cached(description: str, make: Callable[[], bytes]) -> bytes:
    from netrt.compiler.cache import cached  # which no other kind of model file needs

    return cached(description, make)


def require_onnx(purpose: str) -> None:
    if importlib.util.find_spec("onnx") is None:
        raise Error(f"{purpose} needs the package onnx: pip install 'netrt[onnx]'")


class OnnxModel:
    def __init__(self, load: Callable[[], Stored], digest: str) -> None:
        self._load: Callable[[], Stored] | None = load
        self.digest = digest

    @classmethod
    def of(cls, graph: bytes, weights: Mapping[str, NDArray[Any]]) -> Self:
        digest = hashlib.sha256(graph)
        for name, x in sorted(weights.items()):
            digest.update(repr((name, x.dtype.name, x.shape)).encode())
            digest.update(
                repr(x.tolist()).encode() if x.dtype.hasobject else x.ravel().view(np.uint8).data
            )
        return cls(lambda: (graph, weights), digest.hexdigest())

    @classmethod
    def read(cls, path: Path, check: bool = True) -> Self:
        """Unless it is not to `check`, operators that netrt lacks are an error."""
        with reading(path) as file:
            check_allocation([path.stat().st_size], np.uint8)
            data = file.read()
            digest = hashlib.sha256(data).hexdigest()

            @functools.cache
            def apart() -> tuple[bytes, dict[str, NDArray[Any]], bool]:
                require_onnx("reading an ONNX file")
                from netrt.onnx.reading.file import take_apart

                return take_apart(data, path.parent)

            is_whole = _cached(f"whole {digest}", lambda: bytes([not apart()[2]])) == b"\1"
            model = cls(lambda: apart()[:2], digest) if is_whole else cls.of(*apart()[:2])
            _ = model.inputs  # here, so that an error names the file
            if check:
                model.check()
            return model

    def check(self) -> None:
        if lacking := self._signature["lacking"]:
            raise Error(f"it has operators that netrt lacks: {', '.join(lacking)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, (self.stored[0], dict(self.weights))

    @functools.cached_property
    def stored(self) -> Stored:
        assert self._load is not None
        stored = self._load()
        self._load = lambda: stored  # so that the file's bytes are freed
        return stored

    @property
    def weights(self) -> Mapping[str, NDArray[Any]]:
        return self.stored[1]

    @functools.cached_property
    def file(self) -> "OnnxFile":
        require_onnx("reading an ONNX file")
        from netrt.onnx.reading.file import parse

        return parse(*self.stored)

    @functools.cached_property
    def _signature(self) -> dict[str, Any]:
        def make() -> bytes:
            file = self.file
            facts = {
                "read": self.part(file.graph.outputs).inputs,
                "lacking": file.lacking_operators,
            }
            return json.dumps({"inputs": file.inputs, "outputs": file.outputs, **facts}).encode()

        signature: dict[str, Any] = json.loads(_cached(f"signature {self.digest}", make))
        return signature

    @functools.cached_property
    def declared(self) -> dict[str, Declared]:
        both = self._signature["outputs"] | self._signature["inputs"]
        return {name: Declared(*x) for name, x in both.items()}

    @functools.cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self._signature["inputs"])

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self._signature["outputs"])

    @functools.cached_property
    def input_types(self) -> dict[str, TensorType]:
        """With 1 for a free dim."""
        return {
            name: TensorType(
                np.dtype(dtype), tuple(n if isinstance(n, int) else 1 for n in shape or ())
            )
            for name in self.inputs
            for dtype, shape in [self.declared[name]]
            if dtype in np.sctypeDict
        }

    def code(self, outputs: Sequence[str]) -> ArrayCode:
        if tuple(outputs) == self.outputs:
            return _Whole(self, self._signature["read"], self.outputs)
        graph = self.file.graph
        known = {*graph.inputs, *graph.constants, *(y for x in graph.nodes for y in x.outputs)} - {
            ""
        }
        for name in outputs:
            if name not in known:
                raise Error(f"the model has no value {name!r}{did_you_mean(name, sorted(known))}")
        return self.part(outputs)

    def part(self, outputs: Sequence[str]) -> "GraphPart":
        graph = self.file.graph
        from netrt.onnx.reading.parts import GraphPart

        return GraphPart(graph, graph.inputs, outputs, f"{self.digest} {[*outputs]!r}")


class _Whole:
    """The model's code, which is parsed only if it has to be traced or interpreted."""

    def __init__(self, model: OnnxModel, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._model, self.inputs, self.outputs, self.digest = model, inputs, outputs, model.digest

    @functools.cached_property
    def _part(self) -> "GraphPart":
        return self._model.part(self.outputs)

    def run(self, xp: Arrays, values: Mapping[str, Any]) -> list[Any]:
        return self._part.run(xp, values)

    def split(self, cut: Cut) -> Sequence[ArrayCode]:
        return self._part.split(cut)
