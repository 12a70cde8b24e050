"""netrt: a runtime for operator nets that compiles any recurrent cell into one native loop."""

from netrt.errors import Error

__all__ = ["Error"]
