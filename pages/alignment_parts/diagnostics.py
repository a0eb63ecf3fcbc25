"""The paper's four diagnostic plots (A.7.2), and the map of clusters."""

import altair as alt
import numpy as np
import pandas as pd
import streamlit as st

from pages.common import charts

SIDES = {"plaintext": charts.AMBER, "encrypted": charts.INDIGO}
_DIMENSIONS, _SCATTERED_TEXTS = 48, 4


def dimensions(values: pd.DataFrame) -> None:
    shown = values.head(_DIMENSIONS)
    chart = alt.Chart(shown.melt("dimension", list(SIDES), "side")).mark_line(strokeJoin="round")
    chart = chart.encode(
        x=alt.X("dimension:Q", title="Dimension").scale(nice=False),
        y=alt.Y("value:Q", title="Value"),
        color=charts.colour("side", SIDES),
        size=alt.condition(alt.datum.side == "plaintext", alt.value(5), alt.value(2)),
        tooltip=["side", "dimension", charts.number("value")],
    )
    gap = (shown.encrypted - shown.plaintext).abs().mean()
    reading = (
        f"One text's first {_DIMENSIONS} values; the two lines lie {gap:.3f} apart on average."
    )
    charts.show(chart, reading)


def scatter(vectors: np.ndarray, targets: np.ndarray, pearson: float) -> None:
    sides = {"plaintext": targets, "encrypted": vectors}
    values = pd.DataFrame({name: rows[:_SCATTERED_TEXTS].ravel() for name, rows in sides.items()})
    chart = alt.Chart(values).mark_circle(size=16, opacity=0.45, color=charts.INDIGO)
    chart = chart.encode(
        x=alt.X("plaintext:Q", title="Value from plaintext"),
        y=alt.Y("encrypted:Q", title="Value from ciphertext"),
        tooltip=[charts.number(side) for side in SIDES],
    )
    reading = f"Equal values lie on a straight line; over all texts, Pearson's r is {pearson:.3f}."
    charts.show(chart, reading)


def _plane(points: pd.DataFrame, texts: list[str]) -> alt.Chart:
    return alt.Chart(points.assign(text=[texts[place] for place in points.position])).encode(
        x=alt.X("x:Q", title="First component"), y=alt.Y("y:Q", title="Second component")
    )


def projection(points: pd.DataFrame, texts: list[str], variance: float) -> None:
    chart = _plane(points.iloc[::-1], texts).mark_circle(opacity=0.75)
    chart = chart.encode(
        color=charts.colour("space", SIDES),
        size=alt.condition(alt.datum.space == "plaintext", alt.value(110), alt.value(30)),
        tooltip=["text", "space"],
    )
    reading = (
        f"Where the sides agree, each small dot is in a large one ({variance:.0%} of variance)."
    )
    charts.show(chart, reading)


def histogram(bins: pd.DataFrame, mean: float) -> None:
    chart = alt.Chart(bins).mark_bar(color=charts.INDIGO)
    chart = chart.encode(
        x=alt.X("low:Q", title="Cosine between a text's two embeddings", bin="binned"),
        x2="high:Q",
        y=alt.Y("share:Q", title="Share of texts").axis(format="%"),
        tooltip=[
            charts.number("low", ".2f"),
            charts.number("high", ".2f"),
            charts.number("share", ".0%"),
        ],
    )
    charts.show(chart, f"A cosine of 1 is perfect agreement; the mean here is {mean:.3f}.")


def clusters(points: pd.DataFrame, texts: list[str]) -> None:
    readings = {
        "plaintext": "The plaintext embeddings, coloured by their k-means cluster.",
        "encrypted": "The encrypted embeddings, each in the colour of its plaintext.",
    }
    for column, (side, reading) in zip(st.columns(2, gap="large"), readings.items(), strict=True):
        chart = _plane(points[points.space == side], texts).mark_circle(size=60, opacity=0.85)
        chart = chart.encode(
            color=alt.Color("cluster:N", scale={"range": charts.PALETTE}, legend=None),
            tooltip=["text", "cluster"],
        )
        with column:
            st.subheader(f"From {'plaintext' if side == 'plaintext' else 'ciphertext'}")
            charts.show(chart, reading, 340)
