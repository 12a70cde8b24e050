"""The header, which is the library's manual."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from netrt.compiler.cpu.standalone import BAD_MEMORY, BAD_SIZE, Standalone
from netrt.compiler.schedule.memory import ALIGNMENT
from netrt.deploy.library.c_text import MARK, c_type, comment, identifiers, string_literal
from netrt.deploy.library.call import Call
from netrt.deploy.library.targets import Platform
from netrt.deploy.streaming.flows import TIME
from netrt.ir.dims import Dim, Dims, evaluate, substitute, symbol
from netrt.ir.primitives import DType

STACK_BYTES = 8192


class Parameter(NamedTuple):
    name: str  # the model's
    identifier: str
    dtype: DType
    shape: Dims
    is_input: bool


def parameters_of(call: Call) -> list[Parameter]:
    """The arrays of `run`."""
    found = []
    for name, identifier in identifiers("in", call.inputs).items():
        shape, dtype = call.program.inputs[name]
        if call.pulsed and (at := call.pulsed.axes.get(name)) is not None:
            shape = (*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :])
        found.append(Parameter(name, identifier, dtype, shape, True))
    for name, identifier in identifiers("out", call.outputs).items():
        y = call.program.outputs[name]
        found.append(Parameter(name, identifier, y.dtype, y.shape, False))
    return found


def header(name: str, call: Call, compiled: Standalone, platform: Platform) -> str:
    macro = name.upper()
    about = comment(
        f"A model for {platform.name} with {platform.isa}. Link lib{name}.a, which holds "
        f"{compiled.weight_bytes:,} bytes of weights.",
        f"No function allocates, locks, or uses over {STACK_BYTES // 1024} kB of stack. Each "
        "stream has one block of memory, which is the caller's. So any number of threads may run, "
        "each with its own block. All arrays are dense and row-major.",
    )
    sections = [
        f"{MARK}\n{about}",
        f"#ifndef NETRT_{macro}_H\n#define NETRT_{macro}_H",
        "#include <stddef.h>\n#include <stdint.h>",
        comment(
            "The bytes of a stream's memory. The first STATE_SIZE of them are all that lasts from "
            "call to call, so a copy of those saves the stream."
        )
        + _defines(
            macro,
            MEMORY_SIZE=compiled.memory_bytes,
            MEMORY_ALIGNMENT=ALIGNMENT,
            STATE_SIZE=compiled.state_bytes,
        ),
        *_sizes(macro, call),
        *(_array(macro, x, call) for x in parameters_of(call)),
        *_states(macro, call, compiled),
        comment("Errors. A positive code is a check of the model's that failed.")
        + _defines(macro, BAD_MEMORY=f"({BAD_MEMORY})", BAD_SIZE=f"({BAD_SIZE})"),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *_functions(name, call),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(sections)


def _defines(prefix: str, **values: object) -> str:
    return "".join(f"\n#define {prefix}_{name} {value}" for name, value in values.items())


def _in_callers_terms(dim: Dim, call: Call) -> Dim:
    return substitute(dim, {name: symbol(name) // x.unit for name, x in call.sizes.items()})


def _shown(dim: Dim, call: Call) -> str:
    for name, size in call.sizes.items():
        if dim == size.unit * symbol(name):
            return name
    return str(_in_callers_terms(dim, call)).replace("*", " * ").replace("//", " / ")


def _sizes(macro: str, call: Call) -> Iterator[str]:
    for name, (bound, unit) in call.sizes.items():
        multiple = f", and a multiple of {unit}" * (unit > 1)
        yield comment(f"The size {name} is from {unit} to this{multiple}.") + _defines(
            macro, **{f"{name.upper()}_MAX": bound}
        )
    if guards := call.program.guards:
        facts = (f"{_shown(dim, call)} {'!=' if nonzero else '>='} 0" for dim, nonzero in guards)
        yield comment(f"The model also needs {' and '.join(facts)}.")


def _array(macro: str, x: Parameter, call: Call) -> str:
    largest = {name: size.bound // size.unit for name, size in call.sizes.items()}
    ends = [dict.fromkeys(largest, 1), largest]
    shape = [max(evaluate(dim, sizes) for sizes in ends) for dim in x.shape]
    notes = [f"{x.identifier}: {x.dtype.name} [{', '.join(_shown(n, call) for n in x.shape)}]."]
    values = {"NAME": string_literal(x.name), **{f"DIM{i}": n for i, n in enumerate(shape)}}
    values["SIZE"] = math.prod(shape)
    if shape != [*x.shape]:
        notes.append("The numbers below are the largest.")
    if x.is_input and x.name in call.constants:
        notes.append(f"It must be {call.constants[x.name].tolist()}.")
    if call.pulsed and not x.is_input and (timing := call.pulsed.timings.get(x.name)):
        length = substitute(timing.length, {TIME: symbol("steps") // call.pulsed.unit})
        notes.append(
            f"Axis {timing.axis} is time. Drop the first DELAY entries after a reset; the next "
            f"{str(length).replace('//', ' / ')} are the sequence's."
        )
        values["DELAY"] = timing.delay
    return comment(" ".join(notes)) + _defines(f"{macro}_{x.identifier.upper()}", **values)


def _states(macro: str, call: Call, compiled: Standalone) -> Iterator[str]:
    """The model's own. netrt's start with a slash."""
    own = [name for name in call.first_values if not name.startswith("/")]
    for name, identifier in identifiers("state", own).items():
        x, offset = call.first_values[name], compiled.state_offsets[name]
        about = f"A state: {x.dtype.name} {[*x.shape]}, so many bytes into the memory."
        values = {"NAME": string_literal(name), "OFFSET": offset, "COUNT": x.size}
        yield comment(about) + _defines(f"{macro}_{identifier.upper()}", **values)


def _functions(name: str, call: Call) -> Iterator[str]:
    arrays = [
        f"{'const ' * x.is_input}{c_type(x.dtype)} *{x.identifier}" for x in parameters_of(call)
    ]
    listed = ",\n    ".join(["void *memory", *arrays, *(f"int32_t {n}" for n in call.sizes)])
    functions = {
        f"int32_t {name}_is_supported(void)": "Whether this processor can run the library.",
        f"size_t {name}_memory_size(void)": "MEMORY_SIZE, for callers without this header.",
        f"void {name}_reset(void *memory)": "Starts a sequence. Call it before the first run.",
        f"int32_t {name}_run(\n    {listed})": (
            "Gives 0, or an error; the states and the outputs are then as they were. An output "
            "may share its memory with an input."
        ),
        f"const char *{name}_error(int32_t code)": "What a code of run means.",
    }
    if call.pulsed:
        functions[f"void {name}_end(void *memory, int64_t steps)"] = (
            "Tells how many steps the whole sequence has. Call it before the run that takes the "
            "last of them. Fill that chunk with zeros, and run chunks of zeros until the delayed "
            "outputs have come."
        )
    return (f"{comment(about)}\n{declaration};" for declaration, about in functions.items())
