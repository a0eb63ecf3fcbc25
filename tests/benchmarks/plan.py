"""Every job of the check, the most important first."""

from dataclasses import replace
from functools import partial
from itertools import product as combinations
from pathlib import Path

import torch

from tests.benchmarks import default_job, kernel_checks, kernel_timings, product
from tests.benchmarks.runner import Job, Stage

DTYPES = ("bfloat16", "float16", "float32")
TESTS = ("attention", "sie", "scan", "distances", "training", "graphs", "counting")
TIMERS = {
    "attention": kernel_timings.attention,
    "sie": kernel_timings.sie,
    "training step": kernel_timings.training_step,
    "stealth train": product.trainer_step,
    "ciphertext to answer": product.answers,
    "default job": default_job.notes,
}


def stages(setup):
    def sized(on_gpu, on_cpu, tiny):
        return tiny if setup.tiny else on_gpu if setup.on_gpu else on_cpu

    def rows(kernel, cases, dtype, *implementations):
        return [
            _row(setup, kernel, *case, dtype if setup.on_gpu else "float32", implementation)
            for case, implementation in combinations(cases, implementations)
        ]

    paper, default = ([(shape, 32), (shape, 256)] for shape in ("paper", "default"))
    long = [("paper", 1024), ("paper", 2048)]
    heads = sized(default + paper + long, default, [("default", 4)])
    batches = [("256 wide", size) for size in sized([32, 256, 1024, 4096], [256, 4096], [3])]
    huge = [("256 wide", size) for size in sized([65_536], [], [])]
    steps = sized([("default", 32), ("paper", 512)], [("default", 32)], [("default", 4)])
    messages = [("batch", pieces) for pieces in sized([16, 128], [16], [4])]
    notes = [("visit notes", count) for count in sized([64, 1], [4], [2])]
    alone = sized([("one message", 16)], [], [])
    presets = sized([("byte", 64), ("fast", 64)], [], [("fast", 4)])
    in_float32 = sized([("default", 256), ("paper", 1024)], [], [])

    first = [
        *rows("attention", heads, "bfloat16", "stealth", "sdpa", "varlen"),
        *rows("sie", batches, "float32", "stealth", "eager"),
        *rows("training step", steps, "bfloat16", "stealth", "sdpa"),
    ]
    compiled = [
        *rows("sie", batches[-1:], "float32", "torch.compile"),
        *rows("attention", heads, "bfloat16", "flex"),
    ]
    answers = partial(rows, "ciphertext to answer", messages, "float16")
    others = [
        *answers("stealth, table", "stealth, padded", "stealth, padded, graphs"),
        *rows("ciphertext to answer", alone, "float16", "stealth", "sentence-transformers"),
        *rows("stealth train", presets, "float16", "stealth", "stealth, graphs"),
        *rows("sie", huge, "float32", "stealth"),
        *rows("attention", in_float32, "float32", "stealth", "sdpa"),
        *rows("attention", heads[1::2] or heads, "bfloat16", "eager", "torch.compile"),
    ]
    # Compiling takes far longer than timing, so idle workers do it first.
    rehearsals = [replace(job, recorded=False) for job in compiled if setup.on_gpu]
    folder = Path(__file__).parents[1] / "kernels"
    tests = [_check(f"tests of {name}", run_tests, folder / f"test_{name}.py") for name in TESTS]
    slowest = _check(
        "embeddings under torch.compile", product.embeddings, setup, "float16", "torch.compile"
    )
    return [
        Stage(_kernel_checks(setup)),
        Stage(first, timed=True),
        Stage([*_feature_checks(setup), *rehearsals]),
        Stage(rows("default job", notes, "float16", "stealth"), timed=True),
        Stage([*answers("stealth", "sentence-transformers"), *compiled, *others], timed=True),
        Stage([slowest, *sized(tests, [], [])]),
    ]


def run_tests(path):
    """A file of tests/kernels, whose awkward inputs then meet the real GPU."""
    import pytest

    failed, lacking = [], []

    class Failures:
        def pytest_runtest_logreport(self, report):
            if report.failed:
                failed.append(report.head_line)
            elif report.skipped and "could not import" in str(report.longrepr):
                lacking.append(report.longrepr[2].removeprefix("Skipped: "))

        pytest_collectreport = pytest_runtest_logreport

    options = ["-q", "--tb=line", "-p", "no:cacheprovider", "-k", "not test_kernels_compile"]
    status = pytest.main([str(path), *options], [Failures()])
    if lacking and not failed:
        raise ModuleNotFoundError(lacking[0])
    assert status == 0, " ".join(failed) or status


def _kernel_checks(setup):
    dtypes, head_sizes = (DTYPES[1:2], [32]) if setup.tiny else (DTYPES, [32, 64, 128])
    batches = [7, 33, 256, 257, 1500, 4096] if setup.on_gpu else [3, 257]
    scans = ("search", "walk", "viterbi", "fetch")
    jobs = []
    for name in dtypes:
        dtype = getattr(torch, name)
        jobs += [
            _check(
                f"attention {name}, heads of {size}", kernel_checks.attention, setup, dtype, size
            )
            for size in head_sizes
        ]
        jobs.append(_check(f"sie {name}", kernel_checks.sie, setup, dtype, batches))
        jobs.append(_check(f"distances {name}", kernel_checks.distances, setup, dtype))
    return jobs + [_check(f"scan {s}", getattr(kernel_checks, f"scan_{s}"), setup) for s in scans]


def _feature_checks(setup):
    dtypes = DTYPES if setup.on_gpu else ["float32"]
    half, group = ("float16", "NCCL") if setup.on_gpu else ("float32", "Gloo")
    return [
        _check("kernels under torch.compile", kernel_checks.compiled, setup),
        _check("default job float32", default_job.codes, setup),
        _check("kernels under CUDA graphs", kernel_checks.replayed, setup),
        *(_check(f"embeddings {dtype}", product.embeddings, setup, dtype) for dtype in dtypes),
        *(_check(f"training {dtype}", product.training, setup, dtype) for dtype in dtypes[:2]),
        _check("embeddings under CUDA graphs", product.embeddings, setup, half, "CUDA graphs"),
        _check("training under CUDA graphs", product.training, setup, half, cuda_graphs=True),
        _check(f"training with one {group} rank", product.training, setup, half, True),
        _check("faiss-gpu", product.faiss_search, setup),
    ]


def _check(name, function, *args, **options):
    return Job({"name": name}, partial(function, *args, **options))


def _row(setup, kernel, shape, size, dtype, implementation):
    passes = "forward" if kernel in ("ciphertext to answer", "default job") else "forward+backward"
    labels = {"kernel": kernel, "shape": shape, "size": size, "dtype": dtype, "pass": passes}
    call = partial(TIMERS[kernel], setup, shape, size, dtype, implementation)
    return Job(labels | {"implementation": implementation}, call)
