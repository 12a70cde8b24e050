"""All that netrt uses of PyTorch beyond its public interface.

Any release may change these, and some would then fail without a word. So `probes` tries each one
before its first use. No other module may import or touch a private name of PyTorch's.
"""

import inspect
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.autograd import Function
from torch.nn.utils import parametrize

from netrt.errors import Error


def unsupported(reason: str) -> Error:
    return Error(
        f"netrt.torch does not work with PyTorch {torch.__version__}: {reason}. "
        "docs/pytorch.md lists the versions that it is tested with"
    )


try:
    from torch._decomp import core_aten_decompositions as core_aten_decompositions
    from torch._decomp import get_decompositions as get_decompositions
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo.source import ConstantSource
    from torch._subclasses import fake_tensor
    from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
    from torch.fx.experimental import symbolic_shapes
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv
    from torch.fx.traceback import preserve_node_meta, set_stack_trace
    from torch.utils import _pytree
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
    from torch.utils._python_dispatch import _disable_current_modes, is_in_torch_dispatch_mode

    NEEDS_DATA = (
        fake_tensor.DataDependentOutputException,
        fake_tensor.DynamicOutputShapeException,
        symbolic_shapes.GuardOnDataDependentSymNode,
    )
except (ImportError, AttributeError) as error:
    raise unsupported(str(error)) from error

pytree = _pytree
FAKE_TENSOR_LOG = fake_tensor.__name__


# Tracing


class Symbols:
    """The symbolic sizes of one trace."""

    def __init__(self) -> None:
        self.shapes, self._count = ShapeEnv(), itertools.count()

    def new(self, example: int) -> Any:
        """PyTorch has no symbols below 2."""
        if example < 2:
            return example
        source, kind = (
            ConstantSource(f"size{next(self._count)}"),
            symbolic_shapes.DimDynamic.DYNAMIC,
        )
        return self.shapes.create_symintnode(
            self.shapes.create_symbol(example, source, kind), hint=example
        )

    @property
    def guards(self) -> list[Any]:
        """What has been assumed of them, in SymPy's terms."""
        return [guard.expr for guard in self.shapes.guards]


@contextmanager
def fake_tensors() -> Iterator[Symbols]:
    """New tensors have no data."""
    symbols = Symbols()
    mode = fake_tensor.FakeTensorMode(shape_env=symbols.shapes, allow_non_fake_inputs=True)
    with enable_python_dispatcher(), preserve_node_meta(), mode:
        yield symbols


class _WithoutSolverChecks(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A graph cannot hold them. Whoever runs a solver checks its result instead."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_check = func is torch.ops.aten._linalg_check_errors.default
        return None if is_check else func(*args, **kwargs or {})


def functional_graph(
    function: Callable[..., Any], inputs: Sequence[Tensor], decompositions: Mapping[Any, Any]
) -> fx.GraphModule:
    """Its ATen operations on fake tensors, with no writes in place and no assertions."""

    def unchecked(*arguments: Tensor) -> Any:
        with _WithoutSolverChecks():  # type: ignore[no-untyped-call]
            return function(*arguments)

    functional = dispatch_functionalize(unchecked, FunctionalTensorMode())
    module: fx.GraphModule = make_fx(functional, decompositions, tracing_mode="symbolic")(*inputs)
    graph = module.graph
    for assertion in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_async.msg):
        graph.erase_node(assertion)
    graph.eliminate_dead_code()
    return module


def label_next_nodes(label: str) -> None:
    """It becomes their `meta["stack_trace"]`."""
    set_stack_trace([label])


def expression_of(size: Any) -> Any:
    """A symbolic number in SymPy's terms."""
    return size.node.expr


def example_of(size: Any) -> Any:
    """The value that a symbolic number had in the traced call. Asking adds no guard."""
    return size.node.hint


# Tensors


def is_fake(value: object) -> bool:
    return isinstance(value, fake_tensor.FakeTensor)


def is_view(tensor: Tensor) -> bool:
    return tensor._base is not None


def was_written(tensor: Tensor) -> bool:
    return tensor._version > 0


def version_of(tensor: Tensor) -> int:
    """It grows with each write."""
    return 0 if tensor.is_inference() else tensor._version


def is_plain(tensor: Tensor) -> bool:
    """Dense, and of no class that changes what operations do."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.layout is torch.strided
        and not tensor.is_nested
    )


def address_of(tensor: Tensor) -> int:
    """Equal for tensors that are views of one."""
    return tensor.untyped_storage().data_ptr() or -id(tensor)


# Modules

MODULE_TABLES = ("_parameters", "_buffers", "_modules")


def tensor_tables(module: nn.Module) -> list[dict[str, Any]]:
    """The dictionaries in which it keeps its own parameters and buffers."""
    return [module._parameters, module._buffers]


def forward_hooks(module: nn.Module | None) -> dict[int, Any]:
    """Those before and after `forward`, by their handles' ids. For None, those of all modules."""
    if module is None:
        everywhere = nn.modules.module
        return {**everywhere._global_forward_pre_hooks, **everywhere._global_forward_hooks}
    return {**module._forward_pre_hooks, **module._forward_hooks}


