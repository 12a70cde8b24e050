"""Python values to and from protobuf messages and files."""

__all__: list[str] = []
