"""The public name of `netrt.models.brew`."""

import sys

from netrt.models import brew
from netrt.models.brew import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = brew
