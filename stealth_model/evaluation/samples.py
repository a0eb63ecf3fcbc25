"""The texts that a study runs on."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Self, TypeVar

from stealth_model._io import StrPath
from stealth_model.crypto import MAX_TEXT_BYTES
from stealth_model.data import column_names, load_records
from stealth_model.data.labels import label_of
from stealth_model.data.records import text_identity
from stealth_model.data.tables import fold
from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation.metrics.labels import are_icd_codes, icd_categories

Item = TypeVar("Item")

DEFAULT_LIMIT = 1000
MAX_LIMIT = 1_000_000
_PAIR_COLUMNS = (("a", "b", "score"), ("sentence1", "sentence2", "score"))


@dataclass(frozen=True)
class Sample:
    """Distinct texts in a random order, so that the first few are a random sample too."""

    name: str
    texts: list[str] = field(repr=False)
    labels: list[str] | None = field(default=None, repr=False)
    too_long: int = 0
    """How many texts were left out because no envelope may be that large."""

    @classmethod
    def of(
        cls,
        texts: Iterable[str],
        labels: Iterable[str] | None = None,
        *,
        name: str = "texts",
        limit: int = DEFAULT_LIMIT,
        seed: int = 0,
    ) -> Self:
        """Draw `limit` texts. Those that differ only in case or spacing count as one."""
        rows = zip(
            texts, repeat("") if labels is None else map(str, labels), strict=labels is not None
        )
        return cls._draw(rows, name, limit, seed)

    @classmethod
    def load(
        cls,
        source: StrPath,
        *,
        column: str | None = None,
        label_column: str | None = None,
        limit: int = DEFAULT_LIMIT,
        seed: int = 0,
        held_out: bool = False,
    ) -> Self:
        """From any source of `load_records`. `held_out` keeps only what no training run sees."""
        name, records = source_name(source), load_records(source, column=column)
        if held_out:
            from stealth_model.training.splits import part_of

            records = (record for record in records if part_of(record.text) == "test")
        rows = ((record.text, label_of(record, label_column, name)) for record in records)
        return cls._draw(rows, name, limit, seed)

    @classmethod
    def _draw(cls, rows: Iterable[tuple[str, str]], name: str, limit: int, seed: int) -> Self:
        drawn, too_long = _draw(rows, lambda row: row[0], limit, seed)
        labels = [label for _, label in drawn]
        return cls(name, [text for text, _ in drawn], labels if any(labels) else None, too_long)

    @cached_property
    def classes(self) -> list[str] | None:
        """The labels, with ICD-10 codes cut to their three-character category."""
        if self.labels and are_icd_codes(self.labels):
            return icd_categories(self.labels)
        return self.labels

    def take(self, places: Sequence[int]) -> Self:
        labels = self.labels and [self.labels[place] for place in places]
        return type(self)(self.name, [self.texts[place] for place in places], labels)


@dataclass(frozen=True)
class Pairs:
    """Pairs of texts, with how alike people judged them to be."""

    name: str
    rows: list[tuple[str, str, float]] = field(repr=False)
    too_long: int = 0

    @classmethod
    def load(cls, source: StrPath, *, limit: int = DEFAULT_LIMIT, seed: int = 0) -> Self | None:
        """None unless `source` is a file with the columns a, b and score."""
        present = set(map(fold, column_names(source))) if Path(source).is_file() else set()
        columns = next((names for names in _PAIR_COLUMNS if present.issuperset(names)), None)
        if columns is None:
            return None
        drawn = _draw(_pairs(source, *columns), lambda row: "\0".join(map(str, row)), limit, seed)
        return cls(source_name(source), *drawn)


def source_name(source: StrPath) -> str:
    """What results call a source. It is never a path."""
    address = str(source)
    if address.startswith("hub:"):
        return address
    if not Path(address).is_file():
        address = address.partition("=")[0]
    return Path(Path(address).name.removesuffix(".gz")).stem


def _pairs(source: StrPath, a: str, b: str, score: str) -> Iterator[tuple[str, str, float]]:
    name = source_name(source)
    for record in load_records(source, column=a):
        try:
            value = float(label_of(record, score, name).replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise StealthError(f"Row {record.id} of {name} has no numeric score. Correct it.")
        yield record.text, label_of(record, b, name), value


def _draw(
    items: Iterable[Item], text: Callable[[Item], str], limit: int, seed: int
) -> tuple[list[Item], int]:
    """The items of smallest hash, whatever their order, and how many were too long to draw."""
    if not 1 <= limit <= MAX_LIMIT:
        raise UsageError(f"`limit` is {limit}. Give a count from 1 to {MAX_LIMIT:,}.")
    kept: dict[bytes, Item] = {}
    too_long = 0
    for item in items:
        if len(text(item).encode(errors="replace")) > MAX_TEXT_BYTES:
            too_long += 1
            continue
        identity = f"{seed} {text_identity(text(item))}".rstrip()
        kept.setdefault(hashlib.sha256(identity.encode(errors="replace")).digest(), item)
        if len(kept) > 2 * limit:
            kept = {key: kept[key] for key in sorted(kept)[:limit]}
    return [kept[key] for key in sorted(kept)[:limit]], too_long
