"""How CuPy's element-wise functions choose their types: by rules of its own, not NumPy's.

Each has a list of loops, and takes the first one that all operands can be cast to. A Python number
takes on an array's type unless it is of a higher kind, and must then fit that type.
"""

import functools

import numpy as np

_INTEGERS, _FLOATS = "bBhHiIlLqQ", "efd"


def _same(types, operands=2):
    return [f"{t * operands}->{t}" for t in types]


_COMPARISON = ["??->?", "qq->?", "QQ->?", "qQ->?", "Qq->?", "ee->?", "ff->?", "dd->?"]
_ALL = "?" + _INTEGERS + _FLOATS

LOOPS = {
    **dict.fromkeys(["add", "subtract", "multiply", "maximum", "minimum"], _same(_ALL)),
    **dict.fromkeys(["floor_divide", "remainder", "fmod"], _same(_INTEGERS + _FLOATS)),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], _same("?" + _INTEGERS)),
    **dict.fromkeys(["left_shift", "right_shift"], _same(_INTEGERS)),
    **dict.fromkeys(["exp", "log", "log1p", "tanh", "sqrt"], _same(_FLOATS, 1)),
    **dict.fromkeys(["sin", "cos", "cbrt", "expm1", "rint"], _same(_FLOATS, 1)),
    "arctan2": _same(_FLOATS),
    **dict.fromkeys(["absolute", "floor", "negative"], _same(_ALL, 1)),
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], _COMPARISON),
    **dict.fromkeys(["equal", "not_equal"], _COMPARISON),
    "invert": _same("?" + _INTEGERS, 1),
    "power": ["??->b", *_same(_INTEGERS + _FLOATS)],
    "true_divide": ["qq->d", "qQ->d", "Qq->d", "QQ->d", *_same(_FLOATS)],
    "where": [f"?{t}{t}->{t}" for t in _ALL],
}

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}


@functools.cache
def choose_loop(name, operands):
    """The operands' types and the result's. An operand is (dtype, whether a Python number)."""
    numbers = [_RANKS[dtype.kind] for dtype, is_number in operands if is_number]
    arrays = [_RANKS[dtype.kind] for dtype, is_number in operands if not is_number]
    numbers_adapt = numbers and arrays and max(arrays) >= max(numbers)

    def fits(operand, wanted):
        dtype, is_number = operand
        adapts = numbers_adapt and is_number and _RANKS[dtype.kind] <= _RANKS[wanted.kind]
        return adapts or np.can_cast(dtype, wanted)

    for loop in LOOPS[name]:
        *inputs, result = map(np.dtype, loop.replace("->", ""))
        if all(map(fits, operands, inputs)):
            return inputs, result
    raise TypeError(f"wrong types of arguments for {name}: {[dtype for dtype, _ in operands]}")
