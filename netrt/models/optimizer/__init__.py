"""Optimizers: operators, added after a model's gradients, that update its parameters."""

from netrt.models.optimizer.base import Optimizer
from netrt.models.optimizer.build import build_adagrad, build_adam, build_sgd
from netrt.models.optimizer.rules import AdagradOptimizer, AdamOptimizer, SgdOptimizer

__all__ = [
    "AdagradOptimizer",
    "AdamOptimizer",
    "Optimizer",
    "SgdOptimizer",
    "build_adagrad",
    "build_adam",
    "build_sgd",
]
