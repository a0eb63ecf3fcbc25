"""The scan on a GPU, which has the arithmetic to compare everything with everything.

Every address and every mask of a load or a store comes from program ids and sizes alone.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["size", "count"])
def sum_steps_kernel(
    keys: tl.tensor,
    steps: tl.tensor,
    queries: tl.tensor,
    sums: tl.tensor,
    size: tl.tensor,
    count: tl.tensor,
    WORDS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    SHARE: tl.constexpr,
) -> None:
    """Write `sums` [shares, count]. Sharing out the keys keeps the GPU busy on one short text."""
    shares = (size + SHARE - 1) // SHARE
    share = tl.program_id(0) % shares
    asked = (tl.program_id(0) // shares).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    total = tl.full([QUERIES, KEYS], 0, tl.int32)
    for start in range(0, SHARE, KEYS):
        held = share.to(tl.int64) * SHARE + start + tl.arange(0, KEYS)
        borrow = tl.full([QUERIES, KEYS], 0, tl.int64)
        for word in tl.static_range(WORDS - 1, -1, -1):
            query = tl.load(queries + word * count + asked, asked < count, 0)
            key = tl.load(keys + word * size + held, held < size, 0)
            borrow = (query[:, None] - key[None, :] + borrow) >> 63
        step = tl.load(steps + held, held < size, 0).to(tl.int32)
        total += step[None, :] & ~borrow.to(tl.int32)
    tl.store(sums + share.to(tl.int64) * count + asked, tl.sum(total, 1), asked < count)


@triton.jit(do_not_specialize=["count", "longest"])
def walk_kernel(
    starts: tl.tensor,
    strides: tl.tensor,
    landings: tl.tensor,
    count: tl.tensor,
    longest: tl.tensor,
    WALKERS: tl.constexpr,
) -> None:
    """Each thread marks `longest` places, after a run-up through as many before them."""
    first = (tl.program_id(0).to(tl.int64) * WALKERS + tl.arange(0, WALKERS)) * longest
    left = tl.full([WALKERS], 0, tl.int32)
    for step in range(-longest, longest):
        places = first + step
        inside = (places >= 0) & (places < count)
        left *= 1 - tl.load(starts + places, inside, 1).to(tl.int32)
        landed = (left == 0).to(tl.int32)
        tl.store(landings + places, landed.to(tl.int8), inside & (step >= 0))
        left += landed * tl.load(strides + places, inside, 0).to(tl.int32) - 1


@triton.jit(do_not_specialize=["count", "longest"])
def viterbi_kernel(
    starts: tl.tensor,
    costs: tl.tensor,
    lengths: tl.tensor,
    count: tl.tensor,
    longest: tl.tensor,
    REACH: tl.constexpr,
    RING: tl.constexpr,
    PATHS: tl.constexpr,
) -> None:
    """In rows with a run-up, as in `walk_kernel`. A ring holds the totals before recent places."""
    first = (tl.program_id(0).to(tl.int64) * PATHS + tl.arange(0, PATHS)) * longest
    before = tl.full([PATHS, RING], 0, tl.float64)
    total = tl.full([PATHS], 0, tl.float64)
    for step in range(-longest, longest):
        places = first + step
        inside = (places >= 0) & (places < count)
        total *= (1 - tl.load(starts + places, inside, 1)).to(tl.float64)
        back = ((step - tl.arange(0, RING)) & (RING - 1))[None, :]
        before = tl.where(back == 0, total[:, None], before)
        cost = tl.load(costs + places[:, None] * REACH + back, inside[:, None] & (back < REACH), 0)
        paths = tl.where(back < REACH, before + cost, float("inf"))
        total = tl.min(paths, 1)
        length = tl.max((paths == total[:, None]).to(tl.int32) * (back + 1), 1)
        tl.store(lengths + places, length.to(tl.int64), inside & (step >= 0))


@triton.jit(do_not_specialize=["count"])
def fetch_kernel(
    table: tl.tensor,
    ids: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    count: tl.tensor,
    IDS: tl.constexpr,
    ROWS: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    """A one-hot product over the table's bytes: exact for any dtype, and on tensor cores."""
    tiles = (width + BYTES - 1) // BYTES
    asked = (tl.program_id(0) // tiles).to(tl.int64) * IDS + tl.arange(0, IDS)
    columns = (tl.program_id(0) % tiles * BYTES + tl.arange(0, BYTES))[None, :]
    wanted = tl.load(ids + asked, asked < count, 0)
    wanted = tl.minimum(tl.maximum(wanted, -1), size).to(tl.int32)
    total = tl.full([IDS, BYTES], 0, tl.int32)
    for start in range(0, size, ROWS):
        rows = start + tl.arange(0, ROWS)
        present = (rows[:, None] < size) & (columns < width)
        block = tl.load(table + rows.to(tl.int64)[:, None] * width + columns, present, 0)
        one_hot = (wanted[:, None] == rows[None, :]).to(tl.int8)
        total = tl.dot(one_hot, block, total, out_dtype=tl.int32)
    present = (asked[:, None] < count) & (columns < width)
    tl.store(out + asked[:, None] * width + columns, total.to(tl.int8), present)
