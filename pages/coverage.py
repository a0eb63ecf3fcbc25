"""What happens to the answers when the corpus holds only some of the messages."""

from typing import TYPE_CHECKING

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import charts, corpus, engine, layout, markup, recorded, state
from pages.common.markup import Tone

if TYPE_CHECKING:
    from stealth_model.retrieval import Index

MESSAGES, STEP = 300, 5
SHARED_WORDS = "half of the words"
LOOKS: dict[str, tuple[Tone, str, str]] = {
    "exact": ("good", charts.GREEN, "the message itself"),
    "related": ("warn", charts.AMBER, "a similar entry"),
    "wrong": ("bad", charts.RED, "some other entry"),
    "no match": ("plain", charts.GREY, "under the threshold"),
}


def label_column(index: "Index") -> str | None:
    """Labels and codes come first. A column such as an id would make nothing related."""
    if not corpus.is_own():
        return "code" if "code" in index.columns else None
    labels = [name for name in index.columns if name.lower() in ("label", "category", "code")]
    options = list(dict.fromkeys([*labels, SHARED_WORDS, *index.columns]))
    if st.session_state.get("related_by") not in options:
        state.update(related_by=options[0])
    chosen = st.selectbox("Related entries share", options, **state.kept("related_by"))
    return None if chosen == SHARED_WORDS else chosen


def measure(index: "Index", model: str, column: str | None) -> pd.DataFrame:
    from pages.common import live

    def embed() -> live.EmbeddedRows:
        positions = live.draw(index)
        count = min(MESSAGES, len(positions) * 4 // 5)
        return live.embed_rows(index, positions, corpus.encoder(model, index), messages=count)

    embedded = corpus.derived("embedded", index, None, embed)
    levels = [percent / 100 for percent in range(0, 101, STEP)]
    return corpus.derived(
        "answers", index, column, lambda: live.answers_by_coverage(embedded, levels, column)
    )


def curve(shares: pd.DataFrame, coverage: float) -> None:
    from stealth_model.evaluation.paper.published import paper_table

    stacked = shares.reset_index().melt("coverage", var_name="outcome", value_name="share")
    stacked["order"] = stacked.outcome.map(list(LOOKS).index)
    claim = "paper's exact"
    colours = {name: colour for name, (_, colour, _) in LOOKS.items()} | {claim: charts.INDIGO}
    base = alt.Chart().encode(
        x=charts.share("coverage", "Coverage: messages that the corpus holds", alt.X),
        y=charts.share("share", "Share of messages"),
        color=charts.colour("outcome", colours),
        tooltip=["outcome:N", charts.number("coverage", ".0%"), charts.number("share", ".0%")],
    )
    areas = base.mark_area(opacity=0.62).encode(order="order:Q").properties(data=stacked)
    paper = paper_table(24).rename(columns={"exact_match": "share"}).assign(outcome=claim)
    line = base.mark_line(point={"size": 60}, strokeDash=[6, 4]).properties(data=paper)
    here = alt.Chart(pd.DataFrame({"coverage": [coverage]})).mark_rule(color=charts.GREY, size=2)
    charts.show(
        alt.layer(areas, here.encode(x="coverage:Q"), line),
        "Exact answers follow the diagonal, because a message that the corpus lacks cannot come "
        "back; the dashed line is the paper's Table 24, on its own data.",
        380,
    )


def examples(answers: pd.DataFrame) -> None:
    st.header("Examples at this setting")
    markup.table(
        ["Outcome", "Encrypted message", "Nearest entry", "Cosine"],
        (
            [markup.tag(name.capitalize(), tone), row.message, row.answer, markup.meter(row.score)]
            for name, (tone, _, _) in LOOKS.items()
            for row in answers[answers.outcome == name].head(2).itertuples()
        ),
    )


def coverage() -> None:
    left, right = st.columns([1, 2.4], gap="large")
    below = st.container()
    with left:
        held = "The share of the messages whose exact text is in the corpus."
        percent = st.slider(
            "Coverage", 0, 100, step=STEP, format="%d%%", help=held, **state.kept("coverage")
        )
        least = "The least cosine for an answer."
        threshold = st.slider(
            "Threshold", 0.0, 1.0, step=0.01, help=least, **state.kept("threshold")
        )
        corpus.picker()
    with right, layout.plain_errors():
        engine.import_studies()  # first, or it shares the GIL with the indexing that starts next
        model = "full" if corpus.is_own() else engine.started().default_model
        if (index := corpus.chosen() if corpus.is_own() else engine.whole_index(model)) is None:
            return
        from pages.common import live

        with left:
            column = label_column(index)
        answers = live.at_threshold(measure(index, model, column), threshold)
        shares, now = live.outcome_shares(answers), answers[answers.coverage == percent / 100]
        percents = live.whole_percents([shares[name][percent / 100] for name in LOOKS])
        markup.figures(
            *(
                markup.figure(name, f"{share}%", note, tone)
                for share, (name, (tone, _, note)) in zip(percents, LOOKS.items(), strict=True)
            )
        )
        curve(shares, percent / 100)
        with left:
            kind = SHARED_WORDS if column is None else f"their {column}"
            kind += " (for ICD codes, the category)" * (column is not None)
            tuned = " That model was tuned on these texts, so it is wrong more often on new ones."
            recorded.live(
                f"{len(now)} of this corpus's texts were encrypted and read by `{model}`. "
                f"Coverage takes their entries out of the {len(index):,} rows. Related entries "
                f"share {kind}.{tuned * (model == 'clinical')}"
            )
        with below:
            examples(now)


layout.show_page(
    "coverage",
    "The answer is always a corpus entry. See what you get when the corpus lacks the message.",
    coverage,
)
