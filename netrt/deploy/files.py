"""Model files: a path's suffix picks the format to write, and a file's contents the one to read."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from netrt.deploy.model import Model, TensorType
from netrt.deploy.onnx.model import OnnxModel, require_onnx
from netrt.errors import Error, did_you_mean
from netrt.formats.atomic import PathLike
from netrt.formats.identify import FileKind, identify_file
from netrt.ir.pytree import is_array

# Whoever writes these means a file, and should not get a folder of that name.
_OTHER_SUFFIXES = {".pb", ".pbtxt", ".minidb", ".db", ".pt", ".pth", ".pkl", ".npz", ".h5", ".bin"}


def read_model(path: PathLike, *, allow_effects: bool = False) -> Model | OnnxModel:
    path = _as_path(path)
    if path.is_dir():
        from netrt.deploy.caffe2.files import read_pair

        return read_pair(path, allow_effects=allow_effects)
    kind = identify_file(path)
    if kind is FileKind.SAFETENSORS:
        from netrt.deploy.safetensors_file import read_safetensors

        return read_safetensors(path)
    if is_onnx(path, kind):
        return OnnxModel.read(path)
    if kind is FileKind.MINIDB:
        from netrt.deploy.caffe2.files import read_minidb

        return read_minidb(path, allow_effects=allow_effects)
    advice = {
        FileKind.BINARY_NET: ": pass the folder that has both init_net and predict_net",
        FileKind.TEXT_NET: ": pass the folder that has both init_net and predict_net",
    }
    raise Error(
        f"expected {str(path)!r} as a model (.onnx, netrt's .safetensors, a folder or a minidb), "
        f"got {kind}{advice.get(kind, '')}"
    )


def is_onnx(path: Path, kind: FileKind) -> bool:
    """A file need not start with its IR version, and then looks like any other message."""
    is_message = kind in (FileKind.UNKNOWN, FileKind.BINARY_NET)
    return kind is FileKind.ONNX or (is_message and path.suffix.lower() == ".onnx")


def write_model(
    model: Model | OnnxModel,
    path: PathLike,
    examples: Mapping[str, Any] | None = None,
    weights: str | None = None,
) -> None:
    """`examples` tell the types of inputs, in place of those that the model knows."""
    path, given = _as_path(path), (examples or {}).items()
    if weights is not None:
        model = _narrowed(model, weights, path.suffix.lower())
    if isinstance(model, OnnxModel):
        _write_onnx_model(model, path)
        return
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
        from netrt.deploy.onnx.export import write_onnx

        write_onnx(model, path)
    elif _is_meant_as_a_file(suffix) or path.is_file():
        raise Error(
            f"expected a path that ends in .safetensors or .onnx, or a folder for Caffe2's two "
            f"nets, got {str(path)!r}"
        )
    else:
        from netrt.deploy.caffe2.files import write_pair

        write_pair(model, path)


def _narrowed(model: Model | OnnxModel, kind: str, suffix: str) -> Model | OnnxModel:
    from netrt.deploy.narrow_weights import check_narrow_type, narrowed_net

    check_narrow_type(kind)
    if suffix not in (".safetensors", ".onnx"):
        raise Error(f"{kind} weights need a path that ends in .safetensors or .onnx")
    if isinstance(model, Model):
        if (kind, suffix) == ("bfloat16", ".onnx"):
            raise Error("netrt writes bfloat16 weights to a .safetensors file, and not to ONNX")
        return narrowed_net(model, kind)
    require_onnx("narrowing an ONNX graph's weights")
    from netrt.deploy.onnx.narrowing import narrowed_onnx

    return narrowed_onnx(model, kind, stays_onnx=suffix == ".onnx")


def _write_onnx_model(model: OnnxModel, path: Path) -> None:
    if path.suffix.lower() == ".safetensors":
        from netrt.deploy.safetensors_file import write_safetensors

        write_safetensors(model, path)
    elif path.suffix.lower() == ".onnx":
        require_onnx("writing an ONNX file")
        from netrt.onnx.writing.file import write_with_initializers

        write_with_initializers(*model.stored, path)
    else:
        raise Error(
            f"expected a path that ends in .safetensors or .onnx, got {str(path)!r}: "
            "an ONNX model cannot become Caffe2's two nets"
        )


def _is_meant_as_a_file(suffix: str) -> bool:
    return suffix in _OTHER_SUFFIXES or bool(did_you_mean(suffix, (".safetensors", ".onnx")))


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a model, got a {type(path).__name__}")
    return Path(path)
