"""The recorded studies, and how they stand against the paper."""

from collections import Counter
from typing import Any

import altair as alt
import streamlit as st

from pages.benchmarks_parts import kernels, speed
from pages.common import charts, engine, layout, markup, recorded, state
from pages.common.markup import Tone, div

VERDICTS: dict[str, Tone] = {
    "replicates": "good",
    "replicates with a stated change": "warn",
    "does not replicate": "bad",
    "within noise": "plain",
    "not tried at this scale": "plain",
}
METRICS = {
    "exact_match": "Exact match",
    "cosine": "Cosine",
    "bleu_4": "BLEU-4",
    "bertscore_f1": "BERTScore",
}
TASKS = {
    "coding": ("Coding diseases", "Right ICD category"),
    "probe": ("Classifying", "Accuracy of a linear probe"),
    "similarity": ("Judging similarity", "Spearman's correlation"),
}


def claims() -> None:
    engine.import_studies()
    from stealth_model.evaluation.paper.claims import judge_claims
    from stealth_model.evaluation.paper.security import judge_security_and_scale

    parts = {"Quality": judge_claims(), "Security and scale": judge_security_and_scale()}
    counts = Counter(verdict for rows in parts.values() for verdict in rows.verdict)
    markup.figures(
        *(markup.figure(name, str(counts[name]), tone=t) for name, t in VERDICTS.items())
    )
    recorded.label(
        "by the command under each claim, on the texts in `$DATA` or a built-in corpus. The "
        "paper's figures are its own, on its own data. A score passes within about 0.02 of the "
        "paper's, a lead at half of the paper's, and an attack if it gains at most 0.01 on its "
        "baseline. A lead that chance alone could put on either side of its mark is within noise. "
        "“As published” is the paper's network, unchanged but small. “Ours” is the least changed "
        "of our models that passes, or else the nearest."
    )
    for title, rows in parts.items():
        st.subheader(title)
        columns = ["Claim and verdict", "Paper", "Pass mark", "As published", "Ours"]
        words = dict.fromkeys(("model", "change", "command"), "")
        markup.table(columns, map(claim_row, rows.fillna(words).itertuples()), "claims")


def claim_row(row: Any) -> list[object]:
    verdict = markup.tag(row.verdict.capitalize(), VERDICTS[row.verdict])
    about = [div("tags", f"{row.claim} · {row.source}", verdict)]
    if row.change:
        about.append(div("note", markup.bold("The change: "), row.change))
    if row.command:
        about.append(markup.folded("Command", markup.with_code(f"`{row.command}`")))
    paper, as_published, ours = map(recorded.number, (row.paper, row.as_published, row.ours))
    ours = markup.join([ours, div("note", row.model)])
    return [div("claim", *about), paper, row.needs, as_published, ours]


def codes() -> None:
    if (study := recorded.load("accuracy")) is None:
        return
    study.credit("Diagnoses from other sources than the training data, searched for in `icd10`.")
    rows = study.rows.query("data == 'all' and texts == 'all'")
    shares = [[(step + 1) / len(curve) for step in range(len(curve))] for curve in rows.curve]
    points = rows.assign(share=shares).explode(["share", "curve"])[["model", "share", "curve"]]
    lines = alt.Chart(points).mark_line()
    lines = lines.encode(
        x=charts.share("share", "Share answered, surest first", alt.X),
        y=alt.Y("curve:Q", title="Right ICD category").scale(zero=False).axis(format="%"),
        color=charts.colour("model", charts.in_order(rows.model)),
        tooltip=["model", charts.number("share"), charts.number("curve")],
    )
    best = rows.set_index("model").loc["clinical"]
    reading = (
        f"`clinical` is right {best.accuracy:.0%} of the time. It is at least 90% sure of "
        f"{best.confident_share:.0%} of its answers, and {best.confident_precision:.0%} of those "
        "are right."
    )
    charts.show(lines, reading)


def tasks() -> None:
    if (study := recorded.load("downstream")) is None:
        return
    study.credit("Here the answer is not waiting in the corpus. Lines are 95% intervals.")
    groups = study.rows.groupby(["task", "data"])
    for column, ((task, data), rows) in zip(st.columns(len(groups)), groups, strict=True):
        title, measure = TASKS[task]
        base = alt.Chart(rows).encode(
            y=charts.category("model", "Model"),
            tooltip=["model", *map(charts.number, ("score", "score_low", "score_high")), "texts"],
        )
        bars = base.mark_bar(cornerRadiusEnd=3).encode(
            x=alt.X("score:Q", title=measure).scale(domainMax=1),
            color=charts.colour("model", charts.MODELS, legend=False),
        )
        lines = base.mark_rule(color=charts.GREY, size=2).encode(x="score_low:Q", x2="score_high:Q")
        score = rows.set_index("model").score
        found = (f"`{m}` {score[m]:.3f}" for m in ("full", "decrypt-then-embed") if m in score)
        with column:
            st.subheader(title)
            charts.show(bars + lines, f"On `{data}`: {', '.join(found)}.")


def domains() -> None:
    if (study := recorded.load("benchmark")) is None:
        return
    rows = study.rows
    with st.container(horizontal=True, gap="medium"):
        model = state.choose("Model", list(rows.model.unique()), "benchmark_model")
        metrics = [name for name in METRICS if name in rows]
        metric = state.choose("Measure", metrics, "benchmark_metric", format_func=METRICS.get)
    study.credit(
        f"Up to {rows.queries.max()} messages a cell, against up to {rows.corpus.max():,} entries. "
        "Every message is in the corpus, which makes this the easy test."
    )
    cells = rows.loc[rows.model == model, ["data", "scheme", metric]]
    grid = alt.Chart(cells).encode(
        x=alt.X("data:N", title="Domain").axis(
            orient="top", labelOverlap=False, labelAngle=charts.SLANT
        ),
        y=charts.category("scheme", "Scheme"),
        tooltip=["data", "scheme", charts.number(metric)],
    )
    shades = alt.Scale(domain=[0, 1], range=["#e4e6fb", "#4f46e5"], clamp=True, interpolate="rgb")
    squares = grid.mark_rect(width={"band": 0.97}, height={"band": 0.92}, cornerRadius=3).encode(
        color=alt.Color(f"{metric}:Q", scale=shades, legend=None)
    )
    labels = grid.mark_text(fontSize=11).encode(
        text=alt.Text(f"{metric}:Q", format=".2f"),
        color=alt.condition(alt.datum[metric] > 0.6, alt.value("white"), alt.value("#1b2135")),
    )
    spread = cells.groupby("data")[metric].agg(lambda own: own.max() - own.min()).max()
    reading = (
        f"`{model}` averages {cells[metric].mean():.3f}, and within a domain the scheme changes "
        f"that by at most {spread:.3f}."
    )
    charts.show(squares + labels, reading, 100 + 26 * cells.scheme.nunique())


VIEWS = {
    "Claims": claims,
    "Right codes": codes,
    "Useful tasks": tasks,
    "Domains and schemes": domains,
    "Speed": speed.show,
    "Kernels": kernels.show,
}

layout.show_page(
    "benchmarks",
    "What we measured, beside decrypt-then-embed, chance and the paper's claims.",
    lambda: layout.views("benchmarks_view", VIEWS),
)
