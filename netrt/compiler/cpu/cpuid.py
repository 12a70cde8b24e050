"""A function that asks the processor whether it has a target's instructions."""

from netrt.compiler.cpu.assembly import I32, I64, POINTER, Function, Module, Value, Variable
from netrt.compiler.cpu.target import Target

_EAX, _EBX, _ECX = range(3)
_EXTENDED = 0x80000001
# The leaf, the register and the bit.
_FEATURES = {
    **{x: (1, _ECX, bit) for x, bit in [("sse3", 0), ("ssse3", 9), ("fma", 12), ("cx16", 13)]},
    **{x: (1, _ECX, bit) for x, bit in [("sse4.1", 19), ("sse4.2", 20), ("movbe", 22)]},
    **{x: (1, _ECX, bit) for x, bit in [("popcnt", 23), ("avx", 28), ("f16c", 29)]},
    "xsave": (1, _ECX, 27),  # and the system has turned it on
    **{x: (7, _EBX, bit) for x, bit in [("bmi", 3), ("avx2", 5), ("bmi2", 8), ("avx512f", 16)]},
    **{f"avx512{x}": (7, _EBX, bit) for x, bit in [("dq", 17), ("cd", 28), ("bw", 30), ("vl", 31)]},
    "avx512vnni": (7, _ECX, 11),
    "lzcnt": (_EXTENDED, _ECX, 5),
}
_SAVED_REGISTERS = {"avx": 0x06, "avx512f": 0xE6}  # the bits of XCR0

# As bytes, since inline assembly needs a parser that llvmlite has only for the host.
_CPUID = bytes.fromhex(
    "53 89f8 31c9 0fa2"  # push rbx; mov eax, edi; xor ecx, ecx; cpuid
    "8906 895e04 894e08"  # mov [rsi], eax; mov [rsi+4], ebx; mov [rsi+8], ecx
    "5b c3"  # pop rbx; ret
)


def emit_is_supported(module: Module, target: Target) -> tuple[Function, Value]:
    function = Function(module, [])
    if not target.is_x86:  # every 64-bit ARM has NEON, and an engine refuses what it cannot run
        return function, function.constant(I32, 1)
    function.attributes = '"target-cpu"="x86-64" "target-features"="+xsave"'
    cpuid = module.machine_code("x86_64_sysvcc", [I32, POINTER], _CPUID)
    registers = function.allocate(I32, 3)

    def ask(leaf: int, register: int) -> Value:
        function.do(f"call x86_64_sysvcc void {cpuid}(i32 {leaf}, {registers})")
        return registers.advanced(register, I32).load(I32)

    answer, done = Variable(function.constant(I32, 0)), function.new_label()
    needs: dict[tuple[int, int], int] = {}
    for name, (leaf, register, bit) in _FEATURES.items():
        if target.has(name):
            needs[leaf, register] = needs.get((leaf, register), 0) | 1 << bit
    for (leaf, register), bits in needs.items():
        if leaf == 7:
            function.jump_if(ask(0, _EAX) < leaf, done)
        function.jump_if((ask(leaf, register) & bits).differs(bits), done)
    for name, bits in _SAVED_REGISTERS.items():
        if target.has(name):
            saved = function.call(I64, "@llvm.x86.xgetbv", function.constant(I32, 0))
            function.jump_if((saved & bits).differs(bits), done)
    answer.set(1)
    function.enter(done)
    return function, answer.get()
