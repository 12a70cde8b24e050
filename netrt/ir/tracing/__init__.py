"""The array protocol's third back end: it computes nothing, and records a graph."""

__all__: list[str] = []
