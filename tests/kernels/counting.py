"""Count, on a CPU, the launches that code would make on a GPU and the times it would wait for one.

    with counting() as counts:
        encoder.embed(messages)
    assert len(counts.waits) == 1, counts.waits

Every tensor stands for one on the GPU, except those that would be on the host there too: what is
made without a `device`, the result of `.cpu()`, those given as `host`, and what comes of these
alone. Code that asks `is_cpu` still takes its CPU branch, and a torch operation counts as one
launch although a few take more.
"""

import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from stealth_kernels.graphs import tensors_in

ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "set_", "resize_", "squeeze_", "unsqueeze_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


@dataclass
class Counts:
    launches: list[str] = field(default_factory=list)
    """The name of each Triton kernel and torch operation."""
    waits: list[str] = field(default_factory=list)
    """Each read of a result and each blocking copy to the device, with the line that made it."""


@contextmanager
def counting(*, host=(), run_kernels=True):
    """`host` holds tensors from before the block that would be on the host."""
    watch = _Calls(tensors_in(host))
    with ExitStack() as stack:
        # A dispatch mode would otherwise be taken for a tracer, and get the custom ops.
        stack.enter_context(patch("stealth_kernels.autograd.is_in_torch_dispatch_mode", bool))
        for name in ("from_numpy", "frombuffer"):  # which no mode sees
            stack.enter_context(patch.object(torch, name, watch.on_host(getattr(torch, name))))
        if find_spec("triton"):
            from stealth_kernels import runtime

            launch = watch.counted(runtime.launch, run_kernels)
            stack.enter_context(patch.object(runtime, "launch", launch))
        stack.enter_context(watch)
        stack.enter_context(_Operations(watch))
        yield watch.counts


def reads_back(operation, args, kwargs):
    """Whether the host needs a value from the device, if only to size this operation's result."""
    name = operation.overloadpacket.__name__
    if name in INDEXING:
        masks = [index for index in args[1] if index is not None and index.dtype == torch.bool]
        fills = len(args) > 2 and len(args[1]) == 1 and args[2].numel() == 1
        return bool(masks) and not fills
    if name.startswith(("index_fill", "masked_fill")):  # whose value torch reads as a number
        return isinstance(args[-1], Tensor)
    sized = kwargs.get("output_size") is not None
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return not sized and not tags.isdisjoint(operation.tags)


class _Calls(TorchFunctionMode):
    """Follows which tensors are on the host. On a CPU, copies show only in the Python call."""

    def __init__(self, host):
        super().__init__()
        self.counts, self.paused = Counts(), False
        self.host = WeakIdKeyDictionary()
        self.mark(host)

    def mark(self, values):
        self.host.update((tensor, True) for tensor in _tensors(values))
        return values

    def wait(self, cause):
        frame = sys._getframe()
        while frame.f_globals["__name__"].partition(".")[0] in ("torch", "contextlib") or (
            frame.f_code.co_filename == __file__
        ):
            frame = frame.f_back
        self.counts.waits.append(
            f"{cause} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        )

    def on_host(self, function):
        return lambda *args, **kwargs: self.mark(function(*args, **kwargs))

    def counted(self, launch, run):
        def count(kernel, programs, *args, **options):
            if programs:
                self.counts.launches.append(kernel.fn.__name__)
            if run:
                self.unseen(launch, kernel, programs, *args, **options)

        return count

    def unseen(self, function, *args, **kwargs):
        before, self.paused = self.paused, True
        try:
            return function(*args, **kwargs)
        finally:
            self.paused = before

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if self.paused:
            return function(*args, **kwargs)
        hosted = [tensor in self.host for tensor in _tensors((args, kwargs))]
        places = (*args[1:2], kwargs.get("device")) if name == "to" else (kwargs.get("device"),)
        placed = any(isinstance(place, str | torch.device | Tensor) for place in places)
        if all(hosted) and not placed:
            return self.mark(self.unseen(function, *args, **kwargs))
        if name in ("cpu", "tolist"):
            self.wait(name)
            return self.mark(self.unseen(Tensor.clone if name == "cpu" else function, args[0]))
        if _uploads(name, args, hosted, self.host):
            if not kwargs.get("non_blocking"):
                self.wait("blocking upload")
            if name == "to":
                kwargs = kwargs | {"copy": True}
        return function(*args, **kwargs)


def _uploads(name, args, hosted, host):
    if name in ("__getitem__", "__setitem__"):
        indices = args[1] if isinstance(args[1], tuple) else args[1:2]
        listed = any(isinstance(index, list) for index in indices)
        return listed or any(index in host and index.ndim for index in _tensors(indices))
    if name == "copy_":
        return hosted == [False, True]
    if name in ("tensor", "as_tensor", "asarray"):
        return all(hosted)
    return name == "new_tensor" or (name == "to" and hosted[0])


class _Operations(TorchDispatchMode):
    """Sees what torch runs for each call, in the backward pass too."""

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operation.overloadpacket.__name__
        if not self.calls.paused and operation.namespace != "profiler":
            if reads_back(operation, args, kwargs):
                self.calls.wait(name)
            if not operation.is_view and name not in ALLOCATIONS | UNMARKED_VIEWS:
                self.calls.counts.launches.append(name)
        return self.calls.unseen(operation, *args, **kwargs)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]
