"""Refuse a reference that sentence-transformers reads in a way that this package does not."""

from stealth_model._io import ContentCache
from stealth_model.encoder.network.runtime import resolve_runtime
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.encoder.spaces.hub import DEFAULT_REFERENCE
from stealth_model.encoder.spaces.space import Space
from stealth_model.errors import StealthError
from stealth_model.extras import needing
from stealth_model.locations import cache_dir

LEAST_COSINE = 0.9999
_TEXTS = (
    "How do I RESET my Password?",
    "fever",
    "Café, naïve, Straße, Łódź: 3.5% (2 items)",
    "退款 ขอบคุณ Привет 한국어 👍",
    "The parcel left the depot at noon, and nobody has seen it since then.",
)


def check_parity(space: Space) -> None:
    """A pass is remembered, because sentence-transformers takes seconds to import."""
    space = space.untuned
    if space.fingerprint == Space.default().fingerprint:
        return
    reference = space.reference
    files = sorted([*reference.folder.glob("*.json"), *reference.folder.glob("*/config.json")])
    model = [reference.digest, reference.settings, *(file.read_bytes() for file in files)]
    passes = ContentCache(cache_dir() / "parity", [_TEXTS, LEAST_COSINE], public=True)
    passes.get([model, space.prompts.query, space.prompts.document], lambda: _compare(space))


def _compare(space: Space) -> bytes:
    with needing("studies", "Checking a reference other than the default"):
        import sentence_transformers  # noqa: F401
    refusal = f"{space.reference_name} cannot be the reference"
    advice = f"Use another model, such as {DEFAULT_REFERENCE}."
    for as_message, prompt in (True, space.prompts.query), (False, space.prompts.document):
        [(_, pooled)] = space.read(_TEXTS, resolve_runtime("cpu"), as_messages=as_message)
        ours = space.project(pooled.sequences).numpy()
        try:
            theirs = PlaintextEmbedder(space, as_messages=as_message, device="cpu").embed(_TEXTS)
        except Exception as error:  # it raises whatever its modules and their libraries do
            raise StealthError(
                f"{refusal}: it could not be compared with sentence-transformers "
                f"({type(error).__name__}). {advice}"
            ) from None
        cosine = (ours * theirs).sum(1).min()
        if not cosine >= LEAST_COSINE:
            raise StealthError(
                f"{refusal}: it has a setting that is not supported, so its embeddings differ from "
                f"those of sentence-transformers (cosine {cosine:.4f}). "
                + ("End each prompt with a space." if prompt[-1:].strip() else advice)
            )
        if not space.prompts.differ:
            break
    return b"same"
