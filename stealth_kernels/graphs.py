"""Replay a function as a CUDA graph, which costs the host one launch in place of hundreds."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: Any


class Replay:
    """Calls `function`, through one CUDA graph for each shape of its arguments that recurs.

    A shape's first call runs as it is, which also compiles its kernels. The second is captured, and
    later ones only copy their tensors in. The function runs once for each call, so it may change
    other tensors in place. Shapes after the first `limit`, and all calls on a CPU, run as they are.

    Arguments are tensors, on the host or the device, or hashable values that count as part of the
    shape. The function gets its tensors on `device`, and returns a tensor or a tuple of tensors and
    `None`. It must not wait for the device or copy from the host. Any other tensor that it uses
    must stay where it is in memory, and any other Python value is frozen at the capture. A graph's
    buffers keep its last call's values for as long as this object lives.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, limit: int = 32) -> None:
        self.function, self.device, self.limit = function, device, limit
        self._graphs: dict[Hashable, _Graph | None] = {}
        self._lock = threading.Lock()
        self._captures = can_capture(device)
        if self._captures:
            # The graphs share their memory, as only one runs at a time and its results are copied.
            self._pool = torch.cuda.graph_pool_handle()
            self._stream = torch.cuda.Stream(device)

    @property
    def captured(self) -> int:
        return sum(graph is not None for graph in self._graphs.values())

    def __call__(self, *args: Any) -> Any:
        if not self._captures:
            return self.function(*self._copied_in(args))
        shape = tuple((arg.shape, arg.dtype) if isinstance(arg, Tensor) else arg for arg in args)
        with self._lock, torch.cuda.device(self.device):
            if shape not in self._graphs:
                if len(self._graphs) < self.limit:
                    self._graphs[shape] = None
                return self._warm_up(self._copied_in(args))
            graph = self._graphs[shape] = self._graphs[shape] or self._capture(args)
            for fixed, arg in zip(graph.inputs, args, strict=True):
                if isinstance(arg, Tensor):
                    fixed.copy_(arg, non_blocking=True)
            graph.graph.replay()
            return _cloned(graph.outputs)

    def _copied_in(self, args: tuple[Any, ...]) -> list[Any]:
        return [
            arg.to(self.device, non_blocking=True, copy=True) if isinstance(arg, Tensor) else arg
            for arg in args
        ]

    def _warm_up(self, inputs: list[Any]) -> Any:
        """On the stream of the capture, because libraries set up their workspaces by stream."""
        current = torch.cuda.current_stream()
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            outputs = self.function(*inputs)
        current.wait_stream(self._stream)
        return outputs

    def _capture(self, args: tuple[Any, ...]) -> _Graph:
        graph, inputs = torch.cuda.CUDAGraph(), self._copied_in(args)
        # Other threads, such as a data loader's, may go on using the GPU meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self.function(*inputs)
        return _Graph(graph, inputs, outputs)


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def _cloned(outputs: Any) -> Any:
    if isinstance(outputs, tuple):
        return tuple(map(_cloned, outputs))
    return None if outputs is None else outputs.clone()
