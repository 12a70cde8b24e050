"""netrt's own descriptor pool, so that another package's caffe2.proto cannot clash with ours."""

from google.protobuf.descriptor_pool import DescriptorPool

POOL = DescriptorPool()
