"""One look for every chart. Fonts and greys come from .streamlit/config.toml."""

from collections.abc import Mapping
from typing import Any

import altair as alt
import streamlit as st

INDIGO, AMBER, GREEN, RED, BLUE, GREY, *_ = PALETTE = st.get_option("theme.chartCategoricalColors")

LEGEND = alt.Legend(
    orient="top", title=None, labelLimit=260, columns={"expr": "width < 420 ? 2 : 0"}
)


def colour(field: str, colours: Mapping[str, str], legend: bool = True) -> alt.Color:
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    return alt.Color(f"{field}:N", scale=scale, legend=LEGEND if legend else None)


def share(field: str, title: str, channel: Any = alt.Y) -> Any:
    """An axis from 0 to 100%."""
    scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(format="%", tickCount=5)
    return channel(f"{field}:Q", title=title, scale=scale, axis=axis)


def number(field: str, format: str = ".3f") -> alt.Tooltip:
    return alt.Tooltip(f"{field}:Q", format=format)


def show(chart: Any, reading: str, height: int = 300) -> None:
    """`reading` says in one sentence what the chart shows. It is Markdown: no visitor's text."""
    st.altair_chart(chart, width="stretch", height=height, alt=reading)
    st.caption(reading)
