"""Caffe2's own model files, and its way to serve them."""
