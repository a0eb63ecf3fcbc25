"""Fetches a few rows with AVX2's byte shuffle, in about the time that it takes to read the table.

With one byte from each of 16 rows in a register, a shuffle picks among them for 16 ids at once,
and gives zero to an id that wants none. The ids choose lanes of a register, never addresses.
"""

from collections.abc import Iterator

from stealth_kernels.ir import Code, Value, features

_GROUP = 16  # rows that one shuffle picks from, and ids that it serves
_PANEL = 128  # rows that are read together
_TILE = 32  # bytes of a row that are read together
_SQUARE = _GROUP * _TILE
_LINE = 64
_AHEAD = 4096  # bytes
_ZIP = [
    [half + first + place + side for half in (0, 16) for place in range(8) for side in (0, 32)]
    for first in (0, 8)
]


def pick(
    code: Code,
    table: Value,
    panels: Value,
    ids: Value,
    size: Value,
    width: Value,
    kept: Value,
    count: Value,
    scratch: Value,
    out: Value,
) -> None:
    """The table has at least a panel's rows and a tile's bytes, and `out` whole groups of rows.

    `panels` holds one tile of one panel at a time, or all of them if `kept` is -1. Once it is
    filled, a `table` of 0 reads it as it is.
    """
    if "avx2" not in features():
        raise RuntimeError("this loop needs AVX2")
    places = (count + (_GROUP - 1)) & -_GROUP
    tiled = (width + (_TILE - 1)) & -_TILE
    wanted, choices = scratch, scratch + places * 8
    picked = choices + places * 8  # [tiles, groups] squares, transposed
    for place in code.range(places):
        (wanted + place * 8).store((ids + place.intrinsic("smin", count - 1) * 8).load())
    for offset in code.range(tiled * places, _TILE):
        (picked + offset).write(code.constant(0, "i8", _TILE))

    for top, first in _overlapping(code, size, _PANEL):
        _choose(code, wanted, places, first, choices)
        for tile, column in _overlapping(code, width, _TILE):
            panel = panels + ((top * tiled + tile * _PANEL) & kept)
            for transposed in code.cases(table, 1):
                ahead = (
                    panel + _AHEAD if transposed else table + (top + _PANEL) * width + tile * _PANEL
                )
                for row in code.range(code.constant(_PANEL), _GROUP):
                    for line in range(0, _SQUARE, _LINE):
                        (ahead + row * _TILE + line).prefetch()
                    if not transposed:
                        source = table + (first + row) * width + column
                        _transpose(source, width, panel + row * _TILE, code.constant(_TILE))
            for place in code.range(places, _GROUP):
                _overlay(code, panel, choices + place * 8, picked + tile * places + place * _TILE)

    for tile, column in _overlapping(code, width, _TILE):
        for place in code.range(places, _GROUP):
            source = picked + tile * places + place * _TILE
            _transpose(source, code.constant(_TILE), out + place * width + column, width)


LOOPS = (pick,)


def _overlapping(code: Code, stop: Value, step: int) -> Iterator[tuple[Value, Value]]:
    """Each start, and the same moved back to fit. Picking a byte twice does no harm."""
    for start in code.range(stop, step):
        yield start, start.intrinsic("smin", stop - step)


def _choose(code: Code, wanted: Value, places: Value, first: Value, choices: Value) -> None:
    """For each group of ids and each of a panel's groups of rows, the shuffle's 16 indices."""
    for place in code.range(places, _GROUP):
        rows = (wanted + place * 8).load(_GROUP) - first.spread(_GROUP)
        rows = (rows | (rows & -_PANEL).mask("!=", 0)).to("trunc", "i8")
        for row in range(0, _PANEL, _GROUP):  # an index of 128 or more picks nothing
            (choices + place * 8 + row).write((rows ^ row).intrinsic("uadd.sat", 128 - _GROUP))


def _overlay(code: Code, panel: Value, choices: Value, square: Value) -> None:
    rows = range(0, _PANEL, _GROUP)
    indices = [(choices + row).read("i8", _GROUP).shuffle([*range(_GROUP)] * 2) for row in rows]
    for offset in code.range(code.constant(_SQUARE), _TILE):
        found = (square + offset).read("i8", _TILE)
        for row, index in zip(rows, indices, strict=True):
            octets = (panel + offset + row * _TILE).read("i8", _TILE)
            found |= octets.intrinsic("x86.avx2.pshuf.b", index)
        (square + offset).write(found)


def _transpose(source: Value, source_stride: Value, target: Value, target_stride: Value) -> None:
    """16 rows of 32 bytes, as two squares side by side."""
    rows = [(source + source_stride * row).read("i8", _TILE) for row in range(_GROUP)]
    for _ in range(4):
        rows = [rows[row].shuffle(half, rows[row + 8]) for row in range(8) for half in _ZIP]
    for row, octets in enumerate(rows):
        (target + target_stride * row).write(octets)
