"""One gradient for both ways into a kernel: its custom op, and a direct call of its launcher.

Compilers and tracers can see only the op. Eager code goes round it, because at small sizes its
dispatch costs more than the kernels do.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def is_traced(tensor: Tensor) -> bool:
    """Whether a compiler, tracer or transform is at work.

    The last two tests are private to torch, which has no public ones.
    """
    return (
        torch.compiler.is_compiling()
        or type(tensor) is not Tensor
        or is_in_torch_dispatch_mode()
        or torch._C._are_functorch_transforms_active()
    )


def wire(
    ops: tuple[torch.library.CustomOpDef, torch.library.CustomOpDef],
    launchers: tuple[Callable[..., tuple[Tensor, ...]], Callable[..., Any]],
    save: Callable[[Any, tuple, tuple], None],
    differentiate: Callable[..., tuple],
    results: int = 1,
) -> Callable[..., tuple[Tensor, ...]]:
    """Register the forward op's gradient, and return the eager function that has the same one.

    Args:
        ops, launchers: each is (forward, backward). A forward's first `results` outputs have
            gradients, and its others serve only the backward pass.
        save: `save(ctx, inputs, outputs)` keeps what the backward pass needs.
        differentiate: `differentiate(backward, ctx, *d_results)` gives each input's gradient.
    """
    (forward_op, backward_op), (launch_forward, launch_backward) = ops, launchers

    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        save(ctx, inputs, output)
        ctx.mark_non_differentiable(*output[results:])

    forward_op.register_autograd(
        lambda ctx, *d_outputs: differentiate(backward_op, ctx, *d_outputs[:results]),
        setup_context=setup_context,
    )

    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
            outputs = launch_forward(*inputs)
            save(ctx, inputs, outputs)
            return outputs[:results]

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx: Any, *d_results: Tensor) -> tuple:
            return differentiate(launch_backward, ctx, *d_results)

    return Eager.apply
