"""ONNX files, to and from programs."""
