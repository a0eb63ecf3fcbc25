"""`make gpu-check`, which is `python -m tests.benchmarks`. docs/design/kernels.md describes it."""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tests.benchmarks import plan
from tests.benchmarks.report import Report
from tests.benchmarks.runner import SKIPPED, run_stages
from tests.benchmarks.timing import Setup

MOST_WORKERS = 6


def main(arguments=None):
    """Returns 1 if STEALTH's own code failed, or a job that was meant to run did not."""
    started = time.monotonic()
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu times the torch paths")
    add(
        "--only", nargs="+", default=[""], metavar="TEXT", help="jobs whose names hold any of these"
    )
    add("--skip", nargs="+", default=[], metavar="TEXT", help="leave out such jobs, and say so")
    add("--minutes", type=float, default=9, help="stop after this long (default 9)")
    add("--out", type=Path, help="default: assets/results/kernels-CARD.json")
    add("--tiny", action="store_true", help="the smallest sizes, only to show that the jobs run")
    add("--workers", type=int, help="processes; 0 runs the jobs in this one, with no time limit")
    options = parser.parse_args(arguments)

    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU. See `stealth doctor`, or give --device cpu.")
    if (options.tiny or any(options.only)) and not options.out:
        parser.error("A partial run would replace the card's whole file. Give --out.")
    if options.workers is None:
        options.workers = min(MOST_WORKERS, max(1, (os.cpu_count() or 1) // 2))
    if options.workers:
        os.environ |= {
            "HF_HUB_OFFLINE": "1",
            "KINETO_LOG_LEVEL": "6",  # the profiler that measures a CPU's memory is talkative
            "TRITON_INTERPRET": str(int(options.device == "cpu")),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # the workers already compile side by side
        }

    with TemporaryDirectory() as scratch:
        setup = Setup(options.device, options.tiny, scratch)
        stages = [stage.only(options.only) for stage in plan.stages(setup)]
        jobs = [job for stage in stages for job in stage.jobs if job.recorded]
        if not jobs:
            parser.error("No job has such a name. Try attention, sie, scan, training or default.")
        report = Report(setup, jobs, options.out)
        for job in jobs:
            if job.has(options.skip):
                report.record(job, SKIPPED)
        stages = [stage.only(options.only, but=options.skip) for stage in stages]
        run_stages(stages, report.record, options.workers, started + 60 * options.minutes)
    print(report.finish())
    return int(bool(report.failed or report.undone))
