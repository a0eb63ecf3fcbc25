"""The embedding space `g`: a reference encoder, its windows and a fixed projection."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import save
from torch import Tensor, nn

from stealth_model._io import (
    StrPath,
    read_versioned,
    unreadable,
    write_bytes,
    write_versioned,
)
from stealth_model.encoder.backbone import Backbone, Pooled, chunks
from stealth_model.encoder.config import preset_config
from stealth_model.encoder.hub import read_tensors, trained_folder
from stealth_model.encoder.readers import LexiconReader, Tokens
from stealth_model.encoder.reference import Reference
from stealth_model.encoder.runtime import Runtime, resolve_runtime
from stealth_model.encoder.tuning import Tuning
from stealth_model.errors import StealthError
from stealth_model.locations import assets_dir
from stealth_model.progress import Progress

DIM = 256
_FORMAT, _VERSION = "stealth-space", 2  # only a tuned space needs version 2
_SETTINGS, _PROJECTION = "space.json", "projection.safetensors"
TUNING_FILE = "tuning.safetensors.gz"


class Space:
    """Where corpora and messages meet. Vectors are comparable only if the fingerprints agree."""

    def __init__(
        self,
        reference_name: str,
        projection: Tensor,
        fingerprint: str,
        tuning: Tuning | None = None,
    ) -> None:
        self.tuning = tuning
        self.reference_name = reference_name
        self.projection = projection
        """`[reference width, dim]`, with orthonormal columns."""
        self.fingerprint = fingerprint
        self._backbones: dict[Runtime, Backbone] = {}

    @staticmethod
    @cache
    def default() -> "Space":
        """all-MiniLM-L6-v2 under the shipped projection."""
        return Space.load(assets_dir() / "space")

    @staticmethod
    def of_model(model: StrPath) -> "Space | None":
        """The space that a trained model belongs to. `full` works in any, and so has None."""
        return None if model == "full" else Space.load(trained_folder(model))

    @classmethod
    def fit(cls, reference: str, texts: Sequence[str], progress: Progress | None = None) -> "Space":
        """Fit the projection by uncentred PCA, which keeps cosines as nearly as any can."""
        model = Reference(reference)
        backbone = _reference_backbone(model, resolve_runtime(dtype="float32"))
        moments = torch.zeros(model.output_width, model.output_width, dtype=torch.float64)
        for _, pooled in _read(backbone, texts, progress):
            vectors = pooled.sequences.double().cpu()
            moments += vectors.T @ vectors
        # With fewer texts than dimensions, the eigenvectors still complete an orthonormal basis.
        projection = torch.linalg.eigh(moments).eigenvectors.flip(1)[:, :DIM].float().contiguous()
        return cls(model.name, projection, _fingerprint(model, projection))

    @classmethod
    def load(cls, folder: StrPath) -> "Space":
        """Reads no model. The reference is loaded, and checked, when it is first needed."""
        settings = read_versioned(Path(folder, _SETTINGS), _FORMAT, _VERSION)
        projection = read_tensors(Path(folder, _PROJECTION)).get("projection")
        name, fingerprint = settings.get("reference"), settings.get("fingerprint")
        tuning = _read_tuning(Path(folder), settings["tuning"]) if "tuning" in settings else None
        if (
            not (isinstance(name, str) and isinstance(fingerprint, str))
            or ("tuning" in settings and (tuning is None or tuning.fingerprint != fingerprint))
            or projection is None
            or settings.get("projection_sha256") != _digest(projection)
        ):
            raise StealthError(
                f"The embedding space in {folder} is damaged. Restore or rebuild it."
            )
        return cls(name, projection, fingerprint, tuning)

    def save(self, folder: StrPath) -> None:
        settings: dict[str, Any] = {
            "reference": self.reference_name,
            "projection_sha256": _digest(self.projection),
            "fingerprint": self.fingerprint,
        }
        write_bytes(Path(folder, _PROJECTION), save({"projection": self.projection}))
        if self.tuning:
            settings["tuning"] = asdict(self.tuning)
            write_bytes(Path(folder, TUNING_FILE), settings["tuning"].pop("packed"))
        write_versioned(Path(folder, _SETTINGS), _FORMAT, _VERSION if self.tuning else 1, settings)

    def tuned(self, tuning: Tuning) -> "Space":
        return Space(self.reference_name, self.projection, tuning.fingerprint, tuning)

    @cached_property
    def untuned(self) -> "Space":
        if self.tuning is None:
            return self
        return Space(self.reference_name, self.projection, self.tuning.base)

    @property
    def dim(self) -> int:
        return self.projection.shape[1]

    @cached_property
    def reference(self) -> Reference:
        if self.tuning:
            return self.untuned.reference.tuned(self.tuning.tensor)
        reference = Reference(self.reference_name)
        if _fingerprint(reference, self.projection) != self.fingerprint:
            raise StealthError(
                f"{self.reference_name} is not the model that this embedding space was made with. "
                "Restore that model, or build the index again."
            )
        return reference

    def embed(
        self,
        texts: Sequence[str],
        *,
        device: str = "auto",
        dtype: str = "auto",
        progress: Progress | None = None,
    ) -> np.ndarray:
        """`g` of public texts: `[texts, dim]` unit rows, and NaN for a text with no pieces."""
        vectors = [torch.empty(0, self.dim)]
        for _, pooled in self.read(texts, resolve_runtime(device, dtype), progress):
            vectors.append(self.project(pooled.sequences))
        stacked = torch.cat(vectors)
        return torch.where(stacked.any(1, keepdim=True), stacked, torch.nan).numpy()

    def read(
        self,
        texts: Sequence[str],
        runtime: Runtime,
        progress: Progress | None = None,
        *,
        keep_states: bool = False,
    ) -> Iterator[tuple[Tokens, Pooled]]:
        """The reference's own outputs, a chunk of texts at a time."""
        if runtime not in self._backbones:
            self._backbones[runtime] = _reference_backbone(self.reference, runtime)
        return _read(self._backbones[runtime], texts, progress, keep_states)

    def project(self, vectors: Tensor) -> Tensor:
        """`[n, reference width]` -> `[n, dim]` unit rows on the CPU."""
        return self._pull(F.normalize(vectors.cpu() @ self.projection, dim=1))

    @cached_property
    def _pull(self) -> nn.Module:
        return self.tuning.label_pull() if self.tuning else nn.Identity()


