"""RecurrentNetwork and its gradient: a nested net, run once per step with `Arrays.scan`."""

from netrt.operators.recurrent import backward, forward  # noqa: F401
