"""The fake is strict, and offers nothing that the real CuPy lacks.

The comparisons run where CuPy is installed. Only the one of results needs a GPU.
"""

import ctypes
import inspect
import itertools
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from netrt.devices.cuda import gpu_count
from netrt.devices.device import gpu_arrays
from tests.gpu.fake import installed, make_module, traffic
from tests.gpu.fake.array import UFUNCS

X = np.arange(6, dtype=np.float32).reshape(2, 3)

REFUSED = {
    "a host operand": lambda cupy, x: x + X,
    "a host operand on the left": lambda cupy, x: X * x,
    "a host matrix": lambda cupy, x: x @ X.T,
    "a list operand": lambda cupy, x: cupy.maximum(x, [1, 2, 3]),
    "a host part": lambda cupy, x: cupy.concatenate([x, X]),
    "a host condition": lambda cupy, x: cupy.where(X > 0, x, x),
    "host indices": lambda cupy, x: x[np.array([0])],
    "an implicit download": lambda cupy, x: np.asarray(x),
    "strings": lambda cupy, x: cupy.array(["text"]),
    "objects": lambda cupy, x: cupy.empty(1, object),
    "initial": lambda cupy, x: x.max(initial=0),
    "a list of axes": lambda cupy, x: x.sum([0]),
    "atomic bytes": lambda cupy, x: cupy.add.at(x.astype("i1"), cupy.arange(1), x[:1]),
    "a number beyond the type": lambda cupy, x: cupy.where(x > 0, x.astype("u1"), -1),
}


@pytest.mark.parametrize("slip", REFUSED.values(), ids=REFUSED)
def test_it_refuses(fake_cupy, slip):
    with pytest.raises((TypeError, ValueError, OverflowError)):
        slip(fake_cupy, fake_cupy.array(X))


def test_it_behaves_like_a_device(fake_cupy):
    x = fake_cupy.array(X)
    assert type(x.sum()) is type(x[0, 0]) is fake_cupy.ndarray
    assert fake_cupy.take(x, fake_cupy.array([2, -3]), axis=0).tolist() == X.tolist()
    assert ctypes.c_float.from_address(x[1:, 1].data.ptr).value == 4
    with fake_cupy.cuda.Device(1):
        assert x.T.device.id == 0
        assert (x.copy() + 1).device.id == 1
        with pytest.raises(ValueError, match="on device 0"):
            x + 1


def test_it_counts_transfers_and_waits(fake_cupy):
    with traffic() as counts:
        x = fake_cupy.array(X)
        bool(x.any()), int(x[0, 0]), x.max().item(), x.get(), fake_cupy.asnumpy(x), str(x)
        x[x > 0], fake_cupy.nonzero(x), x * 2
    assert counts == {"upload": 1, "download": 6, "sync": 8}


def test_it_leaves_nothing_behind():
    before = sys.modules.get("cupy"), gpu_count()
    with installed():
        gpu_arrays(1)
    assert (sys.modules.get("cupy"), gpu_count()) == before
    assert gpu_arrays.cache_info().currsize == 0


@pytest.fixture
def real():
    return pytest.importorskip("cupy")


def offered(ours, theirs, path="cupy"):
    """Each public name of the fake, with its value there and in CuPy."""
    for name in (name for name in dir(ours) if not name.startswith("_") or "dlpack" in name):
        assert hasattr(theirs, name), f"{path}.{name} does not exist"
        own, other = getattr(ours, name), getattr(theirs, name)
        if isinstance(own, type) and issubclass(own, Exception):
            continue
        if isinstance(own, SimpleNamespace | type):
            yield from offered(own, other, f"{path}.{name}")
        elif inspect.isfunction(own):
            yield f"{path}.{name}", own, other


def parameters(function):
    """Cython's functions have their signatures only in their docstrings."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        listed = re.sub(r"=[^,]*", "", function.__doc__.partition("(")[2].partition(")")[0])
        return [words[-1].strip("*") for part in listed.split(",") if (words := part.split())]


def test_its_names_and_keywords_are_cupys(real):
    functions = list(offered(make_module(), real))
    assert len(functions) > 40
    for path, own, other in functions:
        known = parameters(other)
        for position, parameter in enumerate(inspect.signature(own).parameters.values()):
            if parameter.default is not parameter.empty:
                assert parameter.name in known, f"{path} has no {parameter.name}"
                if parameter.kind is not parameter.KEYWORD_ONLY and "args" not in known:
                    assert known[position] == parameter.name, f"{path} has another order"


def test_its_loops_are_cupys_in_cupys_order(real):
    for name, ufunc in UFUNCS.items():
        theirs = real._sorting.search._where_ufunc if name == "where" else getattr(real, name)
        assert [loop for loop in theirs.types if loop in ufunc.types] == ufunc.types, name


def test_its_result_types_are_cupys(hardware, real):
    if not hardware:
        pytest.skip("CuPy needs a GPU to give a result")

    def types(cupy):
        arrays = [cupy.full((1,), 1, dtype) for dtype in ("?", "u1", "i4", "f2", "f4")]
        pairs = list(itertools.product(arrays, [*arrays, 2, 0.5]))
        return [[f(x, y).dtype for x, y in pairs] for f in (cupy.add, cupy.true_divide)]

    assert types(make_module()) == types(real)
