"""Small trials of the installed PyTorch, made once, before netrt relies on what they show."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from netrt.torch import internals
from netrt.torch.sizes import evaluated

_Result = TypeVar("_Result")
aten = torch.ops.aten


def in_default_modes(function: Callable[[], _Result]) -> _Result:
    """PyTorch's modes, such as `no_grad`, fake tensors and checkpointing, belong to a thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@cache
def require(*probes: Callable[[], bool]) -> None:
    """Raise unless each is true. A probe's name says what netrt needs to do."""
    for probe in probes:
        reason = f"it cannot {probe.__name__.strip('_').replace('_', ' ')}"
        try:
            works = in_default_modes(probe)
        except Exception as error:
            raise internals.unsupported(f"{reason} ({type(error).__name__}: {error})") from error
        if not works:
            raise internals.unsupported(reason)


def _trace_without_data() -> bool:
    def step(x: Tensor, written: Tensor) -> Tensor:
        before = internals.was_written(written)
        written.zero_()
        seen.extend([not before, internals.was_written(written), internals.is_fake(inputs[0])])
        internals.label_next_nodes("here")
        y = x.detach().exp()
        seen.extend([internals.is_view(y[:, 0]), not internals.is_view(y)])
        y[:, 0].neg_()
        return y if x.shape[0] < 6 and x.shape[0] != 5 else x

    seen: list[bool] = []
    with internals.fake_tensors() as symbols:
        inputs = [torch.empty(batch := symbols.new(3), 2), torch.empty(2)]
        module = internals.functional_graph(step, inputs, {aten.exp.default: torch.sin})
    nodes = {node.target: node for node in module.graph.nodes if node.op == "call_function"}
    symbol = internals.expression_of(batch)
    return (
        all(seen)
        and {aten.detach.default, aten.sin.default, aten.neg.default} <= nodes.keys()
        and nodes[aten.sin.default].meta["stack_trace"] == "here"
        and internals.example_of(batch) == 3
        and [n for n in (4, 5, 6) if all(evaluated(x, {symbol: n}) for x in symbols.guards)] == [4]
    )


def _see_what_bypasses_autograd() -> bool:
    class Listener(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kw: Any = None) -> Any:
            seen.append((getattr(func, "__self__", None), func.__name__))
            return func(*args, **kw or {})

    seen: list[tuple[object, str]] = []
    x: Any = torch.zeros(1, requires_grad=True)
    with Listener():
        x.data = x.data
        if x.requires_grad:
            x.register_hook(print)
    return seen == [
        (Tensor.data, "__get__"),
        (Tensor.data, "__set__"),
        (Tensor.requires_grad, "__get__"),
        (None, "register_hook"),
    ]


def _intercept_autograd_functions() -> bool:
    class Identity(Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return x.clone()

    class WithSetup(Function):
        forward = staticmethod(lambda x: x.clone())
        setup_context = staticmethod(lambda ctx, inputs, output: None)

    bound: list[Any] = [Identity.apply, WithSetup.apply]
    with internals.intercepting_functions(lambda function, x: x + 1):
        intercepted = [apply(torch.zeros(())).item() for apply in bound]
        with torch.no_grad():
            left_alone = [apply(torch.zeros(())).item() for apply in bound]
    return intercepted == [1, 1] and left_alone == [0, 0]


def _notice_function_transforms() -> bool:
    under = torch.vmap(lambda x: x + internals.is_under_func_transform())(torch.zeros(1))
    return bool(under) and not internals.is_under_func_transform()


def _swap_the_tensors_of_a_module() -> bool:
    module, stand_in = nn.BatchNorm1d(1), torch.zeros(1)
    for table in internals.tensor_tables(module):
        table.update(dict.fromkeys(table, stand_in))
    return module.weight is stand_in and module.running_mean is stand_in


def _keep_fake_tensors_out_of_the_parametrization_cache() -> bool:
    module = nn.PReLU()
    parametrize.register_parametrization(module, "weight", nn.Tanh())
    with parametrize.cached(), internals.separate_parametrization_cache() as entries:
        weight = module.weight
        return internals.caches_parametrizations() and any(x is weight for x in entries.values())


def find_the_hooks_of_a_module() -> bool:
    module, first, second = nn.Identity(), nn.Identity(), nn.Identity()
    handles = [module.register_forward_pre_hook(print), module.register_forward_hook(print)]
    first.register_full_backward_pre_hook(print)
    second.register_full_backward_hook(print)
    found = [internals.has_backward_hooks(each) for each in (module, first, second)]
    with nn.modules.module.register_module_forward_hook(lambda *_: None) as everywhere:
        return (
            internals.forward_hooks(module) == {handle.id: print for handle in handles}
            and everywhere.id in internals.forward_hooks(None)
            and found == [False, True, True]
        )


def _record_operations() -> bool:
    class Listener(internals.PlainDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kw: Any = None) -> Any:
            seen.append((op, internals.written_arguments(op)))
            return op(*args, **kw or {})

    seen: list[tuple[Any, list[int]]] = []
    x = torch.zeros(2)
    with Listener():  # type: ignore[no-untyped-call]
        x.exp().neg_()
        with internals.with_data():
            x.sin()
    return (
        seen == [(aten.exp.default, []), (aten.neg_.default, [0])]
        and internals.defaults_of(aten.topk.default)[2:] == [-1, True, True]
        and internals.is_composite(aten.linear.default)
        and not internals.is_composite(aten.mm.default)
    )


def _notice_writes_and_shared_memory() -> bool:
    x, other = torch.zeros(2), torch.zeros(2)
    before = internals.version_of(x)
    x[0].neg_()
    whole, part, apart = map(internals.address_of, (x, x[1:], other))
    with internals.without_data():
        is_fake = internals.is_fake(torch.empty(2))
    return internals.version_of(x) > before and whole == part != apart and is_fake


def _notice_other_modes() -> bool:
    modes: list[Any] = [torch.autograd.forward_ad.dual_level(), torch.device("meta")]
    for mode in (*modes, internals.without_data()):
        with mode:
            if not internals.transforming_mode():
                return False
    with torch.autograd.graph.save_on_cpu():
        has_hooks = internals.has_saved_tensor_hooks()
    return has_hooks and not internals.has_saved_tensor_hooks()


FOR_CELLS = (
    _trace_without_data,
    _see_what_bypasses_autograd,
    _intercept_autograd_functions,
    _notice_function_transforms,
    _swap_the_tensors_of_a_module,
    _keep_fake_tensors_out_of_the_parametrization_cache,
    find_the_hooks_of_a_module,
)

FOR_REPLAYS = (
    _record_operations,
    _notice_writes_and_shared_memory,
    _notice_other_modes,
    _see_what_bypasses_autograd,
    _intercept_autograd_functions,
    _notice_function_transforms,
    find_the_hooks_of_a_module,
)
