"""What a ciphertext shows to someone without the key."""

import math
import random
from collections import Counter


def entropy(data: bytes) -> float:
    """The entropy of the byte frequencies, in bits a byte."""
    return sum(n / len(data) * math.log2(len(data) / n) for n in Counter(data).values())


def random_entropy(size: int) -> float:
    """The mean `entropy` of `size` random bytes. A short sample falls well short of 8 bits."""
    generator, draws = random.Random(0), max(1, min(200, 50_000 // max(size, 1)))
    return sum(entropy(generator.randbytes(size)) for _ in range(draws)) / draws


def repeated_blocks(data: bytes, block_bytes: int) -> list[int | None]:
    """For each whole block: None if it is unique, else a number that its copies share."""
    starts = range(0, len(data) - block_bytes + 1, block_bytes)
    blocks = [data[start : start + block_bytes] for start in starts]
    repeated = (block for block, count in Counter(blocks).items() if count > 1)
    numbers = {block: number for number, block in enumerate(repeated, start=1)}
    return [numbers.get(block) for block in blocks]


def telling_rows(groups: list[int | None], per_row: int, rows: int, most: int) -> list[int]:
    """At most `most` of the `rows`, of `per_row` blocks each: those with repeats, then the first.

    Every group gets two of its rows before any gets a third, so a repeat is seen with its copy.
    """
    copies: Counter[int] = Counter()
    ranked = []
    for place, group in enumerate(groups):
        if group:
            ranked.append((copies[group] > 1, group, place // per_row))
            copies[group] += 1
    wanted = dict.fromkeys([*(row for *_, row in sorted(ranked)), *range(min(rows, most))])
    return sorted(list(wanted)[:most])
