"""How closely the embedding of a ciphertext follows that of its plaintext."""

from typing import TYPE_CHECKING

import streamlit as st

from pages.alignment_parts import diagnostics, training
from pages.common import corpus, engine, layout, markup, recorded, state
from pages.common.markup import figure
from stealth_model.crypto import SCHEMES

if TYPE_CHECKING:
    from pages.common.live import EmbeddedRows

TEXTS, CLUSTERS = 120, 6


def measure() -> "EmbeddedRows":
    models = engine.started().models
    with st.container(horizontal=True, gap="medium"):
        model = state.choose("Model", list(models), "aligned_model")
        scheme = st.selectbox("Scheme", list(SCHEMES), width=200, **state.kept("aligned_scheme"))
    engine.import_studies()
    encoder, index = engine.encoder(model, exact=True), engine.index(model)
    from pages.common import live

    positions = corpus.derived("held out", index, None, lambda: live.draw(index, held_out=True))
    embedded = corpus.derived(
        "alignment",
        index,
        (model, scheme),
        lambda: live.embed_rows(index, positions[:TEXTS], encoder, messages=TEXTS, scheme=scheme),
    )
    fairness = (
        "It was tuned on such texts, and is compared with its own embeddings of their plaintext."
        if model == "clinical"
        else "No training run saw these texts."
    )
    recorded.live(
        f"{len(embedded.vectors)} texts of {engine.name_of(index)}, under {scheme} with "
        f"K = {encoder.config.variants}. {models[model]} {fairness}"
    )
    return embedded


def plots() -> None:
    embedded = measure()
    from stealth_model.evaluation.metrics import geometry

    pair = embedded.vectors, embedded.targets[: len(embedded.vectors)]
    scores, texts = geometry.alignment_scores(*pair), [record.text for record in embedded.records]
    markup.figures(
        figure("Mean cosine", f"{scores['cosine']:.3f}", "to the text's plaintext embedding"),
        figure(
            "Finds its own text", f"{scores['recall_at_1']:.0%}", f"chance is {1 / len(texts):.1%}"
        ),
        figure("Distances kept", f"{scores['distance_pearson']:.3f}", "Pearson's r over all pairs"),
    )
    top, bottom = st.columns(2, gap="large"), st.columns(2, gap="large")
    with top[0]:
        st.subheader("Dimension by dimension")
        diagnostics.dimensions(geometry.dimension_values(*pair))
    with top[1]:
        st.subheader("Value against value")
        diagnostics.scatter(*pair, scores["element_pearson"])
    with bottom[0]:
        st.subheader("Principal components")
        diagnostics.projection(geometry.pca_points(*pair), texts, scores["pca_variance"])
    with bottom[1]:
        st.subheader("Cosines")
        diagnostics.histogram(geometry.cosine_histogram(*pair), scores["cosine"])


def clusters() -> None:
    embedded = measure()
    from pages.common.live import cluster_map

    count = len(embedded.vectors)
    points, agreement, ceiling = cluster_map(
        embedded.vectors, embedded.targets[:count], min(CLUSTERS, count)
    )
    markup.figures(
        figure("Model with reference", f"{agreement:.2f}", "adjusted Rand index; 0 is chance"),
        figure("Reference with itself", f"{ceiling:.2f}", "the same, from k-means' seed alone"),
    )
    st.caption(
        "k-means finds other clusters on each run, even in the same embeddings. A model whose "
        "figure is near the reference's own is as good as this measure can tell."
    )
    diagnostics.clusters(points, [record.text for record in embedded.records])


VIEWS = {
    "Diagnostics": plots,
    "Clusters": clusters,
    "Training": training.curves,
    "Number of keys": training.keys,
    "Losses": training.losses,
}

layout.show_page(
    "alignment",
    "Search works only if a ciphertext's embedding lands where its plaintext's would.",
    lambda: layout.views("alignment_view", VIEWS),
)
