"""Time candidate tiles on this GPU.

python -m scripts.measure.tune_kernels [NAME_PREFIX...] > ranking.txt

Lists each kernel's candidates, fastest first. Copy the best into the `TILES` tables, and run
tests/kernels/test_compile.py, which refuses any that spill or do not fit under another Triton.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

import torch
from triton.errors import TritonError
from triton.testing import do_bench

from stealth_kernels import key_attention, runtime, scan, sie_pairwise
from stealth_kernels.attention import ops as attention_ops
from stealth_kernels.attention.ops import Tile, Tiles
from stealth_kernels.distances.ops import tile_for
from stealth_kernels.scan import ops as scan_ops
from stealth_kernels.sie import ops as sie_ops

HALF_TILES = [
    *(Tile(64, swept, 4, stages) for swept in (32, 64, 128) for stages in (2, 3)),
    *(Tile(128, swept, warps, 3) for swept in (32, 64) for warps in (4, 8)),
    *(Tile(128, 64, 8, 2), Tile(128, 128, 8, 2), Tile(64, 64, 4, 4)),
]
FLOAT_TILES = [
    *(Tile(owned, swept, 4, 2) for owned in (32, 64) for swept in (16, 32)),
    *(Tile(16, 16, 4, 1), Tile(64, 64, 4, 2), Tile(128, 16, 8, 2), Tile(128, 32, 8, 2)),
]
DISTANCE_TILES = [
    {"ROWS": rows, "COLUMNS": columns, "DEPTH": depth, "num_warps": warps, "num_stages": stages}
    for rows, columns, warps in ((64, 64, 4), (128, 64, 4), (128, 64, 8), (128, 128, 8))
    for depth, stages in ((32, 3), (64, 2), (64, 3))
]
SIE_GRIDS = [
    {"_FORWARD_PROGRAMS": 4 * programs, "_BACKWARD_PROGRAMS": programs, "_HISTOGRAM_COPIES": copies}
    for programs, copies in ((128, 8), (256, 32), (512, 128), (1024, 256))
]
FETCH_TILES = [
    {"IDS": ids, "ROWS": rows, "BYTES": width, "num_warps": warps, "num_stages": 3}
    for ids, width, warps in ((64, 128, 4), (128, 128, 4), (128, 128, 8), (256, 128, 8))
    for rows in (64, 128)
]
SEARCH_TILES = [
    {"QUERIES": queries, "KEYS": keys, "SHARE": 1024, "num_warps": 4}
    for queries, keys in ((128, 16), (128, 8), (256, 4), (256, 8), (512, 1), (512, 4), (1024, 1))
]


def attention(dtype: torch.dtype, head_size: int, tile: Tile) -> None:
    """The benchmarks' mixed lengths, at a size typical of the models with this head."""
    tokens = 256 if head_size == 32 else 1024
    qkv = torch.randn(40, tokens, 3, 12, head_size, dtype=dtype, device="cuda", requires_grad=True)
    lengths = torch.linspace(tokens // 16, tokens, 40)[torch.randperm(40)].long().cuda()
    with patch.object(attention_ops, "_tiles", lambda q: Tiles(tile, tile, tile)):
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        out = key_attention(q, k, v, lengths=lengths, backend="triton")
        out.backward(torch.randn_like(out))


def sie(tile: dict[str, int]) -> None:
    z, g = torch.randn(2, 4096, 256, device="cuda") + torch.randn(2, 1, 256, device="cuda") / 2
    with patch.dict(tile_for(z), tile):
        torch.stack(sie_pairwise(z.requires_grad_(), g, backend="triton")).sum().backward()


def sie_grid(settings: dict[str, Any]) -> None:
    with patch.multiple(sie_ops, **settings):
        sie({})


def fetch(tile: dict[str, int]) -> None:
    table = torch.randn(30_522, 384, device="cuda")
    with patch.dict(scan_ops._FETCH_TILE, tile):
        scan.fetch(table, torch.randint(len(table), (16_384,), device="cuda"), "triton")


def search(tile: dict[str, int]) -> None:
    keys, queries = torch.randint(1 << scan.KEY_BITS, (2, 4, 60_000), device="cuda")
    with patch.dict(scan_ops._SEARCH_TILE, tile):
        scan.search(keys, keys[0] >> 40, queries, "triton")


def candidates() -> Iterator[tuple[str, partial]]:
    """Each is a name, and a call that makes the library launch its kernels with one tile."""
    for dtype, tiles in ((torch.float32, FLOAT_TILES), (torch.bfloat16, HALF_TILES)):
        for head_size in (128, 64, 32):
            name = f"attention {dtype.itemsize} bytes, heads of {head_size}"
            yield from ((name, partial(attention, dtype, head_size, tile)) for tile in tiles)
    yield from (("sie", partial(sie, tile)) for tile in DISTANCE_TILES)
    yield from (("sie grid", partial(sie_grid, grid)) for grid in SIE_GRIDS)
    yield from (("scan", partial(fetch, tile)) for tile in FETCH_TILES)
    yield from (("scan", partial(search, tile)) for tile in SEARCH_TILES)


def measure(call: Callable[[], None], timed: bool = True) -> list[tuple[str, float, str]]:
    """Each kernel's name, its device time in microseconds, and what it needs."""
    results = []

    def launch(kernel: Any, programs: int, *args: Any, **options: Any) -> None:
        run = partial(kernel[(programs,)], *args, enable_fp_fusion=True, **options)
        try:
            compiled = run()
        except (TritonError, RuntimeError):  # too large for this GPU, or for the compiler
            return
        if timed:
            # Kernels that add into their output must start again from what they left.
            kept = [(arg, arg.clone()) for arg in args if isinstance(arg, torch.Tensor)]
            microseconds = 1000 * do_bench(run, warmup=1, rep=3, return_mode="median")
            for arg, content in kept:
                arg.data.copy_(content)
            needs = f"{compiled.n_spills} spills, {compiled.metadata.shared // 1024} KB shared"
            results.append((compiled.name, microseconds, needs))

    torch.manual_seed(0)
    with patch.object(runtime, "launch", launch):
        call()
    return results


def main(*prefixes: str) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("Tuning needs a GPU.")
    chosen = [(name, call) for name, call in candidates() if name.startswith(prefixes or "")]
    # Compiling takes far longer than timing, so other processes fill Triton's cache first.
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 16), get_context("spawn")) as pool:
        list(pool.map(partial(measure, timed=False), [call for _, call in chosen]))
    rankings = defaultdict(list)
    for name, call in chosen:
        for kernel, microseconds, needs in measure(call):
            rankings[name, kernel].append((microseconds, f"{call.args[-1]}  {needs}"))
    print(torch.cuda.get_device_name())
    for (name, kernel), rows in rankings.items():
        print(f"\n{name}: {kernel}")
        for microseconds, description in sorted(rows):
            print(f"{microseconds:9.1f} us  {description}")


if __name__ == "__main__":
    main(*sys.argv[1:])
