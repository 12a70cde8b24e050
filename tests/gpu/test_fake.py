"""The fake offers nothing that the real CuPy lacks.

CuPy imports without a GPU. Only the comparison of results needs one.
"""

import inspect
import itertools
import re
from types import SimpleNamespace

import pytest

from tests.gpu.fake import make_module
from tests.gpu.fake.array import UFUNCS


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
