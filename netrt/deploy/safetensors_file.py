"""netrt's own format: safetensors with a net or a program in its metadata. See docs/formats.md."""

import base64
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from netrt.deploy.model import Model, TensorType
from netrt.deploy.onnx.model import OnnxModel, require_onnx
from netrt.devices.memory import check_allocation
from netrt.errors import Error
from netrt.formats.atomic import replacing
from netrt.formats.net_files import read_net
from netrt.formats.tensors import BLOB_DTYPES, tensor_from_proto, tensor_to_proto
from netrt.graph.rewrite import unused_name
from netrt.ir.storage import from_bytes
from netrt.operators.control.programs import net_of, program_in
from netrt.proto import TensorProto

_WITH_NET, VERSION = 1, 2  # the latter has a program or an ONNX graph instead
# One entry holds all, since safetensors writes several in a different order every time.
_KEY = "netrt"
_RESERVED_NAME = "__metadata__"
_MOST_HEADER_BYTES = 100_000_000  # safetensors writes a longer header, but does not read it


def write_safetensors(model: Model | OnnxModel, path: Path) -> None:
    tensors: dict[str, NDArray[Any]] = {}
    weights = {}
    for name, value in model.weights.items():
        stored = unused_name(f"{name}_", model.weights) if name == _RESERVED_NAME else name
        encoding, tensors[stored] = _encoded(value)
        weights[name] = [stored, encoding]
    description = _code(model) | {"weights": weights}
    text = _as_json(description | {"sha256": _checksum(description, tensors)})
    if 2 * len(text) > _MOST_HEADER_BYTES:
        raise Error(
            f"the net itself takes {len(text):,} bytes as text, too many for a safetensors "
            "header: keep large constants in blobs, not in the arguments of its operators"
        )
    with replacing(path) as temporary:
        try:
            safetensors.numpy.save_file(tensors, temporary, {_KEY: text})
        except safetensors.SafetensorError as error:
            raise Error(f"{str(path)!r} cannot be written: {error}") from None


def _code(model: Model | OnnxModel) -> dict[str, Any]:
    if isinstance(model, OnnxModel):
        return {"version": VERSION, "onnx": _text(model.stored[0])}
    code = {"version": _WITH_NET, "net": _text(model.net.SerializeToString(deterministic=True))}
    if program := program_in(model.net):
        code = {"version": VERSION, "program": _text(program), "name": model.net.name}
    types = {name: kind.to_json() for name, kind in model.input_types.items()}
    return code | {"inputs": [*model.inputs], "outputs": [*model.outputs], "input_types": types}


def read_safetensors(path: Path) -> Model | OnnxModel:
    try:
        check_allocation([path.stat().st_size], np.uint8)
        with safetensors.safe_open(path, "np") as file:
            description = _description(path, file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if description.pop("sha256") != _checksum(description, tensors):
            raise Error(f"{str(path)!r} is corrupt: its checksum does not match its contents")
        return _model(description, tensors)
    except OSError as error:
        raise Error(f"{str(path)!r} cannot be read: {error}") from None
    except _MALFORMED as error:
        raise Error(f"{str(path)!r} is cut or corrupt: {error}") from None


# What safetensors, and the reading of JSON that has another structure, raise.
_MALFORMED = (
    *(safetensors.SafetensorError, DecodeError, RecursionError),
    *(AttributeError, LookupError, OverflowError, TypeError, ValueError),
)


def _description(path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    if _KEY not in metadata:
        raise Error(
            f"{str(path)!r} is a safetensors file with tensors only; "
            "expected one that netrt.export wrote, which also holds the net"
        )
    description: dict[str, Any] = json.loads(metadata[_KEY])
    if description["version"] not in (_WITH_NET, VERSION):
        raise Error(
            f"{str(path)!r} has format version {description['version']!r}, "
            f"and this netrt reads up to version {VERSION}: it needs a newer netrt"
        )
    return description


def _model(
    description: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]
) -> Model | OnnxModel:
    weights = {
        name: _decoded(encoding, tensors[stored])
        for name, (stored, encoding) in description["weights"].items()
    }
    if description["version"] == VERSION and "onnx" in description:
        model = OnnxModel.of(base64.b64decode(description["onnx"]), weights)
        _ = model.inputs  # which checks it
        return model
    types = {name: TensorType.from_json(x) for name, x in description["input_types"].items()}
    inputs, outputs = (tuple(map(str, description[key])) for key in ("inputs", "outputs"))
    if description["version"] == _WITH_NET:
        net = read_net(base64.b64decode(description["net"]))
    else:
        net = net_of(from_bytes(base64.b64decode(description["program"])), description["name"])
    return Model(net, weights, inputs, outputs, types)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _encoded(value: Any) -> tuple[str, NDArray[Any]]:
    if isinstance(value, bytes):
        return "bytes", np.frombuffer(value, np.uint8)
    if value.dtype.hasobject:
        return "TensorProto", np.frombuffer(tensor_to_proto(value).SerializeToString(), np.uint8)
    if value.dtype.name == "bfloat16":
        return "bfloat16", _encoded(value.view(np.uint16))[1]
    if value.dtype.type.__module__ != "numpy":  # such as int4, from an ONNX file
        raise Error(f"netrt's file cannot hold a weight of {value.dtype}")
    # safetensors would store a strided array wrongly, with no error.
    return "tensor", np.asarray(value, value.dtype.newbyteorder("<"), order="C")


def _decoded(encoding: str, tensor: NDArray[Any]) -> Any:
    if encoding == "bytes":
        return tensor.tobytes()
    if encoding == "TensorProto":
        return tensor_from_proto(TensorProto.FromString(tensor.tobytes()))
    if encoding == "bfloat16" and tensor.dtype == np.uint16:
        require_onnx("reading an ONNX graph")
        from onnx import TensorProto as Types
        from onnx.helper import tensor_dtype_to_np_dtype

        return tensor.view(tensor_dtype_to_np_dtype(Types.BFLOAT16))
    if encoding != "tensor" or tensor.dtype not in BLOB_DTYPES:
        raise ValueError(f"a weight cannot be a {encoding} of {tensor.dtype}")
    return tensor


def _checksum(description: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(_as_json(description).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(_as_json([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _as_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
