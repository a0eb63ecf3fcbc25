"""Run jobs in other processes, so that one which crashes, hangs or breaks CUDA spoils no other."""

import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context, set_start_method
from queue import LifoQueue

JOB_SECONDS = 150
DETAIL_CHARACTERS = 400
UNREACHED = {"status": "unreached", "detail": "the run ended first"}
SKIPPED = {"status": "not run", "detail": "--skip left it out"}


class NotRun(Exception):
    """The job was never meant for this device. What only lacks a package must not raise this."""


@dataclass(frozen=True)
class Job:
    labels: dict
    call: Callable[[], dict | None]
    """Returns its figures, and raises if an answer is wrong."""
    recorded: bool = True
    """If not, it runs only to fill the compilers' caches."""

    @property
    def name(self):
        return " ".join(map(str, self.labels.values()))

    def has(self, words):
        return any(word in self.name for word in words)


@dataclass(frozen=True)
class Stage:
    jobs: list[Job]
    timed: bool = False
    """Whether each job needs the machine to itself."""

    def only(self, words, but=()):
        kept = [job for job in self.jobs if job.has(words) and not job.has(but)]
        return replace(self, jobs=kept)


def run_stages(stages, record, workers, deadline):
    """Calls `record(job, outcome)` as each job ends. None starts after the monotonic `deadline`."""
    pool, idle = [_Worker() for _ in range(workers)], LifoQueue()
    for worker in pool:
        idle.put(worker)

    def run(job):
        started = time.monotonic()
        if started >= deadline:
            return
        if pool:
            worker = idle.get()
            outcome = worker.run(job.call, min(JOB_SECONDS, deadline - started))
            idle.put(worker)
        else:
            outcome = attempt(job.call)
        if job.recorded:
            record(job, outcome | {"seconds": round(time.monotonic() - started, 1)})

    threads = ThreadPoolExecutor(workers or 1)
    try:
        for stage in stages:
            list((map if stage.timed or not pool else threads.map)(run, stage.jobs))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in pool:
            worker.stop(grace=3)


def attempt(call):
    try:
        return {"status": "ok"} | (call() or {})
    except NotRun as reason:
        return {"status": "not run", "detail": str(reason)}
    except ModuleNotFoundError as error:
        return {"status": "missing", "detail": str(error)}
    except Exception as error:
        if type(error).__name__ == "OutOfMemoryError":
            return {"status": "out of memory", "detail": summary(error)}
        traceback.print_exc()
        return {"status": "failed", "detail": summary(error)}


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:DETAIL_CHARACTERS]


class _Worker:
    """A process that is started when it is needed, and again after a job has ruined it."""

    process = None

    def run(self, call, seconds):
        if self.process is None:
            context = get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=[theirs])
            self.process.start()
            theirs.close()
        try:
            self.pipe.send(call)
            if self.pipe.poll(seconds):
                outcome, sound = self.pipe.recv()
            else:
                hung = {"status": "failed", "detail": f"stopped after {seconds:.0f} s"}
                outcome, sound = hung if seconds == JOB_SECONDS else UNREACHED, False
        except (EOFError, OSError):
            outcome, sound = {"status": "failed", "detail": "its process died"}, False
        if not sound:
            self.stop()
        return outcome

    def stop(self, grace=0):
        process, self.process = self.process, None
        if process:
            self.pipe.close()
            process.join(grace)
            process.kill()
            process.join()


def _serve(pipe):
    set_start_method(
        None, force=True
    )  # so that a data loader starts its workers as it usually does
    with suppress(EOFError):
        while True:
            outcome = attempt(pipe.recv())
            pipe.send((outcome, _cuda_is_sound()))


def _cuda_is_sound():
    """A bad address breaks CUDA for good. A failed capture jams its stream and generator."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return True
    try:
        torch.rand(1, device="cuda").item()
        torch.cuda.empty_cache()
    except RuntimeError:
        return False
    return torch.cuda.current_stream() == torch.cuda.default_stream()
