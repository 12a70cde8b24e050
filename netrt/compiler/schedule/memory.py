"""Where each buffer lies. A call receives the addresses of the blocks, which hold them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netrt.compiler.schedule.views import Buffer, View
from netrt.ir.dims import Dim, Minimum, Polynomial, atoms_of, divide, from_terms, surely_at_least

ALIGNMENT = 64
FIXED_BLOCKS = 4  # between the inputs and the outputs
# Outputs below this size share one allocation. Larger ones get their own, to be freed on their own.
_SMALL_OUTPUT_BYTES = 1 << 15


class Address(NamedTuple):
    block: int
    offset: Dim  # in bytes


@dataclass
class MemoryPlan:
    """The blocks: inputs, symbols' values, scratch, packed weights, constants, outputs."""

    symbols_block: int
    addresses: dict[Buffer, Address]
    scratch_bytes: Dim
    packed_bytes: Dim
    constants: bytes
    output_bytes: list[Dim]


def plan_memory(
    moments: Sequence[Sequence[View]], results: Sequence[View], input_count: int, grain: int = 8
) -> MemoryPlan:
    """`moments` has the views in use at each. A loop is one, so its buffers never share memory.

    Every buffer starts at a multiple of `grain` bytes in its block.
    """
    uses: dict[Buffer, list[int]] = {view.buffer: [] for view in results}
    for moment, views in enumerate(moments):
        for view in views:
            uses.setdefault(view.buffer, []).append(moment)
    room = {buffer: _bytes(buffer, grain) for buffer in uses}

    def of_kind(kind: str) -> list[Buffer]:
        return [buffer for buffer in uses if buffer.kind == kind]

    addresses = {buffer: Address(buffer.source, 0) for buffer in of_kind("input")}
    returned = {view.buffer for view in results}
    scratch = {buffer: uses[buffer] for buffer in of_kind("temporary") if buffer not in returned}
    scratch_bytes = _share(scratch, room, input_count + 1, addresses)
    packed_bytes = _line_up(of_kind("packed"), room, input_count + 2, addresses)
    constants = of_kind("constant")
    outputs = [buffer for buffer in of_kind("temporary") if buffer in returned]
    small = [buffer for buffer in outputs if surely_at_least(_SMALL_OUTPUT_BYTES, room[buffer])]
    groups = [constants, small, *([x] for x in outputs if x not in small)]
    sizes = [
        _line_up(group, room, block, addresses)
        for block, group in enumerate(groups, input_count + 3)
    ]
    return MemoryPlan(
        symbols_block=input_count,
        addresses=addresses,
        scratch_bytes=scratch_bytes,
        packed_bytes=packed_bytes,
        constants=b"".join(x.source.ljust(room[x], b"\0") for x in constants),
        output_bytes=sizes[1:],
    )


def _line_up(
    buffers: list[Buffer], room: dict[Buffer, Dim], block: int, addresses: dict[Buffer, Address]
) -> Dim:
    end: Dim = 0
    for buffer in buffers:
        addresses[buffer] = Address(block, end)
        end = end + room[buffer]
    return end


@dataclass
class _Slot:
    size: Dim
    buffers: list[Buffer]


def _share(
    uses: dict[Buffer, list[int]],
    room: dict[Buffer, Dim],
    block: int,
    addresses: dict[Buffer, Address],
) -> Dim:
    """Give each buffer the smallest slot that is free and large enough, or else a new one."""
    slots: list[_Slot] = []
    for buffer, moments in uses.items():
        size, best = room[buffer], None
        for slot in slots:
            fits = uses[slot.buffers[-1]][-1] < moments[0] and surely_at_least(slot.size, size)
            if fits and (best is None or surely_at_least(best.size, slot.size)):
                best = slot
        if best is None:
            slots.append(best := _Slot(size, []))
        best.buffers.append(buffer)
    end: Dim = 0
    for slot in sorted(slots, key=lambda slot: divide(slot.size, ALIGNMENT) is None):
        addresses.update(dict.fromkeys(slot.buffers, Address(block, end)))
        # The gap keeps buffers whose sizes are powers of two out of each other's cache sets.
        end = end + slot.size + ALIGNMENT
    return end


def _bytes(buffer: Buffer, grain: int) -> Dim:
    """The buffer's size, rounded up to whole cache lines where that wastes little."""
    size = buffer.size * buffer.dtype.itemsize
    # A minimum may be negative, and then a larger factor would not give a larger size.
    if not isinstance(size, Polynomial) or any(isinstance(x, Minimum) for x in atoms_of(size)):
        return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
    # Rounding small factors up to a whole line would multiply the size.
    unit = ALIGNMENT if min(abs(factor) for _, factor in size.terms) >= 8 * ALIGNMENT else grain
    return from_terms((atoms, -(-factor // unit) * unit) for atoms, factor in size.terms)
