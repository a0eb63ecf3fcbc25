"""A transformer layer for inference on a CPU, in float32 or int8.

oneDNN does the matrix products, but for int8 on a CPU with only AVX2. What lies between them
(attention, the residual and its norm, GELU, and going to and from int8) runs as compiled loops, in
which no address or branch depends on a value. They compute what the encoder's `Layer` does in plain
torch, with `linear` as its linear layers in int8.
"""

from stealth_kernels.layer.definition import MIXED_LENGTH, largest
from stealth_kernels.layer.native import Int8Layer, Windows, add_norm, attend, obstacle, run_in_int8
from stealth_kernels.layer.products import Int8Rows, Int8Weights, has_int8_products, linear

__all__ = [
    "MIXED_LENGTH",
    "Int8Layer",
    "Int8Rows",
    "Int8Weights",
    "Windows",
    "add_norm",
    "attend",
    "has_int8_products",
    "largest",
    "linear",
    "obstacle",
    "run_in_int8",
]
