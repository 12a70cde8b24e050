"""Model files: a path's suffix picks the format to write, and a file's contents the one to read."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from netrt.deploy.model import Model, TensorType
from netrt.errors import Error, did_you_mean
from netrt.formats.atomic import PathLike
from netrt.formats.identify import FileKind, identify_file
from netrt.operators.pytree import is_array

# Whoever writes these means a file, and should not get a folder of that name.
_OTHER_SUFFIXES = {".pb", ".pbtxt", ".minidb", ".db", ".pt", ".pth", ".pkl", ".npz", ".h5", ".bin"}


def read_model(path: PathLike, *, allow_effects: bool = False) -> Model:
    path = _as_path(path)
    if path.is_dir():
        from netrt.deploy.caffe2.files import read_pair

        return read_pair(path, allow_effects=allow_effects)
    kind = identify_file(path)
    if kind is FileKind.SAFETENSORS:
        from netrt.deploy.safetensors_file import read_safetensors

        return read_safetensors(path)
    if kind is FileKind.MINIDB:
        from netrt.deploy.caffe2.files import read_minidb

        return read_minidb(path, allow_effects=allow_effects)
    advice = {
        FileKind.BINARY_NET: ": pass the folder that has both init_net and predict_net",
        FileKind.TEXT_NET: ": pass the folder that has both init_net and predict_net",
        FileKind.ONNX: ", which netrt writes for other runtimes but does not read",
    }
    raise Error(
        f"expected {str(path)!r} as a model (netrt's .safetensors, a folder or a minidb), "
        f"got {kind}{advice.get(kind, '')}"
    )


def write_model(model: Model, path: PathLike, examples: Mapping[str, Any] | None = None) -> None:
    """`examples` tell the types of inputs, in place of those that the model knows."""
    path, given = _as_path(path), (examples or {}).items()
    types = {name: TensorType(x.dtype, x.shape) for name, x in given if is_array(x)}
    types = {**model.input_types, **types}
    model = replace(
        model, input_types={name: types[name] for name in model.inputs if name in types}
    )
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".safetensors":
        from netrt.deploy.safetensors_file import write_safetensors

        write_safetensors(model, path)
    elif suffix == ".onnx":
        from netrt.deploy.onnx import write_onnx

        write_onnx(model, path)
    elif _is_meant_as_a_file(suffix) or path.is_file():
        raise Error(
            f"expected a path that ends in .safetensors or .onnx, or a folder for Caffe2's two "
            f"nets, got {str(path)!r}"
        )
    else:
        from netrt.deploy.caffe2.files import write_pair

        write_pair(model, path)


def _is_meant_as_a_file(suffix: str) -> bool:
    return suffix in _OTHER_SUFFIXES or bool(did_you_mean(suffix, (".safetensors", ".onnx")))


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a model, got a {type(path).__name__}")
    return Path(path)
