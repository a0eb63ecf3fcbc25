"""Choose a device and a precision."""

from dataclasses import dataclass

import torch

from stealth_kernels.layer import has_int8_products
from stealth_model.encoder.network.linear import onednn_takes
from stealth_model.errors import StealthError, UsageError

_DTYPES = {
    "float32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "int8": torch.int8,
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    @property
    def floats(self) -> torch.dtype:
        """The type of the weights as they are held, and of all that is not quantised."""
        return torch.float32 if self.dtype == torch.int8 else self.dtype

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def __str__(self) -> str:
        card = f" ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else ""
        return f"device {self.device}{card}, dtype {self.dtype_name}"


def has_quick_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, a CPU runs bfloat16 many times slower than float32."""
    features = torch.cpu.get_capabilities()
    built_in = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return device.type != "cpu" or (built_in and onednn_takes(torch.bfloat16))


def fastest_dtype(device: str | torch.device = "auto") -> str:
    """The name of the precision in which `device` runs a model fastest."""
    resolved = resolve_runtime(str(device)).device
    if resolved.type == "cuda":
        return "float16"
    if has_int8_products():
        return "int8"
    return "bfloat16" if has_quick_bfloat16(resolved) else "float32"


def resolve_runtime(device: str = "auto", dtype: str = "auto") -> Runtime:
    """`auto` is float16 on CUDA where there is a GPU, and otherwise float32 on the CPU."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = device.partition(":")
    if kind not in ("cpu", "cuda") or (":" in device and not number.isdecimal()):
        raise UsageError(f"Unknown device {device!r}. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise StealthError(
            f"Device {device} is not available. Use `device=cpu`, or see `stealth doctor`."
        )
    if dtype == "auto":
        dtype = "float16" if kind == "cuda" else "float32"
    if dtype not in _DTYPES:
        raise UsageError(f"Unknown dtype {dtype!r}. Use auto, float32, float16, bfloat16 or int8.")
    if dtype == "int8" and kind == "cuda":
        raise UsageError("int8 runs only on a CPU. Use `device=cpu`, or `dtype=float16`.")
    return Runtime(torch.device(device), _DTYPES[dtype])
