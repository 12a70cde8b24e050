"""ONNX files as models, and models as ONNX files."""
