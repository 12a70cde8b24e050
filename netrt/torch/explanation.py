"""Telling what `compile` makes of a call."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from torch import nn

from netrt.torch.compiled import original_of
from netrt.torch.replay.blocks import Block, Loop, Special, Unreplayable, where
from netrt.torch.replay.dispatch import pays
from netrt.torch.replay.kernels import Kernels
from netrt.torch.replay.recording import Recording
from netrt.torch.replay.replays import Replay
from netrt.torch.replay.stages import Plan
from netrt.torch.replay.watch import Watch

_ALWAYS = [
    "another shape or type of a tensor",
    "train() or eval(), no_grad, autocast, or a new hook",
    "another value of an argument, attribute, closure or global that the code names",
]


def explain(model: Any, *args: Any, **kwargs: Any) -> None:
    """Print the loops of one call, what stays in PyTorch, and what would be recorded anew.

    It makes the call, and then puts back what that has changed.
    """
    model = original_of(model)
    recording = Recording(
        Watch(), model.forward if isinstance(model, nn.Module) else model, args, kwargs
    )
    try:
        state = recording.state()
        replay = Replay(recording.script(state, whole=False), state.objects, Kernels(), whole=False)
    except Unreplayable as error:
        print(f"It stays in PyTorch: {error}.")
        return
    finally:
        recording.undo()
    plan, nodes = replay.plan, [*replay.script.block.walk()]
    if pays(replay, recording.operations):
        print(
            f"Its {recording.operations:,} operations become {len(nodes):,}, "
            f"of which netrt computes {len(plan.native):,}."
        )
    else:
        print("It stays in PyTorch: netrt would compute too little of it to be quicker.")
        plan.native.clear()
    checks = dict.fromkeys(where(x.source) for x in nodes if x.op is Special.CHECK)
    left = Counter(f"{reason}, at {where(node.source)}" for node, reason in plan.left.items())
    changes = dict.fromkeys(replay.script.outcome.changes)
    sections = {
        "Loops": [*_loops(plan.block, plan)] or ["none"],
        "Left to PyTorch": [*left],
        "It assigns to": [", ".join(changes)] * bool(changes),
        "It is recorded again for": [
            *_ALWAYS,
            *(f"another answer from a tensor at {x}" for x in checks),
        ],
    }
    for title, lines in sections.items():
        if lines:
            print(f"{title}:", *lines, sep="\n  ")


def _loops(block: Block, plan: Plan) -> Iterator[str]:
    for node in block.nodes:
        if type(loop := node.op) is Loop:
            lines: dict[str, set[int]] = {}
            for file, line in (x.source for x in loop.body.walk() if x.source[1]):
                lines.setdefault(file, set()).add(line)
            how = "native" if node in plan.native else "in Python"
            yield f"{loop.steps} steps of {len(loop.body.nodes)} operations, {how}"
            yield from (f"  {file}, lines {min(x)} to {max(x)}" for file, x in lines.items())
            yield from (f"  {line}" for line in _loops(loop.body, plan))
