"""The conversions of float16 that LLVM calls where the processor has none.

It expects them from the C compiler's runtime library, which netrt cannot count on.
"""

import numpy as np

from netrt.compiler.cpu.assembly import Function, Module, Type, Value
from netrt.compiler.cpu.target import Target

_EXTRA_MANTISSA_BITS = 23 - 10
_EXTRA_BIAS = (127 - 15) << 23
_INFINITY_16, _NAN_16, _INFINITY_32 = 0x7C00, 0x7E00, 0x7F800000


def emit_conversions(target: Target) -> str:
    # Apple's convention for these two passes a float16 as an integer, and so does WebAssembly's.
    carrier = np.dtype(np.uint16 if "apple" in target.triple or target.is_wasm else np.float16)
    module = Module()

    widen = Function(module, [Type(carrier)])
    bits = widen.parameters[0].convert("bitcast", np.uint16).convert("zext", np.uint32)
    module.export("@__extendhfsf2", widen, _widen(bits).convert("bitcast", np.float32), "internal")

    narrow = Function(module, [Type(np.dtype(np.float32))])
    bits = _narrow(narrow.parameters[0].convert("bitcast", np.uint32)).convert("trunc", np.uint16)
    module.export("@__truncsfhf2", narrow, bits.convert("bitcast", carrier), "internal")
    return module.text()


def _widen(bits: Value) -> Value:
    magnitude = bits & 0x7FFF
    shifted = magnitude << _EXTRA_MANTISSA_BITS
    subnormal = (magnitude.convert("uitofp", np.float32) * 2.0**-24).convert("bitcast", np.uint32)
    finite = (magnitude < 0x0400).select(subnormal, shifted + _EXTRA_BIAS)
    return (magnitude < _INFINITY_16).select(finite, shifted | _INFINITY_32) | (bits >> 15 << 31)


def _narrow(bits: Value) -> Value:
    """Rounds to nearest, and ties to even."""
    magnitude = bits & 0x7FFFFFFF
    absolute = magnitude.convert("bitcast", np.float32)
    odd = (magnitude >> _EXTRA_MANTISSA_BITS) & 1
    normal = (magnitude - _EXTRA_BIAS + 0x0FFF + odd) >> _EXTRA_MANTISSA_BITS
    # The last place of 0.5 is the least float16, so the sum is rounded as a subnormal is.
    subnormal = (absolute + 0.5).convert("bitcast", np.uint32) & 0xFFFF
    number = (absolute < 2.0**-14).select(subnormal, normal.at_most(_INFINITY_16))
    return (magnitude <= _INFINITY_32).select(number, _NAN_16) | (bits >> 31 << 15)
