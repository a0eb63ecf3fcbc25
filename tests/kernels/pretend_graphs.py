"""CUDA graphs on a CPU, with the same ways of going wrong.

Inside `with pretend_graphs():`, a new `Replay` captures on the CPU. A capture records each torch
operation with the very tensors and numbers that it was given, changes nothing, and fails if the
code waits for the device. A replay runs those operations again, and none of the Python around them.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock, patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.kernels.counting import counting


@contextmanager
def pretend_graphs():
    cuda = dict.fromkeys(["Stream", "current_stream", "graph_pool_handle"], Mock())
    cuda |= {"device": nullcontext, "stream": nullcontext, "CUDAGraph": _Graph, "graph": _capture}
    with (
        patch("stealth_kernels.graphs.can_capture", lambda device: True),
        patch("stealth_kernels.graphs.torch", Mock(cuda=Mock(**cuda))),
        # The compiled loops write to memory where no recording would see it.
        patch("stealth_kernels.scan.native.obstacle", lambda device: "it cannot be recorded"),
    ):
        yield


class _Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, schema = kwargs or {}, operation._schema
        given = dict(zip((arg.name for arg in schema.arguments), args, strict=False)) | kwargs
        written = [given.get(arg.name) for arg in schema.arguments if arg.is_write]
        self.overwritten += [(x.data, x.clone()) for x in tree_leaves(written) if x is not None]
        results = operation(*args, **kwargs)
        if not operation.is_view and operation.namespace != "profiler":
            self.steps.append((operation, *_memory_of((args, kwargs, results))))
        return results

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, results in self.steps:
            fresh = tree_leaves(operation(*args, **kwargs))
            for result, value in zip(tree_leaves(results), fresh, strict=True):
                if result is not None and result.data_ptr() != value.data_ptr():
                    result.copy_(value)


def _memory_of(values):
    """Aliases that autograd does not know of, since it treats a tensor that is held differently."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.data, values)


@contextmanager
def _capture(graph, pool, stream, capture_error_mode):
    with graph, counting() as counts:
        yield
    assert not counts.waits, f"A CUDA graph cannot hold {counts.waits}"
    for tensor, content in reversed(graph.overwritten):
        tensor.copy_(content)
