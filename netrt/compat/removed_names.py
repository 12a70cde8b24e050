"""Names that Python and NumPy had when Caffe2's programs were written, and have dropped since."""

import collections
import collections.abc
import inspect
import time
import unittest
from typing import Any

import numpy as np

_NUMPY: dict[str, Any] = {
    "Inf": np.inf,
    "NINF": -np.inf,
    "NaN": np.nan,
    "alltrue": np.all,
    "asscalar": lambda array: array.item(),
    "bool8": np.bool_,
    "complex": complex,
    "cumproduct": np.cumprod,
    "float": float,
    "float_": np.float64,
    "infty": np.inf,
    "int": int,
    "object": object,
    "product": np.prod,
    "round_": np.round,
    "str": str,
    "string_": np.bytes_,
    "unicode": str,
    "unicode_": np.str_,
}
_CONTAINERS = ("Callable", "Iterable", "Mapping", "MutableMapping", "Sequence", "Set")
_ASSERTIONS = {
    "assertAlmostEquals": "assertAlmostEqual",
    "assertEquals": "assertEqual",
    "assertNotEquals": "assertNotEqual",
    "assertRaisesRegexp": "assertRaisesRegex",
    "assertRegexpMatches": "assertRegex",
}
_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


def restore_removed_names() -> None:
    """Only adds: a name that still exists keeps its meaning."""
    removed: dict[object, dict[str, Any]] = {
        np: _NUMPY,
        collections: {name: getattr(collections.abc, name) for name in _CONTAINERS},
        inspect: {"getargspec": lambda function: _ArgSpec(*inspect.getfullargspec(function)[:4])},
        time: {"clock": time.perf_counter},
        unittest.TestCase: {old: vars(unittest.TestCase)[new] for old, new in _ASSERTIONS.items()},
    }
    for owner, names in removed.items():
        for name in names.keys() - vars(owner).keys():
            setattr(owner, name, names[name])
