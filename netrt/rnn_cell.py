"""The public name of `netrt.models.rnn_cell`."""

import sys

from netrt.models import rnn_cell
from netrt.models.rnn_cell import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = rnn_cell
