"""A ciphertext as a grid of squares, with its repeated blocks marked."""

import math

import altair as alt
import pandas as pd

from pages.common import charts
from pages.encrypt_parts.byte_statistics import telling_rows

ROW_BYTES, _ROWS = 16, 32
_GOLDEN_ANGLE = 137.508  # no two multiples of it give one hue, and neighbours lie far apart


def show(data: bytes, groups: list[int | None], block: int) -> None:
    """`groups` is `repeated_blocks(data, block)`."""
    rows = telling_rows(groups, ROW_BYTES // block, math.ceil(len(data) / ROW_BYTES), _ROWS)
    offsets = [at for row in rows for at in range(len(data))[row * ROW_BYTES :][:ROW_BYTES]]
    cells = pd.DataFrame({"offset": offsets, "hex": [f"{data[at]:02x}" for at in offsets]})
    cells["column"], cells["row"] = cells.offset % ROW_BYTES, cells.offset // ROW_BYTES * ROW_BYTES
    of_block = dict(enumerate(groups))
    marks = [of_block.get(at // block) for at in offsets]
    cells["block"] = [f"repeat {group}" if group else "unique" for group in marks]
    cells["number"] = [str(group or "") for group in marks]
    cells["strength"] = [
        0.9 if group else 0.15 + data[at] / 300 for at, group in zip(offsets, marks, strict=True)
    ]
    hues = {f"repeat {g}": f"hsl({g * _GOLDEN_ANGLE % 360:.1f}, 75%, 70%)" for g in marks if g}
    colours = {"unique": charts.GREY if hues else charts.INDIGO} | hues
    grid = alt.Chart(cells).encode(
        x=alt.X("column:O", title="Byte in the row", scale={"domain": list(range(ROW_BYTES))}).axis(
            labelAngle=0
        ),
        y=alt.Y("row:O", title="Offset").axis(labelOverlap=False),
        tooltip=["offset", "hex", "block"],
    )
    squares = grid.mark_rect(cornerRadius=3).encode(
        color=charts.colour("block", colours, legend=False),
        opacity=alt.Opacity("strength:Q", scale=None),
    )
    numbers = grid.mark_text(color="black", fontSize=11).encode(text="number:N")
    reading = (
        "Blocks of one colour and number are identical, so an observer sees where the text repeats."
        if hues
        else "Each square is a byte, stronger for a higher value, and no block repeats."
    )
    if len(offsets) < len(data):
        reading += f" These are {len(offsets)} of its {len(data):,} bytes"
        reading += ", chosen to show the repeats." if hues else "."
    firsts = numbers.transform_filter(alt.datum.offset % block == 0)
    charts.show(squares + firsts, reading, 70 + len(rows) * (32 if len(rows) < 8 else 17))
