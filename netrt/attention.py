"""The public name of `netrt.models.attention`."""

import sys

from netrt.models import attention
from netrt.models.attention import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = attention
