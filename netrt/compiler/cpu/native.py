"""From LLVM's text to machine code, and loading that into this process."""

import functools
import itertools
import os
import re
import threading
from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from netrt.compiler.cpu import float16
from netrt.compiler.cpu.target import Target
from netrt.errors import Error

_LIBRARY_NUMBERS = itertools.count()
_LLVM_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # or a child could find it held by a thread that is gone
    os.register_at_fork(
        before=_LLVM_LOCK.acquire,
        after_in_parent=_LLVM_LOCK.release,
        after_in_child=_LLVM_LOCK.release,
    )


def object_code(text: str, target: Target) -> bytes:
    """For `Library`. Its linker puts code, constants and the functions that they call at any
    distance from each other, and aborts if a relocation cannot span it. So the model is large.
    """
    return _compiled(text, target, "default", "jitdefault")


def library_code(text: str, target: Target) -> bytes:
    """For a system's linker, in a program or in a shared library."""
    if needed := re.search(r"@llvm\.(sin|cos|pow)\.", text):
        raise Error(f"{needed[1]} in float64 would need the C library's mathematics")
    return _compiled(text, target, "static" if target.is_wasm else "pic", "default")


def _compiled(text: str, target: Target, relocation: str, model: str) -> bytes:
    if not (target.is_arm or target.has("f16c")) and " half" in text:
        text += "\n" + float16.emit_conversions(target)
    with _LLVM_LOCK:
        machine = _machine(target, relocation, model)
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The text is vectorised and tiled already. It needs only tidying, which is quick.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(
            module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
        )
        return bytes(machine.emit_object(module))


class Library:
    """Loaded object code, which is unloaded with this object."""

    def __init__(self, code: bytes, exports: list[str], imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with _LLVM_LOCK:
            self._tracker = builder.link(_linker(), f"library{next(_LIBRARY_NUMBERS)}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])


@functools.cache
def _machine(target: Target, relocation: str, model: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc=relocation, codemodel=model
    )


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(suppress_errors=True)
