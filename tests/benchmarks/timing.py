"""How a call is timed: as its caller feels it, beside an empty call, and as a CUDA graph."""

import statistics
import time
from dataclasses import dataclass

import torch

from stealth_kernels.graphs import Replay
from tests.benchmarks.runner import NotRun, summary
from tests.kernels.memory import peak_bytes

SECONDS_EACH = 0.25
MOST_ROUNDS = 200


@dataclass(frozen=True)
class Setup:
    device: str
    tiny: bool
    scratch: str
    """A folder that lasts as long as the run."""

    @property
    def on_gpu(self):
        return self.device == "cuda"

    @property
    def timed_backend(self):
        """Forced, so that neither the torch path nor the interpreter is timed as a kernel."""
        return "triton" if self.on_gpu else "torch"

    def clock(self):
        """Seconds, once the GPU is done. A CPU counts its own time, which others disturb less."""
        if not self.on_gpu:
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def need_gpu(self):
        if not self.on_gpu:
            raise NotRun("needs a GPU")

    def compile(self, function, **options):
        if not (self.on_gpu or self.tiny):
            raise NotRun("compiled only for a GPU")
        torch.compiler.reset()  # past a few shapes, it would refuse to compile the function again
        backend = "inductor" if self.on_gpu else "eager"
        return torch.compile(function, backend=backend, fullgraph=True, **options)


def spread(seconds):
    low, middle, high = statistics.quantiles(seconds, n=4, method="inclusive")
    return {"ms": round(1e3 * middle, 4), "iqr_ms": round(1e3 * (high - low), 4)}


def time_calls(setup, run):
    """The median time of `run()` and its interquartile range, after a call to warm up."""
    run()
    seconds, budget = [], 0 if setup.tiny else SECONDS_EACH
    while len(seconds) < 3 or (sum(seconds) < budget and len(seconds) < MOST_ROUNDS):
        started = setup.clock()
        run()
        seconds.append(setup.clock() - started)
    return spread(seconds)


def time_passes(setup, run, inputs):
    """Every figure for `run()`, which is a forward pass and a backward pass to `inputs`."""
    upstream = torch.empty_like(inputs[0])

    def empty():
        torch.autograd.grad(_Nothing.apply(*inputs), inputs, upstream)

    figures = time_calls(setup, run) | {"empty_ms": time_calls(setup, empty)["ms"]}
    figures["peak_mb"] = round(peak_bytes(run, setup.device) / 1e6, 2)
    if setup.on_gpu:
        try:
            figures["graph_ms"] = _graph_milliseconds(setup, run, figures["ms"])
        except RuntimeError as error:
            figures["detail"] = f"no graph: {summary(error)}"
    return figures


def _graph_milliseconds(setup, run, eager_ms):
    """Replays are queued back to back, so that the host's wait for each is not in the figure."""
    replay = Replay(lambda: run() and None, torch.device(setup.device))
    queued = min(20, max(1, int(20 / eager_ms)))
    replay(), replay()
    return round(time_calls(setup, lambda: [replay() for _ in range(queued)])["ms"] / queued, 4)


class _Nothing(torch.autograd.Function):
    """Launches nothing, so its time is autograd's own, with the hand-over to the GPU's thread."""

    @staticmethod
    def forward(ctx, *inputs):
        ctx.save_for_backward(*inputs)
        return torch.empty_like(inputs[0])

    @staticmethod
    def backward(ctx, _):
        return tuple(map(torch.empty_like, ctx.saved_tensors))
