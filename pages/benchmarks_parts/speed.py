"""The recorded speed of the default job, and of embedding alone, beside decrypting first."""

from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import charts, markup, recorded, state

JOBS = {
    "notes": "Visit notes",
    "batch": "Short diagnoses, in a batch",
    "one": "One short diagnosis",
}
COLUMNS = {
    "texts_per_second": "Texts a second",
    "latency_ms": "One text, ms",
    "peak_mb": "Extra MB",
    "mean_cosine": "Cosine to float32",
}


def show() -> None:
    for job in recorded.load_all("speed-default"):
        default_job(job)
    if study := recorded.load("speed"):
        embedding(study)


def default_job(study: recorded.Recorded) -> None:
    rows = study.rows.query("part == 'default job'")
    peers = {(row.job, row.data): row for row in rows[rows.lookup.isna()].itertuples()}
    ours = rows[rows.lookup.notna()]

    def cells(row: Any) -> list[str]:
        peer = peers.get((row.job, row.data))  # none is timed where its runtime is missing
        against = [recorded.number(peer.ms), f"{peer.ms / row.ms:.2f}x"] if peer else ["", ""]
        return [JOBS[row.job], recorded.number(row.ms), *against]

    st.subheader("The default job")
    rival = next((f"The rival, {row.model}, hides nothing." for row in peers.values()), "")
    study.credit(
        f"Padded envelopes to codes, with `clinical` in {ours['dtype'].iloc[0]} on the hidden "
        f"path, against {ours.index_rows.iloc[0]:,.0f} rows. {rival}"
    )
    columns = ["Job", "Ours, ms a text", "The rival, ms a text", "Our speed against it"]
    markup.table(columns, map(cells, ours.itertuples()))


def embedding(study: recorded.Recorded) -> None:
    st.subheader("Embedding alone")
    rows = study.rows.query("part == 'texts'")
    data = state.choose("Texts", list(rows.data.unique()), "speed_data")
    rows = rows[rows.data == data]
    study.credit(
        f"This is not the default job: the texts, of {rows.pieces.iloc[0]:.0f} word pieces, are "
        f"unpadded and get no codes, and the corpus has {rows.index_rows.iloc[0]:,.0f} rows."
    )
    ours = rows.lookup.notna()
    rows = rows.assign(
        contender=rows.model.where(~ours, rows.model + ", " + rows.lookup + ", " + rows["dtype"]),
        family=rows.model.where(ours, "decrypt-then-embed"),
    )
    chart = alt.Chart(rows[["contender", "family", "texts_per_second", "latency_ms"]])
    chart = chart.mark_bar(cornerRadiusEnd=3, size=charts.BAR).encode(
        x=alt.X("texts_per_second:Q", title="Texts a second"),
        y=charts.captioned("contender"),
        color=charts.colour("family", charts.MODELS, legend=False),
        tooltip=["contender", "texts_per_second", "latency_ms"],
    )
    hidden = rows[(rows.model == "full") & (rows.lookup == "scan")]
    charts.show(chart, _standing(hidden, rows[~ours]), 80 + charts.CAPTIONED_ROW * len(rows))
    markup.table(
        ["Model, lookup and precision", *COLUMNS.values()],
        (
            [name, *map(recorded.number, rest)]
            for name, *rest in rows[["contender", *COLUMNS]].values
        ),
    )


def _standing(ours: pd.DataFrame, rivals: pd.DataFrame) -> str:
    best, rival = (rows.loc[rows.texts_per_second.idxmax()] for rows in (ours, rivals))
    ratio = best.texts_per_second / rival.texts_per_second
    needs = " That lead needs a processor with AVX2 or AVX-512 VNNI, and is gone in float32."
    return (
        f"In batches, `full` with `scan`, in {best['dtype']}, runs at {ratio:.2f} times the speed "
        f"of the quickest rival, {rival.model}.{needs * (ratio > 1 and best['dtype'] == 'int8')} "
        f"One text takes {best.latency_ms / rivals.latency_ms.min():.1f} times as long."
    )
