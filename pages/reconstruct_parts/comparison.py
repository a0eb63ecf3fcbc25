"""One message under every model, beside decrypt-then-embed."""

from dataclasses import replace
from typing import TYPE_CHECKING

import streamlit as st

from pages.common import answers, corpus, engine, markup, state
from pages.common.terms import in_app_terms
from stealth_model.crypto import AnyKey, BadEnvelope, Envelope
from stealth_model.errors import StealthError

if TYPE_CHECKING:
    from stealth_model.retrieval import Index


def show(envelope: Envelope | BadEnvelope, key: AnyKey, column: str) -> None:
    st.header("Side by side")
    if not st.toggle("Compare the models and decrypt-then-embed", **state.kept("compare")):
        return
    picked = {
        model: corpus.chosen(model, st.session_state.show_texts) for model in corpus.models()[0]
    }
    indexes = {model: corpus.with_additions(index) for model, index in picked.items() if index}
    same = envelope, key, indexes, st.session_state.lookup, st.session_state.level
    rows = state.remember("side_by_side", same, lambda: _rows(envelope, key, indexes, column))
    markup.table(["Model", *answers.headings(column), "Time"], rows)
    st.caption(
        "Each gives one entry for the whole message. `paper` fails because it gets only ciphertext "
        "and key bits, and gradient descent does not learn a cipher. The others get the keystream, "
        "and their first layer cancels it."
        if "paper" in indexes
        else "Each gives one entry for the whole message."
    )


def _rows(
    envelope: Envelope | BadEnvelope, key: AnyKey, indexes: dict[str, "Index"], column: str
) -> list[list]:
    engine.import_studies()
    from stealth_model.evaluation.baseline import DecryptThenEmbed

    rows: list[list] = []
    for model, index in indexes.items():
        try:
            reconstructor = corpus.reconstructor(model, index)
            [result] = reconstructor.reconstruct(
                [envelope], key, findings=reconstructor.has_findings
            )
            rows.append([model, *answers.cells(result, column), _took(reconstructor.seconds)])
        except StealthError as error:
            rows.append([model, markup.tag("Unavailable"), in_app_terms(str(error)), *[None] * 4])
    index = indexes["full"]
    baseline = DecryptThenEmbed(corpus.plaintext_embedder(index))
    full = corpus.reconstructor("full", index)
    levels = replace(full.encoder.config, related_threshold=full.related_threshold)
    [result] = baseline.reconstruct([envelope], key, index, levels)
    return [*rows, ["decrypt-then-embed", *answers.cells(result, column), _took(baseline.seconds)]]


def _took(seconds: dict[str, float]) -> str:
    return markup.unbroken(f"{1000 * sum(seconds.values()):.0f} ms")
