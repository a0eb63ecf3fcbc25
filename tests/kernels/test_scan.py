"""Every backend of the scan against the obvious Python, which does leak."""

import bisect
import random
import sys
import weakref

import pytest
import torch

from stealth_kernels import BackendUnavailableError, compiled, scan
from tests.kernels.offline import assert_fit_for, compile_launches


@pytest.fixture
def native():
    pytest.importorskip("llvmlite")


@pytest.fixture(params=["torch", "native", "triton"])
def backend(request):
    if request.param != "torch":
        request.getfixturevalue(request.param)
    return request.param


@pytest.fixture
def on(backend, device):
    """Makes a tensor where the backend runs."""
    return lambda data: torch.as_tensor(data, device="cpu" if backend == "native" else device)


@pytest.mark.parametrize(
    ("words", "size", "count"), [(1, 1, 1), (1, 5, 3), (2, 30, 131), (3, 1100, 64)]
)
def test_search(backend, on, words, size, count):
    rng = random.Random(size)
    digits = [0, 1, 2, 3, 4, 5, 1 << 31, 1 << 32, 1 << 33, (1 << 61) - 1, 1 << scan.KEY_BITS]
    draws = [tuple(rng.choices(digits, k=words)) for _ in range(size + count)]
    keys, queries = sorted(set(draws[:size])), draws[size:]
    values = [rng.randrange(1 - (1 << 30), 1 << 30) for _ in keys]
    found = scan.search(on(keys).T, on(values), on(queries).T, backend)
    assert found.tolist() == [[0, *values][bisect.bisect(keys, query)] for query in queries]


@pytest.mark.parametrize("size", [1, 512, 513, 1017, 9000])
@pytest.mark.parametrize(("words", "count"), [(1, 1), (3, 700), (2, 5000)])
def test_search_of_fixed_keys(native, words, size, count):
    """By one block, by two levels and by sorting in parts, among keys that often tie or repeat."""
    rng = random.Random(size)
    digits = [*range(int(size ** (1 / words))), 1 << 33, 1 << scan.KEY_BITS]
    keys = sorted(tuple(rng.choices(digits[1:], k=words)) for _ in range(size))
    values = [0, *(rng.randrange(1 - (1 << 30), 1 << 30) for _ in keys)]
    table = torch.tensor(keys).T, torch.tensor(values[1:])
    for _ in range(2):
        queries = [tuple(rng.choices(digits, k=words)) for _ in range(count)]
        found = scan.search(*table, torch.tensor(queries).T, "native", fixed=True)
        assert found.tolist() == [values[bisect.bisect(keys, query)] for query in queries]


@pytest.mark.parametrize(("count", "longest"), [(1, 1), (7, 20), (700, 5), (450, 33)])
def test_walk(backend, on, count, longest):
    rng = random.Random(count)
    strides = rng.choices([0, 1, 2, 3, 5], [1, 9, 9, 4, 2], k=count)
    starts, expected = [], []
    while len(starts) < count:
        word = range(len(starts), min(len(starts) + rng.randint(1, longest), count))
        landing = word.start
        for place in word:
            starts.append(place == word.start)
            expected.append(place == landing)
            landing += strides[place] * expected[-1]
    assert scan.walk(on(starts), on(strides), longest, backend).tolist() == expected


def test_search_takes_the_last_of_equal_keys(backend, on):
    keys, values = on([[0, 0, 2, 2, 2, 5]]), on([9, -4, 7, 1, 3, -8])
    found = scan.search(keys, values, on([[0, 1, 2, 4, 5, 6]]), backend)
    assert found.tolist() == [-4, -4, 3, 3, -8, -8]


@pytest.mark.parametrize(("count", "longest", "reach"), [(1, 1, 1), (7, 9, 16), (130, 12, 3)])
def test_viterbi(backend, on, count, longest, reach):
    """Tenths make ties, and sums that differ only by how they were rounded."""
    rng = random.Random(count)
    starts, costs, expected = [], [], []
    while len(starts) < count:
        totals = [0.0]
        for place in range(min(rng.randint(1, longest), count - len(starts))):
            row = [rng.randint(n, n + 2) / 10 if n <= place else 1e300 for n in range(reach)]
            paths = [(totals[place - n] + row[n], -n) for n in range(min(reach, place + 1))]
            totals.append(min(paths)[0])
            starts.append(place == 0)
            costs.append(row)
            expected.append(1 - min(paths)[1])
    costs = on(torch.tensor(costs, dtype=torch.float64))
    assert scan.viterbi(on(starts), costs, longest, backend).tolist() == expected


@pytest.mark.parametrize(
    ("size", "width", "count", "dtype"),
    [
        (1, 1, 1, torch.float32),
        (9, 16, 0, torch.float32),
        (37, 5, 130, torch.float16),
        (300, 48, 3, torch.float32),
        (40, 32, 9, torch.float64),
        (257, 70, 65, torch.bfloat16),
    ],
)
def test_fetch(backend, on, size, width, count, dtype):
    generator = torch.Generator().manual_seed(size)
    table = on(torch.randn(size, width, generator=generator).to(dtype))
    ids = on(torch.randint(size, (count,), generator=generator))
    ids[-1:] = size - 1
    assert torch.equal(scan.fetch(table, ids, backend), table[ids])


