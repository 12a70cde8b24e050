"""`caffe2.python.predictor`: Caffe2's exporters."""