def _read_tuning(folder: Path, settings: Any) -> Tuning | None:
    try:
        packed = (folder / TUNING_FILE).read_bytes()
        return TypeAdapter(Tuning).validate_python(settings | {"packed": packed})
    except OSError:
        raise unreadable(folder / TUNING_FILE) from None
    except (TypeError, ValidationError):
        return None


def _reference_backbone(reference: Reference, runtime: Runtime) -> Backbone:
    backbone = Backbone(preset_config("full", reference), reference).to(runtime.device).eval()
    backbone.transformer.to(runtime.dtype)
    return backbone


@torch.no_grad()
def _read(
    backbone: Backbone, texts: Sequence[str], progress: Progress | None, keep_states: bool = False
) -> Iterator[tuple[Tokens, Pooled]]:
    lexicon = cast(LexiconReader, backbone.reader).lexicon
    for chunk in chunks([len(text) for text in texts]):
        pieces = lexicon.read_public(texts[chunk])
        tokens = Tokens(pieces, [1] * len(pieces.slots))
        yield tokens, backbone(tokens, "table", keep_states=keep_states)
        if progress:
            progress(chunk.stop, len(texts))


def _digest(projection: Tensor) -> str:
    content = projection.float().contiguous().numpy().astype("<f4").tobytes()
    return hashlib.sha256(f"{list(projection.shape)}".encode() + content).hexdigest()


def _fingerprint(reference: Reference, projection: Tensor) -> str:
    windows = f"non-overlapping windows of {reference.window}, averaged by piece count"
    parts = f"{reference.digest} {_digest(projection)} {windows}"
    return hashlib.sha256(parts.encode()).hexdigest()
