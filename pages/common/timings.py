"""The recorded speed of the whole job, and of the kernels."""

import altair as alt
import streamlit as st

from pages.common import charts, markup, recorded, state

KERNELS = {"attention": "Key attention", "sie": "SIE loss", "training step": "Training step"}


def speed() -> None:
    if (study := recorded.load("speed", "stealth evaluate speed")) is None:
        return
    rows = study.rows
    data = state.choose("Texts", list(rows.data.unique()), "speed_data")
    rows = rows[rows.data == data]
    study.credit(f"From envelope to answer, on texts of {rows.pieces.iloc[0]:.0f} word pieces.")
    ours = rows.lookup.notna()
    rows = rows.assign(
        contender=rows.model.where(~ours, rows.model + ", " + rows.lookup.fillna("")),
        family=rows.model.where(ours, "decrypt-then-embed"),
    )
    chart = alt.Chart(rows).mark_bar(cornerRadiusEnd=3)
    chart = chart.encode(
        x=alt.X("texts_per_second:Q", title="Texts a second"),
        y=charts.category("contender", "Model and lookup"),
        color=charts.colour("family", charts.MODELS, legend=False),
        tooltip=["contender", "texts_per_second", "latency_ms"],
    )
    first, rival = rows[ours].iloc[0], rows[~ours].texts_per_second.max()
    reading = (
        f"`{first.model}` with `{first.lookup}` runs at {first.texts_per_second / rival:.2f} times "
        "the speed of the quickest decrypt-then-embed."
    )
    charts.show(chart, reading, 80 + 32 * len(rows))
    columns = {
        "texts_per_second": "Texts a second",
        "latency_ms": "One text, ms",
        "peak_mb": "Extra MB",
    }
    markup.table(
        ["Model and lookup", *columns.values()],
        (
            [name, *map(recorded.number, rest)]
            for name, *rest in rows[["contender", *columns]].values
        ),
    )


def kernels() -> None:
    if (study := recorded.load("kernels", "pytest tests/benchmarks")) is None:
        return
    rows = study.rows.dropna(subset="ms")
    with st.container(horizontal=True, gap="medium"):
        names = list(rows.kernel.unique())
        kernel = state.choose("Kernel", names, "kernel", format_func=lambda k: KERNELS.get(k, k))
        rows = rows[rows.kernel == kernel]
        for column, label in (("pass", "Pass"), ("dtype", "Precision")):
            chosen = state.choose(label, list(rows[column].unique()), f"kernel_{column}")
            rows = rows[rows[column] == chosen]
    clock = "CPU time" if study.content.get("clock") == "cpu" else "wall time"
    study.credit(f"Median {clock}.")
    if study.content.get("device_type") != "cuda":
        markup.notice(
            "Not measured on a GPU. These time the CPU paths, not the Triton kernels.", "warn"
        )
    rows = rows.assign(case=rows["shape"].astype(str) + ", " + rows["size"].astype(str))
    ours = rows[rows.implementation == "stealth"].set_index("case").ms
    rows = rows.assign(relative=rows.ms / rows.case.map(ours))
    order = sorted(rows.implementation.unique(), key="stealth".__ne__)
    chart = alt.Chart(rows).mark_bar(cornerRadiusEnd=3)
    chart = chart.encode(
        x=alt.X("relative:Q", title="Time, as a multiple of ours (lower is quicker)"),
        y=charts.category("case", "Shape and size"),
        yOffset=alt.YOffset("implementation:N", sort=order),
        color=charts.colour("implementation", charts.in_order(order)),
        tooltip=["implementation", "case", "ms", "peak_mb", charts.number("relative", ".2f")],
    )
    wins = (rows.groupby("case").relative.min() >= 1).sum()
    reading = f"Ours is the quickest in {wins} of these {len(ours)} cases."
    charts.show(chart, reading, 130 + 18 * len(rows))
