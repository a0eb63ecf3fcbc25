"""In Triton's interpreter, the scan kernels load and store the same places for any secret."""

import numpy as np
import pytest
import torch

from stealth_kernels import scan
from stealth_kernels.backends import triton_is_interpreted

triton = pytest.importorskip("triton")
tl = triton.language


@pytest.fixture
def accesses(monkeypatch, triton):
    """`accesses(run)` lists every load and store as (argument, offsets, mask)."""
    if not triton_is_interpreted():
        pytest.skip("only the interpreter shows each access")
    from triton.runtime.interpreter import InterpreterBuilder

    from stealth_kernels import runtime

    launch, extents, log = runtime.launch, [], []

    def launch_noting_tensors(kernel, programs, *args, **options):
        extents[:] = [(a.data_ptr(), a.nbytes) for a in args if isinstance(a, torch.Tensor)]
        launch(kernel, programs, *args, **options)

    def record(name, mask_position):
        original = getattr(InterpreterBuilder, name)

        def recorded(builder, *args, **kwargs):
            mask = args[mask_position].data
            touched = args[0].data.astype(np.int64)[np.broadcast_to(mask, args[0].data.shape)]
            for argument, (start, size) in enumerate(extents):
                offsets = touched[(touched >= start) & (touched < start + size)] - start
                log.append((argument, offsets.tobytes(), mask.tobytes()))
            return original(builder, *args, **kwargs)

        monkeypatch.setattr(InterpreterBuilder, name, recorded)

    monkeypatch.setattr(runtime, "launch", launch_noting_tensors)
    record("create_masked_load", 1)
    record("create_masked_store", 2)

    def of(run):
        log.clear()
        run()
        assert any(offsets for _, offsets, _ in log)
        return list(log)

    return of


@triton.jit
def gather_kernel(table, ids, out):
    places = tl.arange(0, 4)
    tl.store(out + places, tl.load(table + tl.load(ids + places)))


def gather(ids):
    from stealth_kernels import runtime

    runtime.launch(gather_kernel, 1, torch.arange(9), ids, torch.empty_like(ids))


RUNS = {
    "search": lambda ids: scan.search(torch.arange(9)[None], torch.arange(9), ids[None], "triton"),
    "walk": lambda ids: scan.walk(ids < 2, ids, 3, "triton"),
    "search among secret keys": lambda ids: scan.search(
        ids.sort().values[None], ids, torch.arange(9)[None], "triton"
    ),
    "viterbi": lambda ids: scan.viterbi(ids < 2, ids.outer(ids).double(), 3, "triton"),
    "fetch": lambda ids: scan.fetch(torch.eye(9), ids, "triton"),
    "a plain gather": gather,
}


@pytest.mark.parametrize("name", RUNS)
def test_only_the_control_shows_its_secret(accesses, name):
    one = accesses(lambda: RUNS[name](torch.tensor([0, 1, 1, 8])))
    other = accesses(lambda: RUNS[name](torch.tensor([1, 7, 2, 0])))
    assert (one != other) == (name == "a plain gather")
