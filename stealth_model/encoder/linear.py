"""A linear layer that uses oneDNN for inference on x86 CPUs, and is `nn.Linear` elsewhere.

torch sends float32 products to MKL, which rearranges the weights on every call. oneDNN takes them
rearranged once, and applies GELU before the output leaves the registers. These are the operators
that `torch.compile` emits, without its minutes of compiling or its need for a C++ compiler.
They and `Tensor._version` are private to torch, so no other file uses them.
"""

import functools
from typing import Self
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Kept outside the modules, because rearranged weights can be neither copied nor saved.
_rearranged: WeakKeyDictionary[nn.Module, tuple[tuple[int, int], Tensor]] = WeakKeyDictionary()
_TYPICAL_ROWS = 1024

ROW_MULTIPLE = 16
"""oneDNN keeps half a megabyte of code for each shape it meets, so callers round their rows up."""


class Linear(nn.Linear):
    def forward(self, rows: Tensor, *, gelu: bool = False) -> Tensor:
        """`[rows, in]` -> `[rows, out]`, through the exact GELU if asked."""
        if self._is_plain_inference(rows) and _onednn_takes(rows.dtype):
            activation, approximation = ("gelu", "none") if gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(
                rows, self._weight(), self.bias, activation, [], approximation
            )
        rows = super().forward(rows)
        return F.gelu(rows) if gelu else rows

    def train(self, mode: bool = True) -> Self:
        _rearranged.pop(self, None)  # a write through `.data` does not change a weight's version
        return super().train(mode)

    def _is_plain_inference(self, rows: Tensor) -> bool:
        return rows.is_cpu and not (
            self.training
            or torch.is_grad_enabled()
            or torch.is_autocast_enabled("cpu")
            or torch.compiler.is_compiling()
            or self.weight.is_inference()  # has no version
        )

    def _weight(self) -> Tensor:
        state = (self.weight.data_ptr(), self.weight._version)
        cached = _rearranged.get(self)
        if cached is None or cached[0] != state:
            weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach(), _TYPICAL_ROWS)
            cached = _rearranged[self] = (state, weight)
        return cached[1]


@functools.cache
def _onednn_takes(dtype: torch.dtype) -> bool:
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
