"""Optimizers: operators, added after a model's gradients, that update its parameters."""

from netrt.models.optimizer.base import Optimizer
from netrt.models.optimizer.build import (
    add_weight_decay,
    build_adagrad,
    build_adam,
    build_rms_prop,
    build_sgd,
    get_lr_injection,
    set_lr_injection,
)
from netrt.models.optimizer.rules import (
    AdagradOptimizer,
    AdamOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
)

__all__ = [
    "AdagradOptimizer",
    "AdamOptimizer",
    "Optimizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "add_weight_decay",
    "build_adagrad",
    "build_adam",
    "build_rms_prop",
    "build_sgd",
    "get_lr_injection",
    "set_lr_injection",
]
