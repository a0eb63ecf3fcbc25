"""The recorded speed of the whole job, and of the kernels."""

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import charts, markup, recorded, state

KERNELS = {
    "attention": ("Key attention", "{shape} shape, {size:,} tokens"),
    "sie": ("SIE loss", "{shape}, {size:,} texts a batch"),
    "training step": ("Training step", "{shape} shape, {size:,} tokens"),
    "stealth train": ("Trainer", "{shape}, {size:,} texts a batch"),
    "ciphertext to answer": ("Ciphertext to answer", "{shape}, {size:,} pieces a message"),
}
"""Each one's title, and how to say its shape and size."""


def speed() -> None:
    if (study := recorded.load("speed")) is None:
        return
    rows = study.rows.query("part == 'texts'") if "part" in study.rows else study.rows
    data = state.choose("Texts", list(rows.data.unique()), "speed_data")
    rows = rows[rows.data == data]
    study.credit(f"From envelope to answer, on texts of {rows.pieces.iloc[0]:.0f} word pieces.")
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
    best, rival = (part.loc[part.texts_per_second.idxmax()] for part in (hidden, rows[~ours]))
    reading = (
        f"`full` with `scan`, in {best['dtype']}, runs at "
        f"{best.texts_per_second / rival.texts_per_second:.2f} times the speed of the quickest "
        f"rival, {rival.model}."
    )
    charts.show(chart, reading, 80 + charts.CAPTIONED_ROW * len(rows))
    titles = {
        "texts_per_second": "Texts a second",
        "latency_ms": "One text, ms",
        "peak_mb": "Extra MB",
        "mean_cosine": "Cosine to float32",
    }
    columns = [name for name in titles if name in rows]
    markup.table(
        ["Model, lookup and precision", *map(titles.get, columns)],
        (
            [name, *map(recorded.number, rest)]
            for name, *rest in rows[["contender", *columns]].values
        ),
    )


def kernels() -> None:
    studies = sorted(recorded.load_all("kernels"), key=lambda one: not _on_gpu(one))
    if not (machines := {study.content["device"]: study for study in studies}):
        recorded.missing("kernels")
        return
    study = machines[state.choose("Machine", list(machines), "kernel_machine")]
    clock = "CPU time" if study.content.get("clock") == "cpu" else "wall time"
    again = "make gpu-check" if _on_gpu(study) else "python -m tests.benchmarks --device cpu"
    study.credit(f"Median {clock}. `{again}` measures it on your machine.")
    if not _on_gpu(study):
        markup.notice("These time the CPU paths, not the Triton kernels.", "warn")
    elif "checks" not in study.content:
        markup.notice("These time earlier versions of the kernels, with other tiles.", "warn")
    if "ms" not in (rows := study.rows):
        markup.empty_state("Nothing was timed", "This machine's run did not reach a kernel.")
        return
    rows = rows.dropna(subset="ms")
    with st.container(horizontal=True, gap="medium"):
        names = list(rows.kernel.unique())
        kernel = state.choose("Kernel", names, "kernel", format_func=lambda k: KERNELS[k][0])
        rows = rows[rows.kernel == kernel]
        for column, label in (("pass", "Pass"), ("dtype", "Precision")):
            fullest_first = list(rows[column].value_counts().index)
            chosen = state.choose(label, fullest_first, f"kernel_{column}")
            rows = rows[rows[column] == chosen]
    cases = [KERNELS[kernel][1].format(**row) for row in rows.to_dict("records")]
    _race(rows.assign(case=cases))


def _on_gpu(study: recorded.Recorded) -> bool:
    return study.content.get("device_type") == "cuda"


def _race(rows: pd.DataFrame) -> None:
    ours = rows[rows.implementation == "stealth"].set_index("case").ms
    rivals = rows[~rows.implementation.str.startswith("stealth")].groupby("case").ms.min()
    raced = ours[ours.index.isin(rivals.index)]
    wins, alone = (raced < rivals[raced.index]).sum(), len(ours) - len(raced)
    reading = f"Ours is the quickest in {wins} of the {len(raced)} cases that have a rival."
    if alone:
        reading += f" No rival was timed in {alone} more, so those are no wins."
    order = sorted(rows.implementation.unique(), key="stealth".__ne__)
    rows = rows.assign(relative=rows.ms / rows.case.map(ours)).dropna(subset="relative")
    chart = alt.Chart(rows[["implementation", "case", "ms", "relative"]])
    chart = chart.mark_bar(cornerRadiusEnd=3).encode(
        x=alt.X("relative:Q", title="Time, as a multiple of ours").axis(tickCount=5),
        y=charts.category("case", "Shape and size"),
        yOffset=alt.YOffset("implementation:N", sort=order),
        color=charts.colour("implementation", charts.in_order(order)),
        tooltip=["implementation", "case", "ms", charts.number("relative", ".2f")],
    )
    charts.show(chart, reading, 130 + 18 * len(order) * len(ours))
