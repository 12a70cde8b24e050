"""Python values to and from protobuf messages and files."""
