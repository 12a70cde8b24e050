"""A C program that checks a library's results on the device, and times a call."""

import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.deploy.library.c_text import MARK, c_type
from netrt.deploy.library.call import Call, Values
from netrt.deploy.library.header import parameters_of
from netrt.devices.device import HOST
from netrt.ir.interpreter import interpret

_FEWEST_CALLS = 3  # so that the states count

_MAIN = string.Template("""$mark
/* Checks lib$name.a against the results of netrt's interpreter, and times a call.
 *     cc -O2 main.c lib$name.a -o demo && ./demo */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "$name.h"

#define CALLS $calls
#define TOLERANCE $tolerance /* of an output's largest element, or of 1 if that is less */

static unsigned char space[${macro}_MEMORY_SIZE + ${macro}_MEMORY_ALIGNMENT];
$arrays

static double worst, largest;

static void compare(double actual, double expected) {
    double error = actual > expected ? actual - expected : expected - actual;
    if (actual != expected && (actual == actual || expected == expected) && !(error <= worst))
        worst = error == error ? error : INFINITY;
    if (expected - expected == 0 && (expected > largest || -expected > largest))
        largest = expected > 0 ? expected : -expected;
}
$half
static int32_t run(void *memory, int call) {
    (void)call;
    return ${name}_run($arguments);
}

int main(void) {
    void *memory = space + -(uintptr_t)space % ${macro}_MEMORY_ALIGNMENT;
    int call, failures = 0;
    long i, runs;
    clock_t start;
    if (!${name}_is_supported()) return puts("this processor lacks the instructions"), 1;
    ${name}_reset(memory);
    for (call = 0; call < CALLS; call++) {
        int32_t code = run(memory, call);
        if (code) return puts(${name}_error(code)), 1;
$checks
    }
    if (failures) return 1;
    for (start = clock(), runs = 0; clock() - start < CLOCKS_PER_SEC / 4; runs += 10)
        for (i = 0; i < 10; i++) run(memory, (int)((runs + i) % CALLS));
    printf("%d calls are right. One takes %.1f us.\\n", CALLS,
           1e6 * (double)(clock() - start) / CLOCKS_PER_SEC / (double)runs);
    return 0;
}
""")
_CHECK = string.Template("""\
        for (worst = 0, largest = 1, i = 0; i < $size; i++)
            compare($read($out[i]), $read(expected_$out[call][i]));
        if (worst > $allowed)
            failures++, printf("call %d: %s is off by %g\\n", call, ${macro}_NAME, worst);""")
_HALF = """
static double half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double x = exponent ? (1024.0 + fraction) * (1 << (exponent - 1)) : fraction;
    return (exponent < 31 ? x / (1 << 24) : fraction ? NAN : INFINITY) * (bits >> 15 ? -1 : 1);
}
"""


def demo(name: str, call: Call, chunks: Sequence[Values], sizes: Mapping[str, int]) -> str:
    """`sizes` has the examples' own."""
    chunks = [*chunks] * (1 if chunks[1:] else _FEWEST_CALLS)
    results, arrays, checks = [*_results(call, chunks)], [], []
    arguments, parameters = ["memory"], parameters_of(call)
    for x in parameters:
        if x.is_input:
            arrays.append(_table(x.identifier, [chunk[x.name] for chunk in chunks]))
            arguments.append(f"{x.identifier}[call]")
            continue
        rows = [each[x.name] for each in results]
        arrays.append(_table(f"expected_{x.identifier}", rows))
        arrays.append(f"static {c_type(x.dtype)} {x.identifier}[{max(rows[0].size, 1)}];")
        arguments.append(x.identifier)
        is_half, allowed = x.dtype == np.float16, "TOLERANCE * largest" * (x.dtype.kind == "f")
        checks.append(
            _CHECK.substitute(
                size=rows[0].size,
                read="half" if is_half else "(double)",
                out=x.identifier,
                allowed=f"{'10 * ' * is_half}{allowed or 0}",
                macro=f"{name}_{x.identifier}".upper(),
            )
        )
    return _MAIN.substitute(
        mark=MARK,
        name=name,
        macro=name.upper(),
        calls=len(chunks),
        tolerance="1e-3",
        arrays="\n".join(arrays),
        half=_HALF * any(x.dtype == np.float16 and not x.is_input for x in parameters),
        arguments=", ".join([*arguments, *(str(sizes[size]) for size in call.sizes)]),
        checks="\n".join(checks),
    )


def _results(call: Call, chunks: Sequence[Values]) -> Iterator[dict[str, Any]]:
    program = call.program
    states: Mapping[str, Any] = call.first_values
    for chunk in chunks:
        given: dict[str, Any] = {**chunk, **states}
        for name, axis in call.pulsed.axes.items() if call.pulsed else ():
            shape, pulse = given[name].shape, program.inputs[name].shape[axis + 1]
            given[name] = given[name].reshape((*shape[:axis], -1, pulse, *shape[axis + 1 :]))
        results = interpret(program, HOST.arrays, [given[name] for name in program.inputs])
        yield (made := dict(zip(program.outputs, results, strict=True)))
        states = {name: made[output] for output, name in program.states.items()}


def _table(identifier: str, rows: Sequence[NDArray[Any]]) -> str:
    listed = ",\n".join(f"    {{{', '.join(map(_number, x.flat)) or 0}}}" for x in rows)
    kind, size = c_type(rows[0].dtype), max(rows[0].size, 1)
    return f"static const {kind} {identifier}[CALLS][{size}] = {{\n{listed}}};"


def _number(x: Any) -> str:
    if x.dtype == np.float16:
        return str(x.view(np.uint16))
    if x.dtype.kind != "f":
        return "INT64_MIN" if int(x) == -(1 << 63) else f"{int(x)}{'u' * (x.dtype.kind == 'u')}"
    if not np.isfinite(x):
        return "NAN" if np.isnan(x) else "INFINITY" if x > 0 else "-INFINITY"
    return f"{x!s}{'f' * (x.dtype == np.float32)}"
