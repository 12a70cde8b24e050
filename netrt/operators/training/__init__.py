"""Optimizer steps, learning rates, and communication between ranks."""

from netrt.operators.training import accumulate, collectives, counters, optimizers, schedules  # noqa: F401
