"""The public name of `netrt.models.optimizer`."""

import sys

from netrt.models import optimizer
from netrt.models.optimizer import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = optimizer
