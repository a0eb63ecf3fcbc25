"""Indexes of labelled messages. The messages are private, so only their labels are stored."""

import hmac
import re
from dataclasses import dataclass, replace

import numpy as np

from stealth_model._io import digest
from stealth_model.data import Record
from stealth_model.data.labels import column_of, label_of
from stealth_model.data.tables import fold
from stealth_model.encoder import Space
from stealth_model.errors import UsageError
from stealth_model.retrieval.manifest import IndexSettings
from stealth_model.retrieval.segment import columns_of
from stealth_model.retrieval.storage import EmbeddedRows

_LABEL_NAMES = {"label", "intent"}
_ANSWER_NAMES = {"answer", "reply", "response"}
_TAG_DIGITS = 12
_STORED_ID = re.compile(r"([0-9a-f]{12})-[0-9a-f]{12}")


def with_labels(
    settings: IndexSettings,
    rows: list[Record],
    space: Space,
    label_column: str | None,
    show_texts: bool,
) -> IndexSettings:
    """`settings` for a corpus that begins with `rows`, once it is known what those are."""
    columns = Record("", "", dict.fromkeys(columns_of(rows), ""))
    if label_column:
        column = column_of(columns, label_column, "The corpus")
        if settings.group_by not in (None, column):
            raise UsageError("Labels are the groups of their index. Leave out `group_by`.")
    elif show_texts or settings.builtin:
        return settings
    else:
        column = _labels_among(list(columns.fields), settings.group_by, space)
    if not column:
        return settings
    # No sender has the messages, so none can know this, and equal files give equal indexes.
    salt = None if show_texts else digest([row.text for row in rows])
    return replace(settings, group_by=column, salt=salt)


def _labels_among(columns: list[str], group_by: str | None, space: Space) -> str:
    """The column of labels, or "" for a public corpus. What could be either is refused."""
    tuning, names = space.tuning, set(_LABEL_NAMES)
    if tuning and not (tuning.calibration and tuning.calibration.corpora):
        names.add(fold(tuning.column))
    labels = [column for column in columns if fold(column) in names]
    has_answers = not _ANSWER_NAMES.isdisjoint(map(fold, columns))
    if labels and not has_answers and group_by in (None, *labels):
        return group_by or labels[0]
    if not labels and (has_answers or group_by is None or fold(group_by) == "code"):
        return ""
    doubtful = labels[0] if labels else group_by
    raise UsageError(
        f"These rows may be private messages with labels in {doubtful!r}. "
        "Name that column with `label_column` to answer with labels alone, or give "
        "`show_texts=True` if every sender may see whole rows."
    )


def answer_of(row: Record, column: str, length: int | None) -> str:
    return row.fields.get(column, "").strip().casefold()[:length]


@dataclass(frozen=True)
class Mask:
    """How an index stores a row. A public corpus's rows stay as they are.

    A labelled message keeps only its label, which is its text too. Its id is made of keyed hashes
    of its own id and text, by which it can still be replaced or removed.
    """

    settings: IndexSettings

    def stored(self, row: Record) -> Record:
        if not self.settings.labelled:
            return row
        column = str(self.settings.group_by)
        label = label_of(row, column, "The corpus")
        tags = self.key("id", row.id), self.key("text", row.text)
        return Record("-".join(tags), label, {column: label})

    def batch(self, embedded: EmbeddedRows, space: Space) -> EmbeddedRows:
        """A message with no label, or that cannot be read, is skipped as an empty one is."""
        if not self.settings.labelled:
            return embedded
        vectors, messages = embedded
        rows = list(map(self.stored, messages))
        useless = np.array(space.legibility.unreadable([message.text for message in messages]))
        useless |= [not row.text for row in rows]
        return np.where(useless[:, None], np.float32("nan"), vectors), rows

    def key(self, column: str, value: str) -> str:
        """What `cell` gives for a row that had this `value` before it was stored."""
        if self.settings.salt is None or column not in ("id", "text"):
            return value
        if column == "id" and (shown := _STORED_ID.fullmatch(value)):  # as an answer gives it
            return shown[1]
        content = f"{column} {value}".encode(errors="surrogatepass")
        return hmac.new(self.settings.salt.encode(), content, "sha256").hexdigest()[:_TAG_DIGITS]

    def cell(self, stored: Record, column: str) -> str | None:
        own = stored.id.partition("-")[::2] if self.settings.labelled else (stored.id, stored.text)
        return (stored.fields | dict(zip(("id", "text"), own, strict=True))).get(column)
