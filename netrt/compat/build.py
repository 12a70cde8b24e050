"""`caffe2.python.build`: how Caffe2's native library was built. netrt has none."""

__all__ = ["CAFFE2_NO_OPERATOR_SCHEMA", "build_options"]

CAFFE2_NO_OPERATOR_SCHEMA = False
build_options: dict[str, str] = {}
