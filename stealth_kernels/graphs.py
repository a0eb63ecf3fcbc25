"""Replay a function as a CUDA graph, which costs the host one launch in place of hundreds."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: tuple[Any, ...]
    outputs: Any


class Replay:
    """Calls `function`, through one CUDA graph for each shape of its arguments that recurs.

    A shape's first call runs as it is, which also compiles its kernels. The second is captured, and
    later ones only copy their tensors in. The function runs once for each call, so it may change
    other tensors in place. Shapes after the first `limit`, and all calls on a CPU, run as they are.

    Arguments and results may nest tensors in tuples, lists and dataclasses. The function gets its
    tensors on `device`, wherever they were, and any other argument counts as part of the shape.
    It must not wait for the device or copy from the host. Any other tensor that it uses must stay
    where it is in memory, and any other Python value is frozen at the capture. A graph's buffers
    keep its last call's values for as long as this object lives.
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
        shape = _shape_of(args)
        with self._lock, torch.cuda.device(self.device):
            if shape not in self._graphs:
                if len(self._graphs) < self.limit:
                    self._graphs[shape] = None
                return self._warm_up(self._copied_in(args))
            graph = self._graphs[shape] = self._graphs[shape] or self._capture(args)
            for fixed, given in zip(tensors_in(graph.inputs), tensors_in(args), strict=True):
                fixed.copy_(given, non_blocking=True)
            graph.graph.replay()
            return map_tensors(Tensor.clone, graph.outputs)

    def _copied_in(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return map_tensors(lambda x: x.to(self.device, non_blocking=True, copy=True), args)

    def _warm_up(self, inputs: tuple[Any, ...]) -> Any:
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


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each tensor changed, however deep in tuples, lists and dataclasses."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)(map_tensors(change, item) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        parts = {
            part.name: map_tensors(change, getattr(value, part.name)) for part in fields(value)
        }
        return replace(value, **parts)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(note, value)
    return found


def _shape_of(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.shape, value.dtype
    if is_dataclass(value):
        value = [getattr(value, part.name) for part in fields(value)]
    return tuple(map(_shape_of, value)) if type(value) in (tuple, list) else value
