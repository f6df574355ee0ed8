"""Registration as torch ops, with a shortcut past the dispatcher for plain eager calls."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

Function = Callable[..., Any]

PLAIN = (Tensor, torch.nn.Parameter)


def is_traced() -> bool:
    """Whether a tracer or a dispatch mode has to see the calls that are being made."""
    return bool(
        is_compiling()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


def needs_dispatcher(args: tuple[Any, ...]) -> bool:
    """Whether a tracer or a tensor subclass has to see this call."""
    if is_traced():
        return True
    for arg in args:
        if type(arg) in PLAIN:
            if arg.is_meta:
                return True
        elif type(arg) not in (int, float, bool, list) and isinstance(arg, Tensor):
            return True
    return False


def _as_operand(arg: Any) -> Any:
    # A product, unlike torch.tensor, lets torch.compile reuse its graph when the number changes.
    return (
        torch.ones((), dtype=torch.float64, device="cpu") * arg if isinstance(arg, float) else arg
    )


def _refuse_tangents(name: str, args: tuple[Any, ...]) -> None:
    """Torch would take the missing derivative for zero."""
    if any(isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in args):
        raise NotImplementedError(f"{name} has no forward-mode derivative: use reverse mode")


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))
    ctx.options = [value for value in inputs if not isinstance(value, Tensor)]


def _with_autograd(name: str, op: Any, function: Function, backward: Function) -> Function:
    """Give the op its gradients, and return a quicker way to record an eager call."""

    def gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        found = backward(ctx, *grads, *ctx.saved_tensors, *ctx.options)
        return tuple(found[i] if needed else None for i, needed in enumerate(ctx.needs_input_grad))

    def forward(ctx: Any, *args: Any) -> Any:
        number = partial(torch.scalar_tensor, dtype=torch.float64, device="cpu")
        _save_inputs(ctx, tuple(number(x) if isinstance(x, float) else x for x in args), None)
        return function(*args)

    op.register_autograd(gradients, setup_context=_save_inputs)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    recorder: Any = type(name, (torch.autograd.Function,), methods)
    return cast(Function, recorder.apply)


def torch_op(
    signature: str, fake: Function, backward: Function | None = None, mutates: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Register the decorated function as `torch.ops.hsface_kernels.<name>`.

    Tensors come first in the signature, and a float may stand for any of them. `backward` gets
    autograd's context, the outputs' gradients and then the inputs; it returns the tensors'
    gradients. The dispatcher costs more than a small kernel, so calls skip it when they can.
    """
    name, _, schema = signature.partition("(")

    def register(function: Function) -> Function:
        # A check of values waits for the device, which a CUDA graph cannot do.
        tags = [torch.Tag.cudagraph_unsafe] if "bool check" in schema else []
        op = torch.library.custom_op(
            f"hsface_kernels::{name}",
            function,
            mutates_args=mutates,
            schema=f"({schema}",
            tags=tags,
        )
        op.register_fake(fake)
        recorded = None if backward is None else _with_autograd(name, op, function, backward)

        def call(*args: Any) -> Any:
            if recorded is not None and forward_ad._current_level >= 0:
                _refuse_tangents(name, args)
            if needs_dispatcher(args):
                return op(*[_as_operand(arg) for arg in args])
            if recorded and torch._C._any_requires_grad(*args) and torch.is_grad_enabled():
                return recorded(*args)
            return function(*args)

        return call

    return register
