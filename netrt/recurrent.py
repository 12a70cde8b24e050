"""The public name of `netrt.models.recurrent`."""

import sys

from netrt.models import recurrent
from netrt.models.recurrent import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = recurrent
