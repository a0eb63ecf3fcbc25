"""Rewrite the tables of docs/design/speed.md from assets/results/speed.json.

python -m scripts.measure.speed_tables
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stealth_model.evaluation.figures import Figures

PAGE = Path(__file__).parents[2] / "docs" / "design" / "speed.md"
START, END = "<!-- scripts/measure/speed_tables.py writes from here -->", "<!-- to here -->"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def name(row: Any) -> str:
    if pd.isna(row.lookup):
        return f"{row.model.partition('(')[2].strip(')').split()[0]}, {row.dtype}"
    return f"`{row.model}`, `{row.lookup}`, {row.dtype}"


def sections(figures: Figures) -> Iterator[str]:
    rows, hardware = figures.rows, figures.hardware
    threads = "one thread" if hardware["threads"] == 1 else f"{hardware['threads']} threads"
    yield f"Processor: {hardware['processor']}, on {threads}."
    for data, own in rows[rows.part == "texts"].groupby("data", sort=False):
        first = own.iloc[0]
        yield (
            f"**`{data}`**: {first.texts:,.0f} texts of {first.pieces:.0f} pieces on average, "
            f"searched for among {first.index_rows:,.0f}. Rounds differed by up to "
            f"{own.spread.max():.0%}."
        )
        headings = [
            "",
            "Texts a second",
            "Against the fastest peer",
            "Against the fastest in float32",
        ]
        yield table(
            [*headings, "One message", "Against the quickest peer's time", "Cosine"],
            (
                [
                    *(name(row), f"{row.texts_per_second:,.0f}"),
                    *(f"{row.vs_fastest:.2f}x", f"{row.vs_float32:.2f}x"),
                    *(f"{row.latency_ms:.1f} ms", f"{row.latency_vs_fastest:.2f}x"),
                    f"{row.mean_cosine:.4f}",
                ]
                for row in own.itertuples()
            ),
        )
    yield "**One message of 64 KiB**"
    long = rows[rows.part == "long message"].itertuples()
    yield table(
        ["", "Time", "Against torch's time"],
        ([name(r), f"{r.latency_ms:,.0f} ms", f"{r.latency_vs_torch:.2f}x"] for r in long),
    )
    exact, rounded = rows[rows.part == "coding"].itertuples()
    yield f"**Coding** `{exact.data}` ({exact.texts:,.0f} texts) with `{exact.model}`"
    yield table(
        ["", "float32", "int8"],
        [
            [
                f"The hidden search and fetch over {exact.index_rows:,.0f} rows, for one message",
                *(f"{row.search_ms:.2f} ms" for row in (exact, rounded)),
            ],
            [
                "That, against the quickest peer's time for one short message",
                *(f"{row.search_vs_fastest:.2f}x" for row in (exact, rounded)),
            ],
            ["The right category", *(f"{row.accuracy:.4f}" for row in (exact, rounded))],
            ["Mean cosine to float32", "", f"{rounded.mean_cosine:.4f}"],
            [
                "The index's own texts that are no longer a `match`",
                "",
                f"{rounded.matches_lost:.0f}",
            ],
        ],
    )


if __name__ == "__main__":
    before, _, rest = PAGE.read_text().partition(START)
    written = "\n\n".join([START, *sections(Figures.shipped("speed")), END])
    PAGE.write_text(before + written + rest.partition(END)[2])
    print(written)
