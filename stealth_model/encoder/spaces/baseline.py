"""The embedding half of decrypt-then-embed: sentence-transformers on plaintext strings."""

import re
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stealth_model.encoder.network.runtime import resolve_runtime
from stealth_model.encoder.spaces.reference import own_name
from stealth_model.encoder.spaces.space import Space
from stealth_model.encoder.spaces.tuning import Tuning


class PlaintextEmbedder:
    """`g` as sentence-transformers computes it, with `space`'s windows and projection."""

    def __init__(
        self, space: Space, *, as_messages: bool = True, device: str = "auto", dtype: str = "auto"
    ) -> None:
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        runtime = resolve_runtime(device, dtype)
        self.space = space
        self.model = SentenceTransformer(str(space.reference.folder), device=str(runtime.device))
        if space.tuning:
            _tune(self.model[0].auto_model, space.tuning)
        self.model.to(runtime.floats).eval()
        self.model.tokenizer.split_special_tokens = True  # a literal "[SEP]" is just text
        self.prompt = space.prompts.query if as_messages else space.prompts.document
        self._prompt_pieces = self._pieces(self.prompt.rstrip())

    def embed(self, texts: Sequence[str], batch_size: int = 32) -> np.ndarray:
        """`[texts, dim]` unit rows."""
        window = self.space.reference.window - len(self._prompt_pieces)
        vectors = torch.empty(len(texts), len(self.space.projection))
        short = []
        for index, text in enumerate(texts):
            # A Unigram normaliser can make two characters of a byte, and a few more.
            ids = self._pieces(text) if 2 * len(text.encode()) + 13 > window else []
            if len(ids) > window:
                parts = [ids[start : start + window] for start in range(0, len(ids), window)]
                vectors[index] = torch.stack([len(p) * self._window(p) for p in parts]).sum(0)
            else:
                short.append(index)
        if short:
            encoded = self.model.encode(
                [texts[index] for index in short],
                prompt=self.prompt,
                batch_size=batch_size,
                convert_to_tensor=True,
                show_progress_bar=False,
            )
            vectors[short] = encoded.float().cpu()
        return self.space.project(vectors).numpy()

    def _pieces(self, text: str) -> list[int]:
        return self.model.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    @torch.no_grad()
    def _window(self, pieces: list[int]) -> Tensor:
        opening, closing = self.space.reference.marker_ids
        ids = torch.tensor(
            [[opening, *self._prompt_pieces, *pieces, closing]], device=self.model.device
        )
        output = self.model({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
        return F.normalize(
            output["sentence_embedding"][0, : self.model.truncate_dim].float(), dim=0
        ).cpu()


@torch.no_grad()
def _tune(model: torch.nn.Module, tuning: Tuning) -> None:
    for name, weight in model.named_parameters():
        name = own_name(name)
        change = tuning.tensor(re.sub(r"\.[qkv]\.", ".qkv.", name))
        if change is not None:
            part = re.search(r"\.([qkv])\.", name)
            weight.add_((change.chunk(3)["qkv".index(part[1])] if part else change).to(weight))
