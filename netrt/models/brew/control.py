"""Branches and loops, whose nets are those of other models."""

from collections.abc import Iterable

from netrt.graph.blobs import Blob
from netrt.graph.control import add_if_op, add_while_op
from netrt.models.brew.defaults import helper
from netrt.models.model_helper import ModelHelper


@helper
def cond(
    model: ModelHelper,
    cond_blob: Blob,
    external_blobs: Iterable[Blob],
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    """Run `then_model` if the boolean `cond_blob` is true, or else `else_model`.

    `external_blobs` lists the blobs of `model` that they may write.
    """
    else_net = else_model.net if else_model else None
    add_if_op(model.net, cond_blob, external_blobs, then_model.net, else_net)


@helper
def loop(
    model: ModelHelper,
    cond_blob: Blob,
    external_blobs: Iterable[Blob],
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    """Run `loop_model` as long as the boolean `cond_blob` is true.

    `cond_model` computes that blob before each iteration. `external_blobs` lists the blobs of
    `model` that the two may write.
    """
    cond_net = cond_model.net if cond_model else None
    add_while_op(model.net, cond_blob, external_blobs, loop_model.net, cond_net)
