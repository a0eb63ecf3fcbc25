"""Rewrite the tables of docs/design/speed.md for one part of the speed study.

python -m scripts.measure.speed_tables default    # from assets/results/speed-default.json
python -m scripts.measure.speed_tables runtimes   # from assets/results/speed.json

Each part has its own file, as each names the processor that it was measured on.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stealth_model.evaluation.figures import Figures

PAGE = Path(__file__).parents[2] / "docs" / "design" / "speed.md"
END = "<!-- to here -->"
JOBS = {
    "notes": "Visit notes, with their findings",
    "batch": "Short diagnoses, in a batch",
    "one": "One short diagnosis",
}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def name(row: Any) -> str:
    if pd.isna(row.lookup):
        return f"{row.model.partition('(')[2].strip(')').split()[0]}, {row.dtype}"
    return f"`{row.model}`, `{row.lookup}`, {row.dtype}"


def processor(figures: Figures) -> str:
    hardware = figures.hardware
    threads = "one thread" if hardware["threads"] == 1 else f"{hardware['threads']} threads"
    vnni = {True: " with VNNI", False: " without VNNI", None: ""}[hardware.get("vnni")]
    return f"Processor: {hardware['processor']}{vnni}, on {threads}."


def default_job(figures: Figures) -> Iterator[str]:
    rows = figures.rows[figures.rows.part == "default job"]
    ours, peers = rows[rows.lookup.notna()], rows[rows.lookup.isna()]
    first = ours.iloc[0]
    yield (
        f"{processor(figures)} STEALTH ran in {first['dtype']}, against {first.index_rows:,.0f} "
        f"rows. A time is for one text, and is the median of {figures.settings['repeats']} rounds, "
        f"which differed by up to {rows.spread.max():.0%}."
    )

    def times(row: Any) -> str:
        return f"{row.ms:,.1f} ms ({row.encode_ms:,.1f}, {row.search_ms:,.1f})"

    yield table(
        ["", "Texts", "STEALTH (encoding, search)", "The peer", "Speed against the peer"],
        (
            [
                *(JOBS[own.job], f"{own.texts:,.0f} of {own.bytes:,.0f} bytes"),
                *(times(own), times(peer), f"{own.vs_peer:.2f}x"),
            ]
            for own, peer in zip(ours.itertuples(), peers.itertuples(), strict=True)
        ),
    )


def runtimes(figures: Figures) -> Iterator[str]:
    rows = figures.rows
    yield processor(figures)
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


PARTS = {"default": ("speed-default", default_job), "runtimes": ("speed", runtimes)}


def rewrite(page: Path, part: str, figures: Figures) -> str:
    start = f"<!-- speed_tables {part} -->"
    before, found, rest = page.read_text().partition(start)
    if not found or END not in rest:
        sys.exit(f"{page.name} has no place for the tables. Add the lines {start} and {END}.")
    written = "\n\n".join([start, *PARTS[part][1](figures), END])
    page.write_text(before + written + rest.partition(END)[2])
    return written


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=PARTS)
    part = parser.parse_args().part
    print(rewrite(PAGE, part, Figures.shipped(PARTS[part][0])))
