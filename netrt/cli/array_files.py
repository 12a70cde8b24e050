"""NumPy's .npy and .npz files, without pickle and under any blob name."""

import math
import os
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from netrt.devices.memory import check_allocation
from netrt.errors import Error, did_you_mean
from netrt.formats.atomic import replacing
from netrt.formats.identify import HEAD_BYTES, FileKind, identify, identify_file, reading

# What zipfile and NumPy raise at a damaged file. RuntimeError: encrypted, or packed in a new way.
_DAMAGE = (
    *(ValueError, TypeError, EOFError, OverflowError, SyntaxError, RuntimeError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
_UNNAMED = "arr_0"  # what np.savez(path, x) calls x


class Given:
    """The arrays that `--input` options name, for a model with these inputs.

    An option is `NAME=FILE`, or `FILE.npz`, or `FILE.npy` if the model has only one input.
    """

    def __init__(self, options: Iterable[str], inputs: Sequence[str]) -> None:
        self.paths: list[str] = []
        archived: dict[str, NDArray[Any]] = {}
        single: dict[str, NDArray[Any]] = {}
        for option in options:
            name, path = _split(option, inputs)
            self.paths.append(path)
            if name is None and identify_file(path) is not FileKind.NPY:
                _add(archived, _named(_read_npz(path), path, inputs), inputs)
            elif name is None and len(inputs) != 1:
                raise Error(f"expected NAME={path}, with NAME one of {_listed(inputs)}")
            else:
                _add(single, {inputs[0] if name is None else name: _read_one(path)}, inputs)
        self.arrays = archived | single


def write_arrays(arrays: Mapping[str, Any], path: str) -> None:
    """An .npz file, whatever the path's suffix is, unless that is .npy."""
    plain = {name: _without_objects(name, value) for name, value in arrays.items()}
    suffix = Path(path).suffix.lower()
    if suffix not in ("", ".npy", ".npz"):
        warnings.warn(
            f"{path!r} will hold an .npz archive, as netrt writes no {suffix}", stacklevel=1
        )
    is_single = suffix == ".npy"
    if is_single and len(plain) != 1:
        raise Error(
            f"{path!r} holds one array, but the outputs are {_listed(plain)}: "
            "write an .npz file, or choose one with --blob"
        )
    with replacing(path) as draft, draft.open("wb") as file:
        if is_single:
            npy.write_array(file, next(iter(plain.values())), allow_pickle=False)
            return
        # Not np.savez, which takes a blob called `file` for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in plain.items():
                entry = zipfile.ZipInfo(f"{name}.npy")
                if entry.filename != f"{name}.npy":
                    raise Error(f"an .npz file cannot hold the name {name!r}: write an .npy file")
                with archive.open(entry, "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)


def _split(option: str, inputs: Sequence[str]) -> tuple[str | None, str]:
    """Both a name and a path may hold `=`, so the model's inputs and the disk decide."""
    cuts = [(option[:at], option[at + 1 :]) for at, c in enumerate(option) if c == "="]
    readings: list[tuple[str | None, str]] = [cut for cut in reversed(cuts) if cut[0] in inputs]
    existing = (each for each in (*readings, (None, option)) if os.path.lexists(each[1]))
    return next(existing, [*readings, *cuts, (None, option)][0])


def _named(arrays: dict[str, Any], path: str, inputs: Sequence[str]) -> dict[str, Any]:
    """An unnamed array is the only input. For several, their order would be a guess."""
    if _UNNAMED not in arrays or _UNNAMED in inputs:
        return arrays
    if len(arrays) == len(inputs) == 1:
        return {inputs[0]: arrays[_UNNAMED]}
    raise Error(
        f"{path!r} holds {_listed(arrays)}, but the model's inputs are {_listed(inputs)}: "
        "name each array, as in np.savez(path, NAME=array)"
    )


def _read_one(path: str) -> NDArray[Any]:
    if identify_file(path) is FileKind.ZIP and list(arrays := _read_npz(path)) == [_UNNAMED]:
        return arrays[_UNNAMED]
    return _read_npy(path)


def _add(arrays: dict[str, Any], more: Mapping[str, Any], inputs: Sequence[str]) -> None:
    for name in more:
        if name not in inputs:
            raise Error(
                f"the model has no input {name!r}{did_you_mean(name, inputs)} "
                f"(its inputs are {_listed(inputs)})"
            )
        if name in arrays:
            raise Error(f"the input {name!r} is given twice")
    arrays.update(more)


def _read_npy(path: str) -> NDArray[Any]:
    with reading(path) as file:
        return _read_array(file, os.fstat(file.fileno()).st_size)


def _read_npz(path: str) -> dict[str, NDArray[Any]]:
    arrays = {}
    with reading(path) as file:
        if (kind := identify(file.read(HEAD_BYTES))) is not FileKind.ZIP:
            raise Error(f"expected an .npy or .npz file, got {kind}")
        try:
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    name = entry.filename.removesuffix(".npy")
                    with archive.open(entry) as member:
                        try:
                            arrays[name] = _read_array(member, entry.file_size)
                        except Error as error:
                            raise Error(f"{name!r}: {error}") from None
        except Error:
            raise
        except _DAMAGE as error:
            raise Error(f"it is cut or corrupt: {error}") from None
    return arrays


def _read_array(file: IO[bytes], size: int) -> NDArray[Any]:
    """The header is checked first, since NumPy allocates whatever it asks for."""
    if (kind := identify(file.read(HEAD_BYTES))) is not FileKind.NPY:
        raise Error(f"expected an .npy file, got {kind}")
    try:
        file.seek(0)
        is_old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise Error("it holds pickled objects; save strings with the dtype str or bytes")
        # Strings of no width take no room in the file, but a pointer each in a blob.
        check_allocation(shape, dtype if dtype.itemsize else object)
        if math.prod(shape) * dtype.itemsize > size - file.tell():
            raise Error(f"it is cut: too short for {dtype}{list(shape)}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    except Error:
        raise
    except _DAMAGE as error:
        raise Error(f"it is cut or corrupt: {error}") from None


def _without_objects(name: str, value: Any) -> NDArray[Any]:
    """Strings become NumPy's bytes of one width, which need no pickle."""
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    if not array.dtype.hasobject:
        return array
    if any(item.endswith(b"\0") for item in array.flat):
        raise Error(f"a string in {name!r} ends in a null byte, which NumPy's files drop")
    return array.astype(bytes)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
