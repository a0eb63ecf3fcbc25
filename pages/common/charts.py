"""One look for every chart. Fonts and greys come from .streamlit/config.toml."""

from collections.abc import Iterable, Mapping
from typing import Any

import altair as alt
import streamlit as st

# Each of these shows on both the light and the dark background.
PALETTE = ["#6366f1", "#e8a23a", "#14a67f", "#e5596b", "#38a8dc", "#8b95a7", "#b86ee0", "#a3843f"]
INDIGO, AMBER, GREEN, RED, BLUE, GREY = PALETTE[:6]
MODELS = {
    "full": INDIGO,
    "fast": BLUE,
    "byte": GREEN,
    "paper": RED,
    "decrypt-then-embed": AMBER,
    "chance": GREY,
}

BAR, CAPTIONED_ROW = 10, 36
SLANT = {"expr": "width < 520 ? -60 : 0"}


def colour(field: str, colours: Mapping[str, str], legend: bool = True) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    columns = 3 if len("".join(colours)) < 32 else 2  # so that it fits on a phone
    above = alt.Legend(orient="top", title=None, offset=6, columns=columns, symbolType="circle")
    return alt.Color(f"{field}:N", scale=scale, legend=above if legend else None)


def in_order(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, PALETTE, strict=False))


def category(field: str, title: str, sort: Any = None) -> alt.Y:
    """A vertical axis that drops none of its labels."""
    axis = alt.Axis(labelOverlap=False, labelLimit=0)
    return alt.Y(f"{field}:N", title=title, sort=sort, axis=axis)


def captioned(field: str) -> alt.Y:
    """A vertical axis for long labels: each lies above its bar, where it has the chart's width."""
    axis = alt.Axis(
        labelAlign="left",
        labelBaseline="bottom",
        labelPadding=-4,
        labelOffset=-BAR // 2 - 3,
        labelLimit=0,
        labelOverlap=False,
        ticks=False,
        maxExtent=0,
    )
    return alt.Y(f"{field}:N", title=None, sort=None, axis=axis)


def share(field: str, title: str, channel: Any = alt.Y) -> Any:
    """An axis from 0 to 100%."""
    scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(format="%", tickCount=5)
    return channel(f"{field}:Q", title=title, scale=scale, axis=axis)


def number(field: str, format: str = ".3f") -> alt.Tooltip:
    return alt.Tooltip(f"{field}:Q", format=format)


def show(chart: Any, reading: str, height: int = 300) -> None:
    """`reading` says in one sentence what the chart shows. It is Markdown: no visitor's text."""
    st.altair_chart(
        chart.properties(padding={"top": 4, "right": 6, "bottom": 0}),
        width="stretch",
        height=height,
        alt=reading,
    )
    st.caption(reading)
