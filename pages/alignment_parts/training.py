"""What was recorded while models trained: their curves, and the studies of keys and losses."""

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import charts, engine, markup, recorded, state
from stealth_model.locations import assets_dir

COSINE = "Mean cosine to the plaintext embedding"
MEASURES = {"recall_at_1": "Finds its own text", "cosine": "Mean cosine"}
CHECKS = MEASURES | {"accuracy": "Right ICD category"}
TRAINED_BY = {
    "clinical": "`make clinical DATA=$DATA`, in the second of its two runs",
    "fast": "the several runs of `stealth train` that docs/design/models.md lists",
    "byte": "`stealth train --config configs/byte.toml --out runs/byte`",
    "paper": "`stealth train --config configs/byte.toml --preset paper --dtype float32 "
    "--out runs/paper`",
}
KINDS = {
    "sie": ("SIE, as shipped", charts.INDIGO),
    "ablation": ("SIE, cut down", charts.BLUE),
    "rival": ("a rival loss", charts.GREY),
}


def curves() -> None:
    files = {name: assets_dir() / "models" / name / "curves.jsonl" for name in TRAINED_BY}
    files = {name: path for name, path in files.items() if path.is_file()}
    if not files:
        markup.empty_state("No training curves", "This installation has no trained model.")
        return
    model = state.choose("Model", list(files), "trained_model")
    points = pd.read_json(files[model], lines=True)
    recorded.label(f"by {TRAINED_BY[model]}. {engine.ICD_MODELS[model]}")
    steps = alt.X("step:Q", title="Training step").axis(tickCount=5)
    left, right = st.columns(2, gap="large")
    with left:
        st.subheader("Loss")
        train = points.loc[points.split == "train", ["step", "loss"]]
        chart = alt.Chart(train.iloc[:: len(train) // 1000 + 1]).mark_line(color=charts.INDIGO)
        tooltip = ["step", charts.number("loss")]
        chart = chart.encode(x=steps, y=alt.Y("loss:Q", title="Training loss"), tooltip=tooltip)
        first, last = train.loss.iloc[[0, -1]]
        charts.show(chart, f"The loss went from {first:.2f} to {last:.2f}.")
    with right:
        st.subheader("Held-out texts")
        checks = points[points.split == "validation"].rename(columns=CHECKS)
        measures = [name for name in CHECKS.values() if name in checks]
        scores = checks.melt("step", measures, "measure")
        chart = alt.Chart(scores).mark_line(point=True)
        chart = chart.encode(
            x=steps,
            y=alt.Y("value:Q", title="Score").scale(domainMax=1),
            color=charts.colour("measure", charts.in_order(measures)),
            tooltip=["step", "measure", charts.number("value")],
        )
        found = "their own text" if "recall_at_1" in points else "the right ICD category"
        share = checks[measures[0]].iloc[-1]
        charts.show(chart, f"At the last check, {share:.1%} of the texts found {found}.")


def keys() -> None:
    if (study := recorded.load("keys")) is None:
        return
    study.credit("One small model is trained for each point, on an equal number of steps.")
    engine.import_studies()
    from stealth_model.evaluation import paper_table

    ours = study.rows.dropna(subset="variants")
    claim = paper_table(18).assign(preset="the paper's claim")
    colours = {name: charts.MODELS[name] for name in ("byte", "paper")}
    chart = alt.Chart(pd.concat([ours[claim.columns], claim])).mark_line(point=True)
    chart = chart.encode(
        x=alt.X("variants:Q", title="Encrypted copies of each text (K)").axis(tickMinStep=1),
        y=alt.Y("cosine:Q", title=COSINE),
        color=charts.colour("preset", colours | {"the paper's claim": charts.GREY}),
        tooltip=["preset", "variants", charts.number("cosine")],
    )
    moved = ours.groupby("preset").cosine.agg(lambda own: own.max() - own.min()).max()
    rise = claim.cosine.max() - claim.cosine.min()
    reading = f"K moves our cosines by at most {moved:.2f}; in the paper's Table 18, by {rise:.2f}."
    charts.show(chart, reading, 380)


def losses() -> None:
    if (study := recorded.load("losses")) is None:
        return
    study.credit("One small byte model is trained for each bar, on an equal number of steps.")
    measure = state.choose("Measure", list(MEASURES), "loss_measure", format_func=MEASURES.get)
    rows = study.rows.dropna(subset="loss")
    rows = rows[["loss", *MEASURES]].assign(kind=[KINDS[kind][0] for kind in rows.kind])
    chart = alt.Chart(rows).mark_bar(cornerRadiusEnd=3)
    chart = chart.encode(
        x=alt.X(f"{measure}:Q", title=f"{MEASURES[measure]}, on held-out texts"),
        y=charts.category("loss", "Loss", sort="-x"),
        color=charts.colour("kind", dict(KINDS.values())),
        tooltip=["loss", *map(charts.number, MEASURES)],
    )
    best = rows.loc[rows[measure].idxmax()]
    reading = (
        f"Of these {len(rows)} losses, `{best.loss}` scores highest, at {best[measure]:.3f}. Each "
        "bar is one short run and the rivals are untuned, so gaps of a few hundredths are noise."
    )
    charts.show(chart, reading, 110 + 20 * len(rows))
