"""Building nets: blobs, scopes, operators as methods, gradients and rewrites."""

from netrt.graph import control  # noqa: F401 (it registers the gradients of Do, If and While)
