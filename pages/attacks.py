"""What each kind of adversary learns, beside a baseline and a control."""

from functools import partial

import altair as alt
import pandas as pd
import streamlit as st

from pages.attacks_parts import attack_runs, shredding
from pages.attacks_parts.attack_runs import Case, Row
from pages.common import charts, layout, markup, state
from pages.common.markup import Tone, figure
from stealth_model.attacks import ATTACKS, Attack

VERDICTS: dict[str, Tone] = {"leaks": "bad", "no gain": "good", "inconclusive": "warn"}
MARKS = {"attack": charts.RED, "baseline": charts.GREY, "control": charts.INDIGO}
EXAMPLES = {
    "text": "Secret text",
    "recovered": "Attack",
    "baseline": "Baseline",
    "control": "Control",
}


def pick(attack: Attack, cases: dict[str, Case]) -> str:
    """It opens on the first case that leaks, and stays on the visitor's choice."""
    names, key = list(cases), f"case_{attack.name}"
    if st.session_state.get(key) not in cases:
        leaking = (name for name, case in cases.items() if case.exposed["verdict"] == "leaks")
        st.session_state[key] = next(leaking, names[0])
    return st.selectbox("Case", names, **state.kept(key))


def headline(row: Row) -> None:
    interval = f"{row['metric']} (95% interval {row['low']:.2f} to {row['high']:.2f})"
    verdict = row["verdict"]
    markup.figures(
        figure(f"Attack · {verdict}", f"{row['score']:.2f}", interval, VERDICTS[verdict]),
        figure("Baseline", f"{row['baseline']:.2f}", row["baseline_is"]),
        figure("Control", f"{row['control']:.2f}", row["control_is"]),
    )


def effect(before: Row, after: Row) -> None:
    change = f"the score goes from {before['score']:.2f} to {after['score']:.2f}"
    still = ", and it still leaks" if after["verdict"] == "leaks" else ""
    text = f"The same case with the defence is “{after['case']}”: {change}{still}."
    markup.notice(text, "warn" if still else "accent")


def examples(row: Row) -> None:
    if shown := row.get("examples"):
        st.subheader("What was recovered")
        columns = [name for name in EXAMPLES if any(one[name] for one in shown)]
        markup.table([EXAMPLES[n] for n in columns], ([one[n] for n in columns] for one in shown))


def every_case(rows: dict[str, Row], chosen: str) -> None:
    cases = pd.DataFrame(rows.values())
    names = [f"{name}, defended" if row["defence"] else name for name, row in rows.items()]
    cases = cases.assign(attack=cases.score, case=names)
    cases["strength"] = [1 if name == chosen else 0.45 for name in rows]
    scores = cases.melt(["case", "metric", "verdict", "strength"], list(MARKS), "who")
    base = alt.Chart(scores).encode(
        x=alt.X("value:Q", title="Attacker's score", stack=None)
        .scale(domain=[0, 1])
        .axis(tickCount=5),
        y=charts.captioned("case"),
        color=charts.colour("who", MARKS),
        tooltip=["case", "who", "metric", charts.number("value"), "verdict"],
    )
    attacker = alt.datum.who == "attack"
    bars = base.mark_bar(cornerRadiusEnd=3, size=charts.BAR).transform_filter(attacker)
    bars = bars.encode(opacity=alt.Opacity("strength:Q", scale=None))
    ticks = base.mark_tick(thickness=3, size=charts.BAR + 4, opacity=1).transform_filter(~attacker)
    reading = (
        "An attack leaks by as much as its bar passes the baseline, and the control shows that the "
        "same attacker succeeds when there is something to find. The strong bar is the case above."
    )
    charts.show(bars + ticks, reading, 105 + charts.CAPTIONED_ROW * len(rows))


def rerun_button(attack: Attack, case: Case | None) -> None:
    possible = case is None or case.can_rerun
    start = partial(attack_runs.rerun, attack)
    icon = ":material/play_arrow:"
    st.button("Rerun live", type="primary", icon=icon, on_click=start, disabled=not possible)
    st.caption(
        "A live run also shows the texts that were recovered."
        if possible
        else f"Only the cases of `{attack_runs.LIVE_MODEL}` can be rerun here."
    )


def outcome(cases: dict[str, Case], name: str, defended: bool) -> None:
    case = cases[name]
    rows = {label: (defended and one.defended) or one.exposed for label, one in cases.items()}
    case.credit(rows[name])
    headline(rows[name])
    if defended and case.defended:
        effect(case.exposed, case.defended)
    examples(rows[name])
    every_case(rows, name)


def adversaries() -> None:
    left, right = st.columns([1, 2.6], gap="large")
    with left:
        titles = {name: attack.title for name, attack in ATTACKS.items()}
        attack = ATTACKS[
            st.radio("Adversary", titles, format_func=titles.get, **state.kept("attack"))
        ]
        defended = attack.defence is not None and st.toggle(
            f"Defend with: **{attack.defence}**", **state.kept(f"defence_{attack.defence}")
        )
        st.caption(attack.remedy)
    with right:
        about = (
            markup.card("The adversary", attack.adversary),
            markup.card("The method", attack.method),
        )
        markup.show("cards", *about)
        with st.container():
            cases = attack_runs.cases(attack)
        if name := pick(attack, cases) if cases else "":
            outcome(cases, name, defended)
        else:
            markup.empty_state("No recorded result", "Rerun this attack live.")
    with left:
        rerun_button(attack, cases.get(name))


layout.show_page(
    "attacks",
    "What can each kind of adversary learn, and what stops them?",
    lambda: layout.views(
        "attacks_view", {"Adversaries": adversaries, "Shred a subject": shredding.drill}
    ),
)
