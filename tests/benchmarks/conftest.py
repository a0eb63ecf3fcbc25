"""Timing, peak memory and the JSON report of the kernel benchmarks."""

import os
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from tests.benchmarks import report
from tests.benchmarks.rivals import DEVICE, synchronised
from tests.kernels.memory import peak_bytes

SECONDS_EACH = 0.5
CYCLES_A_SECOND = 2e9
ROWS = pytest.StashKey[list]()


def device_milliseconds(queue, seconds):
    """The GPU's own time for `queue()`: it idles for longer than the launches take, then starts."""
    times = []
    for _ in range(3):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(int(2 * seconds * CYCLES_A_SECOND))
        start.record()
        queue()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


@pytest.fixture
def measure(benchmark, request):
    """`with measure(**labels) as timed:` set up and check the answer, then call `timed(run)`.

    Running out of memory anywhere in the block is a baseline's result, and STEALTH's failure.
    """
    if DEVICE == "cuda" and os.environ.get("TRITON_INTERPRET") == "1":
        pytest.skip("the interpreter's timings say nothing about speed: unset TRITON_INTERPRET")
    rows = request.config.stash.setdefault(ROWS, [])

    @contextmanager
    def measuring(**labels):
        benchmark.group = " ".join(str(labels[name]) for name in report.CASE)

        def timed(run, **details):
            if benchmark.disabled:
                benchmark(run)
                return
            queue, run = run, synchronised(run)
            run()
            start = time.perf_counter()
            run()
            rounds = min(max(int(SECONDS_EACH / (time.perf_counter() - start)), 3), 500)
            start, cpu_start = time.perf_counter(), time.process_time()
            benchmark.pedantic(run, rounds=rounds)
            # Well under the number of threads, this shows that other work disturbed the timing.
            cores = (time.process_time() - cpu_start) / (time.perf_counter() - start)
            stats = benchmark.stats.stats
            figures = {
                "status": "ok",
                "ms": round(stats.median * 1e3, 3),
                "iqr_ms": round(stats.iqr * 1e3, 3),
                "cores_used": round(cores, 2),
                "peak_mb": round(peak_bytes(run, DEVICE) / 1e6, 2),
            }
            if DEVICE == "cuda":
                figures["device_ms"] = round(device_milliseconds(queue, stats.median), 3)
            benchmark.extra_info.update(figures | details)
            rows.append(labels | figures | details)

        try:
            yield timed
        except torch.OutOfMemoryError:
            if labels["implementation"] == "stealth":
                raise
            rows.append(labels | {"status": "out of memory"} | dict.fromkeys(report.FIGURES))
            pytest.skip("out of memory, which is recorded as this baseline's result")

    yield measuring
    torch.cuda.empty_cache()


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        default = config.rootpath / "assets" / "results" / "kernels.json"
        path = Path(os.environ.get("STEALTH_BENCH_JSON", default))
        counts_cpu = "process_time" in str(config.getoption("benchmark_timer"))
        report.write(path, rows, "cpu" if counts_cpu else "wall")
        terminalreporter.section("kernel targets")
        for line in [*report.target_lines(rows), f"Wrote {path}"]:
            terminalreporter.write_line(line)
