"""The recorded speed of the kernels, against PyTorch's own routines."""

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
COMMANDS = {"cuda": "make gpu-check", "cpu": "python -m tests.benchmarks --device cpu"}

_CASE = ["kernel", "pass", "dtype", "shape", "size"]


def show() -> None:
    studies = sorted(recorded.load_all("kernels"), key=lambda one: _device(one) == "cpu")
    if not (machines := {study.content["device"]: study for study in studies}):
        recorded.missing("kernels")
        return
    study = machines[state.choose("Machine", list(machines), "kernel_machine")]
    clock = "CPU time" if study.content.get("clock") == "cpu" else "wall time"
    study.credit(f"Median {clock}. `{COMMANDS[_device(study)]}` measures it on your machine.")
    if _device(study) == "cpu":
        markup.notice("These time the CPU paths, not the Triton kernels.", "warn")
    elif "checks" not in study.content:
        markup.notice("These time earlier versions of the kernels, with other tiles.", "warn")
    if "ms" not in study.rows or (rows := races(study.rows)).empty:
        markup.empty_state("Nothing to compare", "This run timed no kernel beside PyTorch.")
        return
    with st.container(horizontal=True, gap="medium"):
        names = list(rows.kernel.unique())
        kernel = state.choose("Kernel", names, "kernel", format_func=lambda k: KERNELS[k][0])
        rows = rows[rows.kernel == kernel]
        for column, label in (("pass", "Pass"), ("dtype", "Precision")):
            fullest_first = list(rows[column].value_counts().index)
            chosen = state.choose(label, fullest_first, f"kernel_{column}")
            rows = rows[rows[column] == chosen]
    rows = rows.assign(case=[KERNELS[kernel][1].format(**row) for row in rows.to_dict("records")])
    _chart(rows)
    markup.table(
        ["Case", "Ours, ms", "PyTorch, ms", "Its quickest way timed", "Speed-up"],
        (
            [r.case, *map(recorded.number, (r.ms, r.ms_rival)), r.rival, f"{r.speed_up:.2f}x"]
            for r in rows.itertuples()
        ),
    )


def races(timings: pd.DataFrame) -> pd.DataFrame:
    """A row for each case in which ours and a rival were both timed, with the quickest rival."""
    timed = timings.dropna(subset="ms")[[*_CASE, "implementation", "ms"]]
    rivals = timed[~timed.implementation.str.startswith("stealth")].sort_values("ms")
    quickest = rivals.drop_duplicates(_CASE).rename(columns={"implementation": "rival"})
    both = timed[timed.implementation == "stealth"].merge(
        quickest, on=_CASE, suffixes=("", "_rival")
    )
    return both.assign(speed_up=both.ms_rival / both.ms)


def _device(study: recorded.Recorded) -> str:
    return study.content.get("device_type", "cpu")


def _chart(rows: pd.DataFrame) -> None:
    bars = alt.Chart(rows[["case", "rival", "speed_up"]])
    bars = bars.mark_bar(cornerRadiusEnd=3, size=charts.BAR, color=charts.INDIGO).encode(
        x=alt.X("speed_up:Q", title="Speed-up over PyTorch").axis(tickCount=5),
        y=charts.captioned("case"),
        tooltip=["case", "rival", charts.number("speed_up", ".2f")],
    )
    level = alt.Chart(pd.DataFrame({"speed_up": [1]})).mark_rule(color=charts.AMBER, size=2)
    span = " to ".join(dict.fromkeys(f"{x:.2f}" for x in rows.speed_up.agg(["min", "max"])))
    reading = (
        f"Ours runs at {span} times the speed of PyTorch, which is the line, and "
        f"leads in {(rows.speed_up > 1).sum()} of {len(rows)}. Cases in which PyTorch was not "
        "timed are left out."
    )
    charts.show(bars + level.encode(x="speed_up:Q"), reading, 80 + charts.CAPTIONED_ROW * len(rows))