@pytest.mark.parametrize(("size", "width", "count"), [(5, 3, 12), (130, 25, 40), (300, 131, 500)])
def test_fetch_keeps_every_bit_and_gives_zeros_outside_the_table(backend, on, size, width, count):
    generator = torch.Generator().manual_seed(size)
    octets = torch.randint(256, (size, 4 * width), generator=generator, dtype=torch.uint8)
    octets[0], octets[1] = 255, torch.tensor([0, 0, 0, 128] * width)  # NaN and -0.0
    outside = [-1, size, size + 1, 1 << 32, 1 - (1 << 32), -1 << 63, (1 << 63) - 1]
    count = min(count, 40) if backend == "triton" else count
    inside = [0, 1, size - 1, *torch.randint(size, (count,), generator=generator).tolist()]
    expected = torch.cat([octets.new_zeros(len(outside), 4 * width), octets[inside]])
    for dtype in torch.float32, torch.int8:
        rows = scan.fetch(on(octets).view(dtype), on(outside + inside), backend)
        assert rows.dtype == dtype and torch.equal(rows.cpu().view(torch.uint8), expected)


def test_a_fixed_table_is_copied_once_unless_it_learns_and_the_copy_goes_with_it(native):
    table, ids = torch.randn(300, 49), torch.tensor([299, 0, 171, 172, 0])
    if not scan.few.can_run(ids.device):
        pytest.skip("needs AVX2")
    for wanted in ids, 299 - ids:
        assert torch.equal(scan.fetch(table, wanted, fixed=True), table[wanted])
    learning = table.clone().requires_grad_()
    for _ in range(2):
        learning.data += 1
        assert torch.equal(scan.fetch(learning, ids, fixed=True), learning[ids])
    copy = weakref.ref(scan.few._panels[id(table)])
    del table
    assert copy() is None


@pytest.mark.parametrize("spread", [1, 40, 4096, 9001])
def test_routed_requests_never_collide(native, spread):
    """From all ids equal to all distinct, over several passes and blocks."""
    generator = torch.Generator().manual_seed(spread)
    table = torch.randn(9001, 48, generator=generator)
    ids = 9000 - torch.randperm(9001, generator=generator)[:4500] % spread
    assert torch.equal(scan.fetch(table, ids, "native"), table[ids])


def test_a_large_table_is_fetched_in_larger_passes(native):
    table = torch.arange(250_003 * 8).view(-1, 8).double()
    ids = torch.randint(len(table), (33_000,), generator=torch.Generator().manual_seed(0))
    assert torch.equal(scan.fetch(table, ids, "native"), table[ids])


def test_compact(backend, on):
    rng = random.Random(0)
    stretches = [rng.choices([0, 0, 4, 7, 9], k=size) for size in (1, 64, 2, 65, 30)]
    stretches.append([0] * 64 + [5])
    values, origins, expected = [], [], []
    for stretch in stretches:
        origins += [len(values)] * len(stretch)
        values += stretch
        expected += sorted(stretch, key=lambda value: value == 0)
    assert scan.compact(on(values), on(origins), 65, backend).tolist() == expected


def test_without_llvmlite_auto_falls_back_and_native_says_why(native, monkeypatch):
    ids = torch.tensor([1])
    assert scan.choose_backend("auto", ids) == "native"
    monkeypatch.setitem(sys.modules, "stealth_kernels.ir", None)
    monkeypatch.setattr(compiled, "library", compiled.library.__wrapped__)
    assert scan.choose_backend("auto", ids) == "torch"
    with pytest.raises(BackendUnavailableError, match="llvmlite is not installed"):
        scan.fetch(torch.eye(2), ids, "native")


def test_without_avx2_the_networks_serve_a_few_look_ups_too(native, monkeypatch):
    from stealth_kernels.scan import picking

    monkeypatch.setattr(picking, "features", lambda: "")
    obstacle, library = compiled.library.__wrapped__(scan.few.PICKING), compiled.library
    assert obstacle == "LLVM cannot compile for this processor"
    monkeypatch.setattr(
        compiled, "library", lambda n: obstacle if n == scan.few.PICKING else library(n)
    )
    table, ids = torch.arange(600).view(200, 3), torch.tensor([7, 199])
    assert torch.equal(scan.fetch(table, ids, "native", fixed=True), table[ids])
    assert scan.search(table.T[:1], table[:, 1], ids[None], "native", fixed=True).tolist() == [
        7,
        199,
    ]


def test_compiled_loops_refuse_narrower_integers(native):
    with pytest.raises(ValueError, match="int64"):
        scan.walk(torch.tensor([True]), torch.tensor([1], dtype=torch.int32), 1, "native")


def bert_sized_scan():
    places = torch.zeros(3, 5001, dtype=torch.int64)
    for words in 1, 3:
        scan.search(places[:words], places[0], places[:words], "triton")
    scan.walk(places[0] == 0, places[0], 100, "triton")
    scan.viterbi(places[0] == 0, torch.empty(5001, 16, dtype=torch.float64), 100, "triton")
    scan.fetch(torch.empty(30522, 384), places[0], "triton")


@pytest.mark.parametrize("architecture", [80, 90])
def test_kernels_compile(triton, architecture):
    launches = compile_launches(bert_sized_scan, architecture)
    assert len(launches) == 5
    assert launches[-1].products
    assert_fit_for(architecture, launches)
