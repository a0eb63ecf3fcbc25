"""What the reference makes of each training text, computed once and kept on disk."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from stealth_model._io import atomic_write, digest
from stealth_model.encoder import Runtime, Space
from stealth_model.encoder.network.backbone import chunks
from stealth_model.progress import Progress

_VERSION = 1


class Targets:
    """Memory-mapped, so the data set need not fit in memory. As revealing as the texts are."""

    def __init__(self, folder: Path, dim: int, with_pieces: bool) -> None:
        self.folder, self.with_pieces = folder, with_pieces
        self.sentences = np.memmap(folder / "sentences", "<f4", "r").reshape(-1, dim)
        self._bounds = np.concatenate([[0], np.fromfile(folder / "counts", "<i4").cumsum()])
        if with_pieces:
            self._states = np.memmap(folder / "states", "<f2", "r").reshape(-1, dim)
            self._spans = np.memmap(folder / "spans", "<i4", "r").reshape(-1, 2)

    def states(self, index: int) -> np.ndarray:
        """`[pieces, dim]` the projected output of the reference's last layer."""
        return self._states[self._bounds[index] : self._bounds[index + 1]]

    def spans(self, index: int) -> np.ndarray:
        """`[pieces, 2]` the first byte of each piece, and the byte after its last."""
        return self._spans[self._bounds[index] : self._bounds[index + 1]]


def cached_targets(
    texts: Sequence[str],
    space: Space,
    cache: Path,
    runtime: Runtime,
    *,
    with_pieces: bool,
    progress: Progress | None = None,
) -> Targets:
    folder = (
        cache / f"v{_VERSION}-{digest([space.fingerprint, *texts])[:24]}-{str(runtime.dtype)[6:]}"
    )
    names = ["sentences", "counts", *(["states", "spans"] if with_pieces else [])]
    if not all((folder / name).is_file() for name in names):
        with ExitStack() as stack:
            files = {n: stack.enter_context(atomic_write(folder / n, private=True)) for n in names}
            for tokens, pooled in space.read(texts, runtime, progress, keep_states=with_pieces):
                files["sentences"].write(space.project(pooled.sequences).numpy().tobytes())
                files["counts"].write(np.array(tokens.pieces.slots, "<i4").tobytes())
                if pooled.states is not None:
                    states = pooled.states @ space.projection.to(runtime.device)
                    files["states"].write(states.half().cpu().numpy().tobytes())
            if with_pieces:
                for spans in _all_byte_spans(texts, _plain_tokenizer(space)):
                    files["spans"].write(spans.tobytes())
    return Targets(folder, space.dim, with_pieces)


def _all_byte_spans(texts: Sequence[str], tokenizer: Tokenizer) -> Iterator[np.ndarray]:
    """Each text's piece offsets in UTF-8 bytes. The tokenizer's own count characters."""
    for chunk in chunks([len(text) for text in texts]):
        encodings = tokenizer.encode_batch(texts[chunk], add_special_tokens=False)
        for text, encoding in zip(texts[chunk], encodings, strict=True):
            octets = np.frombuffer(text.encode() + b" ", np.uint8)
            character_starts = np.flatnonzero((octets & 0xC0) != 0x80).astype("<i4")
            yield character_starts[np.array(encoding.offsets)]


def _plain_tokenizer(space: Space) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(space.reference.tokenizer_file))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "[SEP]" in a text is text, as in the lexicon
    return tokenizer