def has_backward_hooks(module: nn.Module | None) -> bool:
    if module is None:
        everywhere = nn.modules.module
        return bool(everywhere._global_backward_pre_hooks or everywhere._global_backward_hooks)
    return bool(module._backward_pre_hooks or module._backward_hooks)


def caches_parametrizations() -> bool:
    """Whether the caller is within `parametrize.cached()`."""
    return bool(parametrize._cache_enabled)


@contextmanager
def separate_parametrization_cache() -> Iterator[Mapping[Any, Any]]:
    """`parametrize.cached()` gets an empty cache for a while. This gives it."""
    original, parametrize._cache = parametrize._cache, {}
    try:
        yield parametrize._cache
    finally:
        parametrize._cache = original


# Autograd


def is_under_func_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


def has_saved_tensor_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("asked"):
            return False
    except RuntimeError:
        return True


def takes_context(function: type[Function]) -> bool:
    """Whether the first argument of its `forward` is the context."""
    return function.setup_context is Function.setup_context


@contextmanager
def wrapping_forwards(wrapper: Callable[..., Any]) -> Iterator[None]:
    """In this thread, while gradients are on, `F.apply` calls `wrapper(F, F.forward, ...)`.

    PyTorch has no hook for this. `spike = Spike.apply` is bound long before, and from 2.14 on it
    is native code. But each call asks the class for `_backward_cls`, turns gradients off, and asks
    it for `forward`; and the metaclass can answer.
    """
    metaclass: Any = type(Function)
    thread, outer = threading.get_ident(), vars(metaclass).get("__getattribute__")
    entered = None  # the Function whose `apply` has begun with gradients on

    def look_up(function: type[Function], name: str) -> Any:
        nonlocal entered
        found = type.__getattribute__(function, name)
        if threading.get_ident() == thread:
            if name == "_backward_cls":
                entered = function if torch.is_grad_enabled() else None
            elif name == "forward" and function is entered and not torch.is_grad_enabled():
                entered = None
                return partial(wrapper, function, found)
        return found

    metaclass.__getattribute__ = look_up
    try:
        yield
    finally:
        del metaclass.__getattribute__
        if outer:
            metaclass.__getattribute__ = outer


def intercepting_functions(call: Callable[..., Any]) -> AbstractContextManager[None]:
    """Likewise `F.apply(...)` gives `call(F, ...)`, with gradients on."""

    def forward(function: type[Function], _: Any, /, *arguments: Any, **keywords: Any) -> Any:
        with torch.enable_grad():
            return call(function, *arguments[takes_context(function) :], **keywords)

    return wrapping_forwards(forward)


# Operations and modes


class PlainDispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """For use where `torch.compile` is off already, so that it need not be turned off each time."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


@cache
def written_arguments(op: Any) -> list[int]:
    return [i for i, x in enumerate(op._schema.arguments) if x.alias_info and x.alias_info.is_write]


def defaults_of(op: Any) -> list[Any]:
    """Of its positional arguments."""
    return [x.default_value for x in op._schema.arguments if not x.kwarg_only]


def is_composite(op: Any) -> bool:
    """Whether it is made of other operations, which autograd sees in its place."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return has("CompositeImplicitAutograd") and not has("CPU")


def transforming_mode() -> str | None:
    """What gives operations another meaning just now."""
    if is_under_func_transform() or torch.autograd.forward_ad._current_level >= 0:
        return "a transform of torch.func, or forward-mode derivatives"
    if torch.jit.is_tracing() or is_in_torch_dispatch_mode() != is_in_torch_dispatch_mode(False):  # type: ignore[attr-defined, no-untyped-call]
        return "one of PyTorch's tracers"
    if torch._C._is_torch_function_mode_enabled():
        return "a TorchFunctionMode, such as a default device"
    return "parametrize.cached()" if caches_parametrizations() else None


def validates_distributions() -> bool:
    return torch.distributions.Distribution._validate_args


def with_data() -> AbstractContextManager[Any]:
    """Undoes `without_data` for a while."""
    return _disable_current_modes()


def without_data() -> AbstractContextManager[Any]:
    """New tensors have none."""
    return fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)


def without_onednn() -> AbstractContextManager[Any]:
    flags: Any = torch.backends.mkldnn.flags
    return flags(**dict.fromkeys(inspect.signature(flags).parameters) | {"enabled": False})  # type: ignore[no-any-return]
