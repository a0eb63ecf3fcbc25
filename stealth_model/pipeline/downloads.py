"""Everything that needs the network, done in advance."""

from collections.abc import Iterator

from stealth_model.encoder import DEFAULT_REFERENCE, load_encoder
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.retrieval.cross_encoder import DEFAULT_CROSS_ENCODER


def fetch_models(model: str, reference: str | None, rerank: str) -> Iterator[str]:
    """Download each model and derive its lexicon's tables. Yields the names as they are done."""
    for name in dict.fromkeys([DEFAULT_REFERENCE, reference or DEFAULT_REFERENCE]):
        Lexicon.from_tokenizer(Reference(name).tokenizer_file)
        yield name
    if rerank == "cross-encoder":
        yield Reference(DEFAULT_CROSS_ENCODER).name
    load_encoder(model, device="cpu")
    yield f"The model {model}"
