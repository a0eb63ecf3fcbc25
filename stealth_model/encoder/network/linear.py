"""A linear layer that uses oneDNN for inference on x86 CPUs, and is `nn.Linear` elsewhere.

torch sends float32 products to MKL, which rearranges the weights on every call. oneDNN takes them
rearranged once, and applies GELU before the output leaves the registers. These are the operators
that `torch.compile` emits, without its minutes of compiling or its need for a C++ compiler.
They and `Tensor._version` are private to torch, so no other file uses them.
"""

import functools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stealth_kernels import layer

# Kept outside the modules, because rearranged weights can be neither copied nor saved.
_rearranged: WeakKeyDictionary[nn.Module, tuple[tuple[int, int, bool], Any]] = WeakKeyDictionary()
_TYPICAL_ROWS = 1024


class Linear(nn.Linear):
    int8 = False
    """Whether inference on a CPU rounds rows and weights to int8. `weight` stays as it is."""
    factors: Tensor | None = None
    """`[in]`, from `balancing`."""

    @classmethod
    def frozen(cls, weight: Tensor) -> Self:
        """With no bias, and a `weight` `[out, in]` that is neither trained nor saved."""
        linear = cls(weight.shape[1], len(weight), bias=False, device="meta")
        del linear.weight
        linear.register_buffer("weight", weight, persistent=False)
        return linear

    def forward(self, rows: Tensor, *, gelu: bool = False) -> Tensor:
        """`[rows, in]` -> `[rows, out]`, through the exact GELU if asked."""
        inference = is_cpu_inference(self, rows)
        if inference and self.int8:
            weights, bias = self.quantised()
            rows = layer.linear(layer.Int8Rows.of(rows, weights.factors), weights, bias)
        elif inference and onednn_takes(rows.dtype) and not self.weight.is_inference():
            activation, approximation = ("gelu", "none") if gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(
                rows, self._weight(), self.bias, activation, [], approximation
            )
        else:
            rows = super().forward(rows)
        return F.gelu(rows) if gelu else rows

    def quantised(self) -> tuple[layer.Int8Weights, Tensor]:
        """The weights and the bias of a layer that is `int8`."""
        return self._weight(), self.bias

    def train(self, mode: bool = True) -> Self:
        _rearranged.pop(self, None)  # a write through `.data` does not change a weight's version
        return super().train(mode)

    def _weight(self) -> Any:
        weight = self.weight
        state = (weight.data_ptr(), 0 if weight.is_inference() else weight._version, self.int8)
        cached = _rearranged.get(self)
        if cached is None or cached[0] != state:
            cached = _rearranged[self] = (state, self._rearrange(weight.detach()))
        return cached[1]

    def _rearrange(self, weight: Tensor) -> Any:
        if self.int8:
            return layer.Int8Weights.of(weight, self.factors)
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)


@contextmanager
def balancing(linears: Iterable[Linear]) -> Iterator[None]:
    """Fit each of `linears` for int8 to the public rows that it gets in this block.

    A few channels of the rows are far larger than the rest. Moving half of that into the weights,
    as SmoothQuant does (Xiao et al., 2023), halves the error.
    """

    def fit(linear: Linear, inputs: tuple[Tensor]) -> None:
        rows, columns = (t.detach().norm(dim=0) for t in (inputs[0], linear.weight))
        # A channel that these rows leave quiet may be loud for others.
        rows, columns = ((t / t.median()).nan_to_num(1, 1) for t in (rows, columns))
        steps = (columns.clamp(0.25, 4) / rows.clamp(min=1)).log2().mul(2).round()
        linear.factors = 2 ** (steps / 4)  # in steps, so that every CPU finds the same
        _rearranged.pop(linear, None)

    with ExitStack() as hooks, torch.enable_grad():  # which keeps to the plain layers
        for linear in linears:
            hooks.enter_context(linear.register_forward_pre_hook(fit))
        yield


def is_cpu_inference(module: nn.Module, rows: Tensor) -> bool:
    """Whether nothing needs to follow the operations: no gradient, autocast or compiler."""
    return rows.is_cpu and not (
        module.training
        or torch.is_grad_enabled()
        or torch.is_autocast_enabled("cpu")
        or torch.compiler.is_compiling()
    )


def rounded_rows(rows: int) -> int:
    """oneDNN keeps half a megabyte of code for each shape it meets, so callers round rows up."""
    return rows + -rows % (2 if rows < 32 else 16)


@functools.cache
def onednn_takes(dtype: torch.dtype) -> bool:
    operators = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and torch.backends.mkldnn.is_available()
        and all(hasattr(torch.ops.mkldnn, name) for name in operators)
        and (
            dtype == torch.float32
            or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
        )
    )
