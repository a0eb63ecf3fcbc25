"""What each kind of adversary learns, beside a baseline and a control."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import charts, corpus, engine, layout, markup, recorded, shredding, state
from pages.common.markup import Tone, figure
from stealth_model.attacks import ATTACKS, Attack, Settings
from stealth_model.errors import StealthError

if TYPE_CHECKING:
    from stealth_model.attacks import AuditSample

Row = dict[str, Any]

LIVE_TEXTS, DECODER_TEXTS = 1000, 520
VERDICTS: dict[str, Tone] = {"leaks": "bad", "no gain": "good", "inconclusive": "warn"}
MARKS = {"attack": charts.RED, "baseline": charts.GREY, "control": charts.INDIGO}
EXAMPLES = {
    "text": "Secret text",
    "recovered": "Attack",
    "baseline": "Baseline",
    "control": "Control",
}


def targets() -> "AuditSample":
    index, encoder = engine.ready().index, engine.encoder("full")
    engine.import_studies()
    from stealth_model.attacks import AuditSample

    def draw() -> AuditSample:
        texts = [record.text for record in index]
        return AuditSample(texts, encoder, vectors=index.vectors(), limit=LIVE_TEXTS)

    return corpus.derived("audit", index, None, draw)


def rerun(attack: Attack) -> tuple[list[Row], str]:
    """The rows of a small attack on the public corpus, and how they were made."""
    sample = targets()
    from stealth_model.attacks import run_attacks

    started = time.perf_counter()
    with st.spinner("Attacking", show_time=True):
        report = run_attacks(sample, [attack.name], Settings.quick(decoder_texts=DECODER_TEXTS))
    took = time.perf_counter() - started
    how = f"A smaller attacker than the recorded one, on {len(sample.texts):,} texts: {took:.1f} s."
    return report.to_dict(examples=True)["rows"], how


def findings(attack: Attack, again: bool) -> list[Row]:
    runs = st.session_state.setdefault("attack_runs", {})
    if again:
        runs[attack.name] = rerun(attack)
    if attack.name in runs:
        rows, how = runs[attack.name]
        recorded.live(how)
        return rows
    if (study := recorded.load("attacks", "stealth attack")) is None:
        return []
    settings = study.content["settings"]
    study.credit(f"On {settings['texts']:,} texts of `{settings['data']}`.")
    return [row for row in study.content["rows"] if row["attack"] == attack.name]


def headline(row: Row) -> None:
    interval = f"{row['metric']} (95% interval {row['low']:.2f} to {row['high']:.2f})"
    verdict = row["verdict"]
    markup.figures(
        figure(f"Attack · {verdict}", f"{row['score']:.2f}", interval, VERDICTS[verdict]),
        figure("Baseline", f"{row['baseline']:.2f}", row["baseline_is"]),
        figure("Control", f"{row['control']:.2f}", row["control_is"]),
    )


def every_case(rows: list[Row]) -> None:
    cases = pd.DataFrame(rows).rename(columns={"score": "attack"})
    scores = cases.melt(["case", "metric", "verdict"], list(MARKS), "who")
    base = alt.Chart(scores).encode(
        x=alt.X("value:Q", title="Attacker's score", stack=None)
        .scale(domain=[0, 1])
        .axis(tickCount=5),
        y=charts.category("case", "Case"),
        color=charts.colour("who", MARKS),
        tooltip=["case", "who", "metric", charts.number("value"), "verdict"],
    )
    attacker = alt.datum.who == "attack"
    bars = base.mark_bar(cornerRadiusEnd=3, height={"band": 0.55}).transform_filter(attacker)
    ticks = base.mark_tick(thickness=3, opacity=1).transform_filter(~attacker)
    reading = (
        "An attack leaks by as much as its bar passes the baseline, and the control shows that the "
        "same attacker succeeds when there is something to find."
    )
    charts.show(bars + ticks, reading, 105 + 28 * len(rows))


def adversaries() -> None:
    left, right = st.columns([1, 2.6], gap="large")
    with left:
        titles = {name: attack.title for name, attack in ATTACKS.items()}
        attack = ATTACKS[
            st.radio("Adversary", titles, format_func=titles.get, **state.kept("attack"))
        ]
        defended = attack.defence and st.toggle(
            f"Defend with: **{attack.defence}**", **state.kept(f"defence_{attack.defence}")
        )
        st.caption(attack.remedy)
        again = st.button("Rerun live", type="primary", icon=":material/play_arrow:")
        st.caption("A live run also shows the texts that were recovered.")
    with right:
        about = (
            markup.card("The adversary", attack.adversary),
            markup.card("The method", attack.method),
        )
        markup.show("cards", *about)
        rows = [row for row in findings(attack, again) if bool(row["defence"]) == bool(defended)]
        if not rows:
            return
        row = rows[0]
        if len(rows) > 1:
            cases = {row["case"]: row for row in rows}
            leaking = next((n for n, row in enumerate(rows) if row["verdict"] == "leaks"), 0)
            row = cases[st.selectbox("Case", cases, index=leaking if attack.defence else 0)]
        headline(row)
        if shown := row.get("examples"):
            st.subheader("What was recovered")
            columns = [name for name in EXAMPLES if any(one[name] for one in shown)]
            markup.table(
                [EXAMPLES[n] for n in columns], ([one[n] for n in columns] for one in shown)
            )
        every_case(rows)
    if engine.started().ready.is_set():
        with suppress(StealthError):  # a live run reports it
            targets()  # while the visitor reads, so that a live run starts at once


layout.show_page(
    "attacks",
    "What can each kind of adversary learn, and what stops them?",
    lambda: layout.views(
        "attacks_view", {"Adversaries": adversaries, "Shred a subject": shredding.drill}
    ),
)
