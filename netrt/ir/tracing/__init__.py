"""Turning array code into a program: `trace` is the way in, and `Tracer` is its `xp`."""
