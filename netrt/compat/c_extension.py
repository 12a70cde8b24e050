"""`workspace.C`: the part of Caffe2's extension module that programs reached into."""

from netrt import runtime, workspace

__all__ = [
    "Workspace",
    "cudnn_convolution_bwd_data_algo_count",
    "cudnn_convolution_bwd_filter_algo_count",
    "cudnn_convolution_fwd_algo_count",
]

Workspace = runtime.Workspace

cudnn_convolution_bwd_data_algo_count = 0
cudnn_convolution_bwd_filter_algo_count = 0
cudnn_convolution_fwd_algo_count = 0
