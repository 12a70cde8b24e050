"""If and While run nested nets on the blobs around them; Do gives a net blobs of its own."""

from netrt.operators.control import blocks, branches, loops, programs  # noqa: F401
