"""Records every tensor operation of a run, and follows secrets through them.

Everything is secret unless it is known to be public: the model's own tensors, tensors made from
Python values, and whatever is computed from those alone. Python values go into the record, so a
secret that passes through Python makes the records of two texts differ.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from stealth_kernels import compiled

# Besides views and pointwise operations, these touch the same memory whatever their operands hold.
DENSE = {
    *("_to_copy", "cat", "clone", "constant_pad_nd", "copy_", "fill_", "flip", "stack", "zero_"),
    *("_unsafe_view", "roll", "__and__", "__lshift__", "__rshift__", "__or__", "__xor__"),
    *("new_empty", "new_full", "new_zeros", "ones_like", "zeros_like", "empty_like"),
    *(
        "amax",
        "amin",
        "cumprod",
        "cumsum",
        "linalg_vector_norm",
        "mean",
        "sum",
        "_softmax",
        "native_layer_norm",
    ),
    *(
        "addmm",
        "bmm",
        "mm",
        "mv",
        "_int_mm",
        "_linear_pointwise",
        "_scaled_dot_product_flash_attention_for_cpu",
    ),
}
# These take an index at this position of their arguments. The others may be secret.
INDEX_POSITION = dict.fromkeys(["index", "index_put_", "embedding"], 1)
INDEX_POSITION |= dict.fromkeys(["index_select", "index_add", "index_add_", "index_copy_"], 2)
# These are pointwise, but scripts/measure/memcheck_path.py shows that a CPU branches on their
# operands.
CHOICES, FLOAT_CHOICES = (
    {"where": 0, "masked_fill": 1, "masked_fill_": 1},
    {"maximum", "minimum", "sqrt"},
)
CHOICES |= {"__lshift__": 1, "__rshift__": 1}  # torch's own code tests how far it is to shift
EXITS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr"}  # unseen by the dispatcher


@dataclass
class Trace:
    operations: list = field(default_factory=list)
    misuses: set = field(default_factory=set)
    """Operations that were given a secret as an index, a size or a condition."""
    exits: list = field(default_factory=list)
    """Secret tensors that were handed to Python, in order."""


class _Operations(TorchDispatchMode):
    def __init__(self, trace, model):
        super().__init__()
        self.trace = trace
        self.public = {}  # holding each storage keeps its address from being reused
        self.mark([*model.parameters(), *model.buffers()], secret=False)

    def mark(self, values, secret):
        for storage in (tensor.untyped_storage() for tensor in _tensors(values)):
            if secret:
                self.public.pop(storage._cdata, None)
            else:
                self.public[storage._cdata] = storage

    def is_secret(self, values):
        return any(t.untyped_storage()._cdata not in self.public for t in _tensors(values))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        with self:  # in inference mode, an operation that is made of others arrives whole
            if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        if name == "lift_fresh":
            self.mark(result, secret=False)
            self.trace.operations.append((name, result.tolist()))
            return result
        self.trace.operations.append((name, tree_map(_outline, (args, kwargs, result))))
        secret = self.is_secret((args, kwargs))
        if name in INDEX_POSITION:
            misused = self.is_secret(args[INDEX_POSITION[name]])
        elif name in CHOICES:
            misused = self.is_secret(args[CHOICES[name]])
        elif name in FLOAT_CHOICES or (name in ("amax", "amin") and _reduces_long_rows(*args)):
            misused = secret and result.is_floating_point()
        else:
            misused = secret and not (
                func.is_view or torch.Tag.pointwise in func.tags or name in DENSE
            )
        if misused:
            self.trace.misuses.add(name)
        self.mark(result, secret)  # an in-place operation returns what it changed
        return result


class _Exits(TorchFunctionMode):
    def __init__(self, operations):
        super().__init__()
        self.operations = operations

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", None) in EXITS and self.operations.is_secret(args):
            self.operations.trace.exits.append(args[0])
        return func(*args, **(kwargs or {}))


@contextmanager
def traced(model):
    """Compiled loops are recorded as single operations. test_machine_code.py looks inside them."""
    trace = Trace()
    operations = _Operations(trace, model)
    call = compiled.call

    def call_compiled(loops, name, *arguments):
        with torch._C.DisableTorchFunction():
            trace.operations.append((name, tree_map(_outline, arguments)))
            operations.mark(arguments, secret=True)
            call(loops, name, *arguments)

    with mock.patch.object(compiled, "call", call_compiled), operations, _Exits(operations):
        yield trace


def _reduces_long_rows(tensor, dims=(), *_):
    """Whole vectors of floats are checked for NaN, with a branch."""
    return any(tensor.stride(dim) == 1 and tensor.shape[dim] >= 16 for dim in dims or [-1])


def _tensors(values):
    """All but oneDNN's copies of weights. Making one from a secret would count as a misuse."""
    return [t for t in tree_leaves(values) if isinstance(t, torch.Tensor) and not t.is_mkldnn]


def _outline(value):
    if isinstance(value, torch.Tensor) and value.is_mkldnn:
        return f"weights{list(value.shape)}"
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)} by {value.stride()} at {value.storage_offset()}"
    return value
