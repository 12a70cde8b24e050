"""Making an OperatorDef, and the values that go into one."""

from collections.abc import Iterable
from typing import Any

from netrt import proto
from netrt.errors import Error
from netrt.formats.arguments import make_argument
from netrt.graph.blobs import BlobReference, Blobs, scoped_blobs
from netrt.graph.scope import CurrentDeviceScope
from netrt.operators.definition import unknown_arguments
from netrt.operators.registry import OPERATORS
from netrt.proto import Argument, OperatorDef, TensorProto

_refuses_unknown_arguments = True


class DataType:
    """The values of the arguments `dtype` and `to`."""

    UNDEFINED: int = TensorProto.UNDEFINED
    FLOAT: int = TensorProto.FLOAT
    INT32: int = TensorProto.INT32
    BYTE: int = TensorProto.BYTE
    STRING: int = TensorProto.STRING
    BOOL: int = TensorProto.BOOL
    UINT8: int = TensorProto.UINT8
    INT8: int = TensorProto.INT8
    UINT16: int = TensorProto.UINT16
    INT16: int = TensorProto.INT16
    INT64: int = TensorProto.INT64
    FLOAT16: int = TensorProto.FLOAT16
    DOUBLE: int = TensorProto.DOUBLE


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> proto.DeviceOption:
    """The message that names a device: `proto.CPU`, or `proto.CUDA` and its index."""
    return proto.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type == proto.CUDA


def IsOperator(op_type: str) -> bool:
    return op_type in OPERATORS


def CreateOperator(
    operator_type: str,
    inputs: Blobs,
    outputs: Blobs,
    name: str = "",
    control_input: Blobs | None = None,
    device_option: proto.DeviceOption | None = None,
    arg: Iterable[Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> OperatorDef:
    """An operator in the current name and device scopes.

    Further keywords are its arguments; one that is None is left out, and `random_seed` goes to its
    device option. Only the names of the operator and of its arguments are checked here.
    """
    seed = kwargs.pop("random_seed", None)
    try:
        op = OperatorDef(
            type=operator_type,
            name=name,
            input=map(str, scoped_blobs(inputs)),
            output=map(str, scoped_blobs(outputs)),
            control_input=map(str, scoped_blobs(control_input or [])),
            device_option=device_option or CurrentDeviceScope(),
            arg=arg,
            engine=engine,
            debug_info=debug_info,
        )
        op.arg.extend(
            make_argument(key, _plain(value)) for key, value in kwargs.items() if value is not None
        )
    except Error as error:
        raise Error(f"{operator_type}: {error}") from None
    if seed is not None:
        op.device_option.random_seed = seed
    for message in unknown_arguments(op) if _refuses_unknown_arguments else ():
        raise Error(message)
    return op


def tolerate_unknown_arguments() -> None:
    """From now on an operator keeps them, as in Caffe2. Creating its net warns of them."""
    global _refuses_unknown_arguments
    _refuses_unknown_arguments = False


def _plain(value: Any) -> Any:
    """The value with blob references as their names and nets as their messages."""
    if isinstance(value, BlobReference):
        return str(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.Proto() if hasattr(value, "Proto") else value
