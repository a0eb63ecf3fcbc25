"""The embedding space `g`: a reference encoder, its windows and a fixed projection."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import save
from torch import Tensor, nn

from stealth_model._io import (
    StrPath,
    digest,
    read_versioned,
    unreadable,
    write_bytes,
    write_versioned,
)
from stealth_model.encoder.network.backbone import Backbone, Pooled, chunks
from stealth_model.encoder.network.config import preset_config
from stealth_model.encoder.network.readers import LexiconReader, Tokens
from stealth_model.encoder.network.runtime import Runtime, resolve_runtime
from stealth_model.encoder.spaces import off_topic
from stealth_model.encoder.spaces.hub import (
    DEFAULT_REFERENCE,
    TUNING_FILE,
    read_tensors,
    trained_folder,
)
from stealth_model.encoder.spaces.legibility import Legibility
from stealth_model.encoder.spaces.levels import Levels
from stealth_model.encoder.spaces.prompts import Prompts
from stealth_model.encoder.spaces.reference import Reference
from stealth_model.encoder.spaces.tuning import Tuning
from stealth_model.errors import StealthError
from stealth_model.locations import assets_dir
from stealth_model.progress import Progress

Part = TypeVar("Part", Prompts, Levels)

DIM = 256
_FORMAT, _VERSION = "stealth-space", 2
_SETTINGS, _PROJECTION = "space.json", "projection.safetensors"
_LEVEL_ROWS = 64
# The default space's fingerprint leaves out `Reference.settings`, so they are pinned here.
_DEFAULT_SETTINGS = "583c2ee40e35dc8948277d77db902aa30f50f3b724778a35dd6c1ce699eb4108"


class Space:
    """Where corpora and messages meet. Vectors are comparable only if the fingerprints agree."""

    def __init__(
        self,
        reference_name: str,
        projection: Tensor,
        fingerprint: str,
        tuning: Tuning | None = None,
        *,
        prompts: Prompts | None = None,
        levels: Levels | None = None,
    ) -> None:
        self.tuning = tuning
        self.prompts = prompts or Prompts()
        self.levels = levels or Levels()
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
    def fit(
        cls,
        reference: str,
        texts: Sequence[str],
        progress: Progress | None = None,
        *,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> "Space":
        """Fit the projection by uncentred PCA, which keeps cosines as nearly as any can.

        `texts` are corpus rows, and set the levels too. A prompt left as None is the model's own.
        """
        model = Reference(reference)
        prompts = Prompts(
            model.prompts.query if query_prompt is None else query_prompt,
            model.prompts.document if document_prompt is None else document_prompt,
        )
        runtime = resolve_runtime(dtype="float32")
        backbone = _reference_backbone(model, prompts, runtime)
        read = _read(backbone, texts, progress, as_messages=False)
        vectors = torch.cat(
            [torch.empty(0, model.output_width), *(p.sequences.cpu() for _, p in read)]
        )
        moments = vectors.double().T @ vectors.double()
        # With fewer texts than dimensions, the eigenvectors still complete an orthonormal basis.
        projection = torch.linalg.eigh(moments).eigenvectors.flip(1)[:, :DIM].float().contiguous()
        fingerprint = _fingerprint(model, projection, prompts)
        space = cls(model.name, projection, fingerprint, prompts=prompts)
        space.reference, space._backbones[runtime] = model, backbone
        has_pieces = vectors.any(1)
        if has_pieces.any() and (reference != DEFAULT_REFERENCE or prompts != Prompts()):
            rows = list(compress(texts, has_pieces.tolist()))
            space.levels = Levels.measure(
                space._both_ways(off_topic.TEXTS),
                space._both_ways(rows[:: 1 + len(rows) // _LEVEL_ROWS]),
                space.project(vectors[has_pieces]),
            )
        return space

    @classmethod
    def load(cls, folder: StrPath) -> "Space":
        """Reads no model. The reference is loaded, and checked, when it is first needed."""
        settings = read_versioned(Path(folder, _SETTINGS), _FORMAT, _VERSION)
        projection = read_tensors(Path(folder, _PROJECTION)).get("projection")
        name, fingerprint = settings.get("reference"), settings.get("fingerprint")
        tuning = _read_tuning(Path(folder), settings["tuning"]) if "tuning" in settings else None
        prompts, levels = _part(Prompts, settings, "prompts"), _part(Levels, settings, "levels")
        if (
            not (isinstance(name, str) and isinstance(fingerprint, str) and prompts and levels)
            or ("tuning" in settings and (tuning is None or tuning.fingerprint != fingerprint))
            or projection is None
            or settings.get("projection_sha256") != _digest(projection)
        ):
            raise StealthError(
                f"The embedding space in {folder} is damaged. Restore or rebuild it."
            )
        return cls(name, projection, fingerprint, tuning, prompts=prompts, levels=levels)

    def save(self, folder: StrPath) -> None:
        settings: dict[str, Any] = {
            "reference": self.reference_name,
            "projection_sha256": _digest(self.projection),
            "fingerprint": self.fingerprint,
        }
        write_bytes(Path(folder, _PROJECTION), save({"projection": self.projection}))
        parts: dict[str, Any] = {"prompts": self.prompts, "levels": self.levels}
        added = {name: asdict(part) for name, part in parts.items() if part != type(part)()}
        if self.tuning:
            added["tuning"] = asdict(self.tuning)
            write_bytes(Path(folder, TUNING_FILE), added["tuning"].pop("packed"))
        write_versioned(Path(folder, _SETTINGS), _FORMAT, _VERSION, settings | added)

    def tuned(self, tuning: Tuning) -> "Space":
        return self._variant(self.reference_name, tuning.fingerprint, tuning)

    def moved(self, reference_name: str) -> "Space":
        """The same space, with its reference in another place."""
        return self._variant(reference_name, self.fingerprint, self.tuning)

    @cached_property
    def untuned(self) -> "Space":
        return self._variant(self.reference_name, self.tuning.base, None) if self.tuning else self

    @property
    def dim(self) -> int:
        return self.projection.shape[1]

    @cached_property
    def reference(self) -> Reference:
        if self.tuning:
            return self.untuned.reference.tuned(self.tuning.tensor)
        reference = Reference(self.reference_name)
        if self.fingerprint != _released_fingerprint(reference, self.projection):
            same = self.fingerprint == _fingerprint(reference, self.projection, self.prompts)
        else:
            reference = reference.literal()
            is_default = self.fingerprint == Space.default().fingerprint
            same = not is_default or reference.settings == _DEFAULT_SETTINGS
        if not same:
            raise StealthError(
                f"{self.reference_name} is not the model that this embedding space was made with. "
                "Restore that model, or build the index again."
            )
        return reference

    @cached_property
    def legibility(self) -> Legibility:
        return Legibility(self.untuned.reference)

    @cached_property
    def off_topic_vectors(self) -> np.ndarray:
        """`[texts, dim]` those of `off_topic.TEXTS`, read as messages."""
        return self.embed(off_topic.TEXTS, as_messages=True, device="cpu", dtype="float32")

    def embed(
        self,
        texts: Sequence[str],
        *,
        as_messages: bool = False,
        device: str = "auto",
        dtype: str = "auto",
        progress: Progress | None = None,
    ) -> np.ndarray:
        """`g` of public texts: `[texts, dim]` unit rows, and NaN for a text with no pieces.

        They get the document prompt, or the query prompt if `as_messages`.
        """
        vectors = [torch.empty(0, self.dim)]
        for _, pooled in self.read(
            texts, resolve_runtime(device, dtype), progress, as_messages=as_messages
        ):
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
        as_messages: bool = True,
    ) -> Iterator[tuple[Tokens, Pooled]]:
        """The reference's own outputs, a chunk of texts at a time."""
        if runtime not in self._backbones:
            self._backbones[runtime] = _reference_backbone(self.reference, self.prompts, runtime)
        return _read(
            self._backbones[runtime],
            texts,
            progress,
            keep_states=keep_states,
            as_messages=as_messages,
        )

    def project(self, vectors: Tensor) -> Tensor:
        """`[n, reference width]` -> `[n, dim]` unit rows on the CPU."""
        return self._pull(F.normalize(vectors.cpu() @ self.projection, dim=1))

    @cached_property
    def _pull(self) -> nn.Module:
        return self.tuning.label_pull() if self.tuning else nn.Identity()

    def _variant(self, name: str, fingerprint: str, tuning: Tuning | None) -> "Space":
        return Space(
            name, self.projection, fingerprint, tuning, prompts=self.prompts, levels=self.levels
        )

    def _both_ways(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        held = self.embed(texts, dtype="float32")
        asked = (
            self.embed(texts, as_messages=True, dtype="float32") if self.prompts.differ else held
        )
        return torch.from_numpy(asked), torch.from_numpy(held)


def _part(kind: type[Part], settings: dict[str, Any], name: str) -> Part | None:
    try:
        return TypeAdapter(kind).validate_python(settings.get(name, {}))
    except ValidationError:
        return None


def _read_tuning(folder: Path, settings: Any) -> Tuning | None:
    try:
        packed = (folder / TUNING_FILE).read_bytes()
        return TypeAdapter(Tuning).validate_python(settings | {"packed": packed})
    except OSError:
        raise unreadable(folder / TUNING_FILE) from None
    except (TypeError, ValidationError):
        return None


def _reference_backbone(reference: Reference, prompts: Prompts, runtime: Runtime) -> Backbone:
    return Backbone(preset_config("full", reference), reference, prompts).use(runtime)


@torch.no_grad()
def _read(
    backbone: Backbone, texts: Sequence[str], progress: Progress | None, **options: bool
) -> Iterator[tuple[Tokens, Pooled]]:
    lexicon = cast(LexiconReader, backbone.reader).lexicon
    for chunk in chunks([len(text) for text in texts]):
        pieces = lexicon.read_public(texts[chunk])
        tokens = Tokens(pieces, [1] * len(pieces.slots))
        yield tokens, backbone(tokens, "table", **options)
        if progress:
            progress(chunk.stop, len(texts))


def _digest(projection: Tensor) -> str:
    content = projection.float().contiguous().numpy().astype("<f4").tobytes()
    return hashlib.sha256(f"{list(projection.shape)}".encode() + content).hexdigest()


def _fingerprint(reference: Reference, projection: Tensor, prompts: Prompts) -> str:
    released = _released_fingerprint(reference, projection)
    return digest([released, reference.settings, *astuple(prompts)])


def _released_fingerprint(reference: Reference, projection: Tensor) -> str:
    """That of the default space, and of every space that was fitted before version 2."""
    windows = f"non-overlapping windows of {reference.window}, averaged by piece count"
    parts = f"{reference.digest} {_digest(projection)} {windows}"
    return hashlib.sha256(parts.encode()).hexdigest()
